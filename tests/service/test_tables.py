"""A table's model as a service: its answers, its refusals, its limits and its signals."""

import contextlib
import csv
import gzip
import io
import json
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import mptrain
from mptrain.cli.main import main
from mptrain.net.model import read_model
from mptrain.service.messages import JSON, Upload
from tests.processes import ROOT, ended, wait_until
from tests.service.support import answers_of, as_written, ask, raw_answer, raw_request, serving

TOKEN = "0123456789abcdef"
RANDOM = np.random.default_rng(0)
ROWS = [
    {
        "id": f"r{number}",
        "size": None if number % 17 == 3 else round(RANDOM.normal(50, 9), 2),
        "rooms": int(RANDOM.integers(1, 6)),
        "town": str(RANDOM.choice(["Köln", "Bonn", "=Trier"])),
        "built": f"20{RANDOM.integers(10, 24)}-0{RANDOM.integers(1, 10)}-1{number % 10}",
    }
    for number in range(200)
]


def as_csv(rows, **options):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def predicted(run, *flags):
    out = run.with_name(f"{run.name}-{len(flags)}.csv")
    words = ["predict", run, "--data", run.with_name("new.csv"), "--out", out, "--quiet", *flags]
    assert main(list(map(str, words))) == 0
    return list(csv.DictReader(out.read_text("utf-8").splitlines()))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "new.csv").write_bytes(as_csv(ROWS))
    prices = [(row["size"] or 50) * row["rooms"] + RANDOM.normal() for row in ROWS]
    targets = {"kind": ["dear" if own > 150 else "cheap" for own in prices], "price": prices}
    for name, values in targets.items():
        rows = [row | {name: value} for row, value in zip(ROWS, values, strict=True)]
        (data := folder / f"{name}.csv").write_bytes(as_csv(rows))
        mptrain.train(data=data, target=name, drop="id", epochs=2, workers=1, out=folder / name)
    return folder


@pytest.fixture(scope="module")
def expected(runs):
    return predicted(runs / "kind")


@pytest.fixture(scope="module")
def server(runs):
    with serving(runs / "kind", "--max-mb", 0.5) as server:
        yield server
        server.process.terminate()
        done = ended(server.process)
    assert done.returncode == 0 and done.stderr.count("\n") == 2, done.stderr


def test_every_form_of_request_gets_what_predict_writes(server, expected):
    for row, own in zip(ROWS[:40], expected, strict=False):
        assert as_written(server.predict([row])) == [own]
    assert as_written(server.predict(ROWS[0])) == expected[:1]
    assert as_written(server.predict(ROWS[:7])) == expected[:7]
    assert as_written(server.predict(ROWS)) == expected
    assert as_written(server.predict("\n".join(map(json.dumps, ROWS)).encode())) == expected
    assert as_written(server.predict(as_csv(ROWS), Content_Type="text/csv")) == expected
    assert as_written(server.predict(as_csv(ROWS[:1]))) == expected[:1]
    assert as_written(server.predict(gzip.compress(as_csv(ROWS)), Content_Encoding="gzip"))
    saved = as_csv(ROWS, delimiter=";").decode().replace(".", ",").encode("cp1252")
    assert as_written(server.predict(saved, Content_Type="text/csv; charset=cp1252")) == expected
    shouted = [{name.upper(): str(cell or "") for name, cell in ROWS[0].items()}]
    assert as_written(server.predict(shouted)) == expected[:1]


def test_the_decimal_mark_holds_for_a_single_row_too(runs):
    bodies = [json.dumps(ROWS[0] | {"size": size}).encode() for size in ("1.234", 1234, "1,234")]
    uploads = [Upload(body, JSON) for body in bodies]
    grouped, whole, small = answers_of(read_model(runs / "price"), uploads, decimal="comma")
    assert grouped == whole != small


def test_a_model_with_an_encoder_answers_as_predict_does(command):
    stored = ROOT / "tests/stored/text-model-1"
    expected = command.rows(f"predict {stored}/model.safetensors --data {stored}/rows.csv")
    rows = csv.DictReader((stored / "rows.csv").read_text().splitlines())
    uploads = [Upload(json.dumps(row).encode(), JSON) for row in rows]
    answers = answers_of(read_model(stored / "model.safetensors"), uploads)
    assert as_written(json.loads(own.content)[0] for own in answers) == expected


