"""The command as a process: conversations through pipes, and bad days."""

import fcntl
import gzip
import json
import os
import pty
import signal
import termios
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.online.support import examples, online, ours, start, write
from tests.processes import leaving_nothing, linux_only, wait_until, workers_of

pytestmark = linux_only


@pytest.fixture(autouse=True)
def compiled(in_empty_folder):
    ours(f"-d {write('|')}")
    os.remove("ours")


@pytest.fixture
def launch():
    started = []
    yield lambda *given, **options: started.append(start(*given, **options)) or started[-1]
    for process in started:
        with suppress(BrokenPipeError), process:
            process.kill()


def ask(process, line):
    process.stdin.write(line.encode() + b"\n")
    process.stdin.flush()
    return process.stdout.readline().decode()


@pytest.mark.parametrize("workers", [1, 2])
def test_each_line_is_answered_as_it_arrives(workers, launch):
    lines = [line for line in examples(count=100).splitlines() if line]
    expected = ours("-q ui -d " + write("\n".join(lines)))
    process = launch(f"-q ui -p /dev/stdout -f model --workers {workers}")
    assert "".join(ask(process, line) for line in lines) == expected
    assert not Path("model").exists()
    ask(process, "save|\n|")
    assert Path("model").exists()
    process.communicate()
    assert process.returncode == 0


def test_active_learning_needs_a_fraction_of_the_labels(launch):
    def error(model):
        rows = zip(ours(f"-d test -t -i {model}").split("\n"), labels, strict=False)
        return sum((float(row.split()[0]) > 0) != (label == "1") for row, label in rows) / 500

    lines = [
        line for line in examples(count=2000).splitlines() if line[:3] in ("1  ", "1 |", "-1 ")
    ]
    pairs = [(line.split()[0], line[line.index("|") :]) for line in lines]
    labels = [label for label, _ in pairs[-500:]]
    write("".join(f"{features}\n" for _, features in pairs[-500:]), "test")
    process = launch("--active --mellowness 0.0001 -f active --workers 1")
    asked = []
    for number, (label, features) in enumerate(pairs[:-500]):
        _, tag, *importance = ask(process, f"n{number}{features}").split()
        assert tag == f"n{number}"
        if importance:
            asked.append(float(importance[0]))
            assert len(ask(process, f"{label} {importance[0]} {features}").split()) == 1
    assert f"total queries = {len(asked)}" in process.communicate()[1].decode()
    assert min(asked) == 1 < max(asked) and len(asked) < (len(pairs) - 500) / 2
    assert error("active") < 0.25


def test_gzip_and_passes_work_through_a_pipe(launch):
    expected = ours(f"-d {write(examples())} --passes 2")
    process = launch("--compressed --passes 2 -p -")
    assert process.communicate(gzip.compress(examples().encode()))[0].decode() == expected


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_while_waiting_saves_what_was_learned(number, launch):
    process = launch("-p - -f model --workers 2", start_new_session=True)
    ask(process, "1 |a x")
    with leaving_nothing(process.pid):
        os.killpg(process.pid, number)
    assert process.wait() == 128 + number
    assert b"Traceback" not in process.stderr.read()
    ours(f"-d {write('1 |a x')} -f expected")
    assert Path("model").read_bytes() == Path("expected").read_bytes()


def busy(launch, flags="", **options):
    """A run that would go on for hours, once it is learning."""
    data = write(examples())
    flags += f" -d {data} --passes 10000000 --holdout_off -q :: --workers 2 -f model"
    process = launch(flags, **options)
    while not process.stderr.readline()[:1].isdigit():
        assert process.poll() is None
    return process


def test_sigterm_while_learning_saves_and_reports(launch):
    process = busy(launch, "-p out --print-json", start_new_session=True)
    with leaving_nothing(process.pid):
        os.killpg(process.pid, signal.SIGTERM)
        result = json.loads(process.communicate()[0])
    assert (process.returncode, result["stopped"]) == (143, "signal")
    assert Path("out").read_text().count("\n") == result["examples"]
    assert online("-d data -i model -t --quiet") == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_suspended_worker_does_not_keep_the_run_from_saving(number, launch):
    process = busy(launch)
    worker = workers_of(process.pid)[0]
    with leaving_nothing(process.pid):
        worker.suspend()
        wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
        process.send_signal(number)
        process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert online("-d data -i model -t --quiet") == 0


def test_under_nohup_a_hangup_changes_nothing(launch):
    process = launch("-p - --workers 2", before="trap '' HUP", start_new_session=True)
    assert ask(process, "1 |a x") == "0\n"
    os.killpg(process.pid, signal.SIGHUP)
    assert float(ask(process, "|a x")) > 0
    process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize("flags", ["", "-d data --passes 10000000 --holdout_off"])
