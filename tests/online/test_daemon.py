"""The daemon's line protocol, against what `-p` writes for the same lines."""

import codecs
import contextlib
import gzip
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mptrain.online.daemon.connection import LINE_BYTES
from tests.online.daemons import serving
from tests.online.support import examples, ours, write
from tests.processes import linux_only, wait_until

LINE = "id|user u1 u2 |item size:0.5"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daemon")
    with contextlib.chdir(folder):
        ours(f"-d {write(examples())} -q ui --loss_function logistic -f model --quiet")
    return folder / "model"


@pytest.fixture(scope="module")
def daemon(model):
    """It only predicts, so no test changes what another sees."""
    with serving(f"-t -i {model} --workers 2", model.parent) as daemon:
        yield daemon
        assert daemon.stop() == 0


@pytest.fixture
def expected(model):
    return lambda text: ours(f"-d {write(text)} -t -i {model} --quiet")


def test_eight_clients_at_once_get_the_answers_of_a_file(daemon, expected):
    texts = [
        examples(seed=seed) * 12 if seed % 2 else examples(count=150, seed=seed)
        for seed in range(8)
    ]

    def converse(seed):
        if seed % 2:
            return daemon.exchange(texts[seed])
        client = daemon.connect()
        return "".join(client.ask(line) for line in texts[seed].splitlines() if line)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(converse, range(8))) == list(map(expected, texts))


@pytest.mark.parametrize(
    "text",
    [
        f"{LINE}\r\n\r\n1 {LINE}\r\n",
        f"\n\n{LINE}\n\n{LINE}",
        f"{LINE}\r",
        f"{LINE}\r\r1 {LINE}\r{LINE}",
        f"\ufeff1 {LINE}\n{LINE}\n",
        "1 2 3 4 |user u1\nx|user u1:1:2\n|user:z u1:nan\n \n|user u1\r|user u2\n|user\rx\n",
        b"a\xff\0b|user \0 \xfe\n\0|\n",
        f"save|\n{LINE}\nsave_other|\nsaved|user u1\nsave",
    ],
)
def test_untidy_lines_get_the_replies_of_a_file(daemon, expected, text):
    assert daemon.exchange(text) == expected(text) != ""


def test_a_line_may_arrive_a_byte_at_a_time(daemon, expected):
    slow, other = daemon.connect(), daemon.connect()
    slow.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    answer = expected(LINE)
    for byte in codecs.BOM_UTF8 + f"{LINE}\r\n".encode():
        slow.send(bytes([byte]))
        assert other.ask(LINE) == answer
    assert slow.reply() == answer


def test_a_line_past_the_limit_gets_one_error(daemon, expected):
    longest = "|user" + " u1" * 1000 + " " * (LINE_BYTES - 3006)
    error = "error: the line is longer than the limit of 1 MiB\n"
    replies = daemon.exchange(f"{LINE}\n{longest}\n{longest} \n{longest * 3}\n{LINE}\n{longest} ")
    assert replies == expected(f"{LINE}\n{longest}") + 2 * error + expected(LINE) + error
    assert ", line 3: the line is longer" in daemon.log