def test_a_client_that_asks_before_it_sends(server, expected):
    head, _, body = raw_request(ROWS[:1]).partition(b"\r\n\r\n")
    with server.raw(head + b"\r\nExpect: 100-continue\r\n\r\n") as channel:
        assert channel.recv(100).startswith(b"HTTP/1.1 100")
        channel.sendall(body)
        assert as_written(raw_answer(channel)[1]) == expected[:1]


def test_only_the_spelling_of_cells_is_checked(server):
    assert len(server.predict([row | {"rooms": 1000 * row["rooms"]} for row in ROWS])) == len(ROWS)
    assert server.predict([ROWS[0] | {"town": "Paris"}])


def test_the_model_and_the_state_are_described(server):
    status, model = server.ask("GET", "/model")
    assert status == 200 and model["classes"] == ["cheap", "dear"] and model["targets"] == ["kind"]
    kinds = {column["name"]: column["kind"] for column in model["columns"]}
    assert kinds == {"size": "number", "rooms": "number", "town": "category", "built": "date"}
    assert sorted(model["columns"][2]["categories"]) == ["=Trier", "Bonn", "Köln"]
    assert server.health()["status"] == "ok"


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        ([ROWS[0], ROWS[1] | {"size": "big"}], {}, 400, ["'size'", "'big'", "2"]),
        ([ROWS[0] | {"built": "soon"}], {}, 400, ["'built'", "'soon'"]),
        ([ROWS[0] | {"size": 1e300}], {}, 400, ["'size'"]),
        (as_csv([*ROWS[:2], ROWS[2] | {"rooms": "x"}]), {}, 400, ["'rooms'", "'x'", "row 3"]),
        ([{"size": 1, "town": "Bonn", "built": "2020-01-01"}], {}, 400, ["'rooms'"]),
        (b"[{]", {}, 400, ["the request"]),
        ([1, 2], {}, 400, ["the request"]),
        ([], {}, 400, ["the request"]),
        (b"[" * 100_000, {}, 400, ["the request"]),
        (b"", {}, 400, ["empty"]),
        (b"\xff\x00\xfe", {}, 400, ["not UTF-8"]),
        (b"a,b\n1,2", {"Content_Type": "text/csv; charset=zip"}, 400, ["zip"]),
        (b"plain", {"Content_Encoding": "gzip"}, 400, []),
        (b"x", {"Content_Type": "image/png"}, 415, ["table"]),
        (b"x", {"Content_Type": "multipart/form-data; boundary=b"}, 415, ["--data-binary"]),
        (b" " * 500_001, {}, 413, ["--max-mb"]),
        (gzip.compress(b" " * 10**7), {"Content_Encoding": "gzip"}, 413, ["--max-mb"]),
        (ROWS[:1], {"Host": "example.org"}, 403, ["Host"]),
    ],
    ids=lambda value: "",
)
def test_a_bad_request_gets_one_line(server, expected, body, headers, status, words):
    found, answer = server.ask("POST", "/predict", body, **headers)
    assert found == status, answer
    assert all(word in answer["error"] for word in words), answer
    assert "upload" not in str(answer) and "/" not in str(answer)
    assert as_written(server.predict(ROWS[:1])) == expected[:1]


def test_a_request_never_names_a_file(server, runs):
    path = str(runs / "new.csv")
    for body in (path, [path], {"data": path}, path.encode()):
        assert server.ask("POST", "/predict", body)[0] == 400
    assert server.ask("GET", path)[0] == 404
    assert server.ask("GET", "/predict")[0] == 405


def test_requests_that_arrive_together_share_a_batch_and_nothing_else(server, expected):
    bodies = [[row] for row in ROWS[:24]] + [[ROWS[0] | {"size": "big"}]]
    with contextlib.ExitStack() as stack:
        channels = [stack.enter_context(server.raw()) for _ in bodies]
        wait_until(lambda: server.health()["connections"] > len(bodies))
        before = server.health()["batches"]
        process = psutil.Process(server.process.pid)
        process.suspend()
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        for channel, body in zip(channels, bodies, strict=True):
            channel.sendall(raw_request(body))
        process.resume()
        *good, bad = map(raw_answer, channels)
    assert [as_written(answer)[0] for _, answer in good] == expected[:24]
    assert bad[0] == 400 and server.health()["batches"] - before < 6