def test_a_terminal_that_is_closed_leaves_the_model(flags, launch):
    write(examples())
    screen, terminal = pty.openpty()
    process = launch(
        f"{flags} -p - -f model --quiet --workers 1",
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
    )
    os.close(terminal)
    os.write(screen, b"1 |a x\n")
    while b"0" not in os.read(screen, 4096):
        assert process.poll() is None
    os.close(screen)
    assert process.wait(60) in (0, 128 + signal.SIGHUP, 128 + signal.SIGPIPE)
    assert ours(f"-d {write('|')} -i model") != "0\n"


def test_the_next_run_removes_the_drafts_of_a_killed_one(launch):
    process = busy(launch, "-p out -r raw")
    process.kill()
    process.wait()
    assert len(list(Path().glob(".*.tmp"))) == 2
    assert online("-d data -p out -r raw --quiet") == 0
    assert sorted(os.listdir()) == ["data", "out", "raw"]


@pytest.mark.parametrize(
    ("flags", "before", "cause"),
    [
        ("-p data", "exec <data", "-p would write data, which is the file of stdin"),
        ("-d data -p -", "exec >>data", "stdout would write /dev/stdout, which is the file of --d"),
    ],
)
def test_a_redirected_stream_counts_as_its_file(flags, before, cause, launch):
    write("1 |a x\n")
    process = launch(f"{flags} --workers 1", before=before)
    assert cause in process.communicate()[1].decode() and process.returncode == 2
    assert Path("data").read_text() == "1 |a x\n"


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_worker_ends_the_run_and_keeps_the_old_model(victim, launch):
    write("old", "model")
    process = busy(launch, "-p out --shard-features 1 --overwrite")
    workers = workers_of(process.pid)
    with leaving_nothing(process.pid):
        workers[victim].kill()
        last = process.communicate()[1].decode().splitlines()[-1]
    assert process.returncode == 1
    assert last.endswith(f"(process {workers[victim].pid}) was killed by SIGKILL")
    assert sorted(os.listdir()) == ["data", "model"] and Path("model").read_text() == "old"


def test_workers_and_memory_go_with_a_killed_parent(launch):
    process = busy(launch)
    assert len(workers_of(process.pid)) == 2
    with leaving_nothing(process.pid):
        process.kill()
    assert os.listdir() == ["data"]


def test_a_closed_pipe_ends_the_run_quietly_and_saves(launch):
    process = busy(launch, "-p -")
    with leaving_nothing(process.pid):
        process.stdout.close()
        complaint = process.stderr.read().decode()
    assert process.wait() == 141
    assert "Error" not in complaint and "mptrain:" not in complaint
    assert online("-d data -i model -t --quiet") == 0


@pytest.mark.parametrize(
    "flags", ["-f out", "-p out", "--readable_model out", "--cache_file out -k", "--passes 2"]
)
def test_a_full_disk_gets_one_line_and_keeps_the_old_file(flags, launch):
    """A limit on the size of files fails writes as a full disk does."""
    write("old", "out")
    process = launch(
        f"-d {write(examples())} {flags} --quiet --workers 1 --overwrite",
        before="ulimit -f 4",
    )
    (line,) = process.communicate()[1].decode().splitlines()
    assert process.returncode == 1 and line.startswith("mptrain: cannot write")
    assert sorted(os.listdir()) == ["data", "out"] and Path("out").read_text() == "old"


@pytest.mark.parametrize(("descriptor", "flags"), [(0, ""), (1, "-d data -p -")])
def test_a_closed_standard_stream_is_refused(descriptor, flags, launch):
    process = launch(f"{flags} --workers 2", before=f"exec {descriptor}>&-")
    assert b"is closed" in process.communicate()[1] and process.returncode


def test_predictions_and_a_text_model_can_share_redirected_stdout(launch):
    expected = ours(f"-d {write('1 |a x')} --invert_hash text") + Path("text").read_text()
    with open("out", "wb") as file:
        launch("-d data -p /dev/stdout --invert_hash /dev/stdout", stdout=file).communicate()
    assert Path("out").read_text() == expected


def test_a_terminal_gets_a_bar_and_the_table(launch):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = launch(f"-d {write(examples())}", stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, suppress(OSError):
        while piece := file.read(4096):
            shown += piece
    assert process.wait() == 0
    assert b"pass 1:" in shown and b"average  since" in shown and b"finished run" in shown