def test_a_line_with_too_many_features_gets_one_error(daemon, expected):
    wide = f"|user{' u' * 9000} |item{' i' * 9000}"
    before, error, after = daemon.exchange(f"{LINE}\n{wide}\n{LINE}\n").splitlines(True)
    assert error == "error: the example has 81,018,001 features; the limit is 67,108,864\n"
    assert before == after == expected(LINE)


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (b"\0\x01\x02", "binary protocol"),
        (LINE.encode("utf-16"), "UTF-16"),
        (gzip.compress(LINE.encode(), mtime=0), "gzip"),
        (b"\x16\x03\x01", "TLS"),
        (b"GET /health HTTP/1.1\r\nHost: localhost\r\n", "HTTP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_protocol_gets_one_error_and_the_end(daemon, start, cause):
    client = daemon.connect()
    client.send(start + b"\n|user u1" * 300_000)
    reply = client.reply()
    assert reply.startswith("error: ") and cause in reply
    assert client.reply() == ""


@linux_only
def test_a_client_that_never_reads_is_held_up_alone(daemon, expected):
    line = f"{'t' * 1000}|user u1\n".encode()
    deaf, other = daemon.connect(), daemon.connect()
    deaf.socket.setblocking(False)
    answer = expected(LINE)
    sent = 0
    refusals = 0
    while refusals < 50:
        assert other.ask(LINE) == answer
        try:
            sent += deaf.socket.send((line * 1000)[sent % len(line) :])
            refusals = 0
        except BlockingIOError:
            refusals += 1
        assert sent < 2**27, "the daemon buffers without a limit"
    deaf.socket.setblocking(True)
    replies = deaf.exchange(line[sent % len(line) :])
    assert replies == expected(line) * (sent // len(line) + 1)


def test_clients_that_vanish_leave_nothing_open(daemon, expected):
    def connections():
        return {each.raddr for each in daemon.status.net_connections("tcp")}

    clients = [daemon.connect() for _ in range(3)]
    addresses = {client.socket.getsockname() for client in clients}
    for client, text in zip(clients, ["", "1 |user u", examples()], strict=True):
        client.ask(LINE)
        assert client.socket.getsockname() in connections()
        client.send(text)
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.close()
    assert daemon.exchange(LINE) == expected(LINE)
    wait_until(lambda: not addresses & connections())
    assert daemon.process.poll() is None


def test_it_listens_on_loopback_only(daemon):
    found = daemon.status.net_connections("tcp")
    assert [each.laddr for each in found if each.status == "LISTEN"] == [daemon.address]


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("sign", "-q :: --delay 7 --workers 2"),
        ("sign", "--active --mellowness 0.01"),
        pytest.param("class", "--oaa 5", marks=pytest.mark.slow),
        pytest.param("real", "--ngram 3 --l1 1e-6 --shard-features 9", marks=pytest.mark.slow),
    ],
)
def test_it_learns_as_from_a_file(labels, flags):
    first = examples(labels) * 4
    second = examples(labels, count=150, seed=1) + "".join(
        f"|user u{n} |text {n}\n" for n in range(200)
    )
    with serving(f"{flags} -f @served") as daemon:
        replies = daemon.exchange(first)
        client = daemon.connect()
        replies += "".join(client.ask(line) for line in second.splitlines() if line)
        assert daemon.stop() == 0
    assert replies == ours(f"-d {write(first + second)} {flags} -f learned")
    assert Path("served").read_bytes() == Path("learned").read_bytes()


def check_a_shared_turn(daemon):
    """Single lines that arrive together get the replies that they get alone."""
    lines = ["a|a x1", "save|", "b|a x2", "\r", "", "c|a x:1:2", "d\r|a x3", "save", "1.5 |a", "e"]
    lines += [f"n{number}|a x{number % 11}" for number in range(300)]
    alone = [daemon.exchange(f"{line}\nend|") for line in lines]
    clients = [daemon.connect() for _ in lines]
    clients[-1].ask("|")  # So all have been accepted.
    daemon.status.suspend()
    for client, line in zip(clients, lines, strict=True):
        client.send(f"{line}\n")
    daemon.status.resume()
    assert [client.exchange("end|") for client in clients] == alone


def test_refused_lines_and_long_replies_keep_clients_in_step():
    flags = "--oaa 200 --probabilities --loss_function logistic --strict_parse"
    good = [f"{1 + n % 7} n{n}|a x{n % 11}\n" for n in range(600)]
    bad = {3: "sport |a x\n", 4: "1.5 |a x\n", 500: "1 |a x:1:2\n", 599: "2.5 |a x\n"}
    with serving(flags) as daemon:
        text = "".join(line + bad.get(number, "") for number, line in enumerate(good))
        replies = daemon.exchange(text).splitlines(True)
        assert ", line 504: 'x:1:2' is malformed" in daemon.log
        check_a_shared_turn(daemon)
    errors = {n: reply for n, reply in enumerate(replies) if reply.startswith("error: ")}
    assert list(errors) == [4, 6, 503, 603]
    assert errors[503] == "error: 'x:1:2' is malformed\n"
    answers = "".join(reply for n, reply in enumerate(replies) if n not in errors)
    assert answers == ours(f"-d {write(''.join(good))} {flags}")


@pytest.mark.slow
def test_a_line_that_needs_too_many_interactions_changes_nothing():
    flags = "--interactions :::::::::::: -b 10"
    crowded = "1 " + "".join(f"|{letter} x " for letter in "abcdefghijklmnop")
    lines = "1 |a x |b y\n-1 |a x\n"
    with serving(flags) as daemon:
        replies = daemon.exchange(f"{crowded}\n{crowded}\n{lines}").splitlines(True)
    assert all(reply.startswith("error: the flags make") for reply in replies[:2])
    assert "".join(replies[2:]) == ours(f"-d {write(lines)} {flags}")