@pytest.mark.slow
def test_stalled_clients_give_way_and_run_out_of_time(runs, expected):
    request = raw_request(ROWS[:1])
    stalls = [b"", request[:20], request[:-5]]
    with serving(runs / "kind", "--max-connections", 4) as server, contextlib.ExitStack() as stack:
        channels = [stack.enter_context(server.raw(stall)) for stall in stalls * 4]
        wait_until(lambda: sum(map(is_closed, channels)) == 8)
        assert as_written(server.predict(ROWS[:1])) == expected[:1]
    with serving(runs / "kind", "--timeout", 0.1) as server, contextlib.ExitStack() as stack:
        channels = [stack.enter_context(server.raw(stall)) for stall in stalls]
        wait_until(lambda: all(map(is_closed, channels)))


def is_closed(channel):
    channel.setblocking(False)
    try:
        return channel.recv(1) == b""
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def test_a_reload_drops_no_request_and_a_stop_finishes_those_in_flight(runs, expected, tmp_path):
    (run := tmp_path / "run").mkdir()
    best = shutil.copy(runs / "kind/best.safetensors", run)
    prices = predicted(runs / "price")
    stop = threading.Event()

    def keep_asking(count):
        seen = []
        with contextlib.closing(server.connect()) as connection:
            while not stop.is_set():
                status, answer = ask(connection, "POST", "/predict", ROWS[:count])
                assert status == 200
                seen.append([expected[:count], prices[:count]].index(as_written(answer)))
                if seen[-1]:
                    return seen

    port_file = tmp_path / "port"
    with serving(run, "--port-file", port_file) as server, ThreadPoolExecutor(2) as threads:
        asking = [threads.submit(keep_asking, count) for count in (1, 30)]
        try:
            os.truncate(best, 100)
            server.process.send_signal(signal.SIGHUP)
            assert "damaged" in wait_until(lambda: server.health()["reload_error"])
            assert as_written(server.predict(ROWS[:1])) == expected[:1]
            shutil.copy(runs / "price/best.safetensors", best)
            server.process.send_signal(signal.SIGHUP)
            assert all(own.result()[-1] == 1 for own in asking)
        finally:
            stop.set()
        assert server.health()["reloads"] == 1 and port_file.read_text() == f"{server.port}\n"

        request = raw_request(ROWS[:1])
        with server.raw(request[:-5]) as late, server.raw() as idle:
            server.health()  # By its answer, the earlier connections have been read.
            server.health()
            server.process.terminate()
            assert idle.recv(1) == b""
            late.sendall(request[-5:])
            assert as_written(raw_answer(late)[1]) == prices[:1]
        done = ended(server.process)
    assert done.returncode == 0 and "Traceback" not in done.stderr and not port_file.exists()


def test_a_token_and_the_flags_of_predict(runs):
    flags = ("--interval", 0.8, "--id", "id")
    with serving(runs / "price", *flags, env={"MPTRAIN_TOKEN": TOKEN}) as server:
        for wrong in ("", TOKEN, f"Bearer {TOKEN}0", "Bearer é"):
            assert server.ask("POST", "/predict", ROWS, Authorization=wrong)[0] == 401
        assert server.ask("GET", "/model")[0] == 401
        assert server.health() == {"status": "ok"}
        answer = server.predict(ROWS, Authorization=f"Bearer {TOKEN}", Host="example.org")
        assert as_written(answer) == predicted(runs / "price", *flags)
        server.process.send_signal(signal.SIGINT)
        assert ended(server.process).returncode == 130


def test_what_keeps_it_from_starting(runs, command, tmp_path, monkeypatch):
    def never(*_):
        raise AssertionError("it has come to listen")

    monkeypatch.setattr("mptrain.cli.serve.listen", never)
    monkeypatch.delenv("MPTRAIN_TOKEN", raising=False)
    serve = f"serve {runs}/kind --port 0"
    command.refuses(f"{serve} --host 0.0.0.0", "needs a token")
    (tmp_path / "token").write_text("short\n")
    command.refuses(f"{serve} --token-file token", "16 or more")
    command.refuses(f"{serve} --port-file token", "did not write")
    command.refuses(f"{serve} --port-file {runs}/kind.csv --overwrite", "name another place")
    command.refuses(f"{serve} --timeout nan", "--timeout must be")
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    command.refuses(serve, "pip install '.[serve]'")
