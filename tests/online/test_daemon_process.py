"""The daemon as a service: its start, saving, reloading and its limits."""

import contextlib
import os
import resource
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.online.daemons import Client, command, serving
from tests.online.support import examples, ours, write
from tests.processes import (
    alive,
    ended,
    leaving_nothing,
    linux_only,
    run_python,
    segments_of,
    started,
    wait_until,
    workers_of,
)

LINE = "id|user u1 u2 |item size:0.5"


@linux_only
def test_it_detaches_once_it_can_serve_and_leaves_nothing():
    files = "--port_file @port --pid_file @pid"
    write("26542\n", "port")  # A killed daemon left it.
    # This returns only when no process holds its pipes.
    done = run_python(*command(f"--daemon --port 0 {files} -f @model --workers 2"))
    assert done.returncode == 0, done.stderr
    daemon = psutil.Process(int(Path("pid").read_text()))
    with leaving_nothing(daemon.pid):
        port = int(Path("port").read_text())
        assert done.stderr.endswith(f"listening on 127.0.0.1:{port}, as process {daemon.pid}\n")
        assert os.getsid(daemon.pid) == daemon.pid
        in_use = run_python(*command(f"--port {port} {files}"))
        assert in_use.returncode == 2
        assert in_use.stderr == (
            f"mptrain: cannot listen on 127.0.0.1:{port}: Address already in use\n"
        )
        assert Path("port").read_text() == f"{port}\n"
        with contextlib.closing(Client(("127.0.0.1", port))) as client:
            replies = client.exchange(examples())
        os.killpg(daemon.pid, signal.SIGTERM)  # As a service manager does, workers included.
    assert sorted(os.listdir()) == ["model"]
    assert replies == ours(f"-d {write(examples())} -f learned")
    assert Path("model").read_bytes() == Path("learned").read_bytes()


def test_a_bad_model_fails_the_command_that_would_detach():
    write("no model", "model")
    write("1\n", "port")
    done = run_python(*command("--port 0 --port_file @port --pid_file @pid -i @model"))
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1 and "is not a model" in done.stderr
    assert os.listdir() == ["model"]


@pytest.mark.slow
def test_the_files_of_a_running_daemon_are_refused():
    with serving("--host 127.0.0.1 --pid_file @pid") as daemon:
        done = run_python(*command("--port 0 --foreground --pid_file @pid"))
        assert done.returncode == 2 and "a daemon that is still running" in done.stderr
        assert Path("pid").read_text() == f"{daemon.process.pid}\n"
        daemon.process.send_signal(signal.SIGINT)
        assert daemon.process.wait() == 130


def test_save_lines_write_only_the_model_and_may_fail():
    Path("folder").mkdir()
    ours(f"-d {write(f'1 {LINE}')} -f learned")
    with serving("-f @folder/model --save_interval 0") as daemon:
        client = daemon.connect()
        client.send(f"1 {LINE}\nsave_{Path('named').absolute()}|\n")
        assert client.reply() == "0 id\n"
        answer = client.ask(LINE)
        assert Path("folder/model").read_bytes() == Path("learned").read_bytes()
        assert not Path("named").exists()

        Path("folder").rename("moved")
        assert client.ask(f"save\nsave|\n{LINE}") == answer
        assert daemon.log.count("the model was not saved: cannot write") == 1
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "SIGHUP is ignored" in daemon.log)
        assert client.ask(LINE) == answer
        assert daemon.stop() == 1
    assert daemon.log.splitlines()[-1].startswith("mptrain: cannot write")


def test_it_saves_at_an_interval_and_answers_what_arrived_before_a_stop():
    with serving("-f @model --save_interval 0.02") as daemon:
        client = daemon.connect()
        client.ask(f"1 {LINE}")
        wait_until(Path("model").exists)
        assert client.ask(LINE) == ours(f"-d {write(LINE)} -t -i model")

        daemon.status.suspend()
        client.send(f"-1 {LINE}\n" * 100)
        daemon.process.terminate()
        daemon.status.resume()
        assert all(client.reply().endswith(" id\n") for _ in range(100))
        assert daemon.process.wait() == 0
        assert "number of examples = 102" in daemon.log


@linux_only
def test_reloading_drops_no_request():
    answers = []
    for seed, flags in enumerate(["-q ui", "-b 12 --ngram 2"]):
        ours(f"-d {write(examples(seed=seed))} {flags} -f model{seed}")
        answers.append(ours(f"-d {write(LINE)} -t -i model{seed}"))
    os.link("model0", "model")
    with serving("-t -i @model --workers 2") as daemon, ThreadPoolExecutor(1) as thread:
        client, busy = daemon.connect(), daemon.connect()
        assert client.ask(LINE) == busy.ask(LINE) == answers[0]
        segments = segments_of(daemon.process.pid)

        def ask_until_it_changes():
            while (reply := busy.ask(LINE)) == answers[0]:
                pass
            return reply

        asking = thread.submit(ask_until_it_changes)
        try:
            os.replace(write(Path("model1").read_bytes()[:-9], "cut"), "model")
            daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda: "the old model stays in use: " in daemon.log)
            assert client.ask(LINE) == answers[0]
        finally:
            os.replace("model1", "model")
            daemon.process.send_signal(signal.SIGHUP)
        assert asking.result() == answers[1] != answers[0]
        assert segments and not segments & segments_of(daemon.process.pid)
        assert len(workers_of(daemon.process.pid)) == 2
        assert client.exchange(f"{LINE}\n" * 50_000) == answers[1] * 50_000


def is_waiting(client, other):
    """Whether its line goes unanswered, while the daemon goes through many rounds for another."""
    client.send(f"{LINE}\n")
    assert all(other.ask(LINE) == "0 id\n" for _ in range(20))
    return not select.select([client.socket], [], [], 0)[0]


@linux_only
def test_clients_wait_for_a_place_or_a_descriptor():
    with serving("--max_connections 2 --idle_timeout 1000") as daemon:
        first, second, third = (daemon.connect() for _ in range(3))
        assert is_waiting(third, first)
        second.close()
        assert third.reply() == "0 id\n"
        assert third.exchange("") == ""

        limits = daemon.status.rlimit(resource.RLIMIT_NOFILE)
        daemon.status.rlimit(resource.RLIMIT_NOFILE, (5, limits[1]))
        fourth = daemon.connect()
        assert is_waiting(fourth, first)
        wait_until(lambda: "Too many open files" in daemon.log)
        daemon.status.rlimit(resource.RLIMIT_NOFILE, limits)
        assert fourth.reply() == "0 id\n"


@pytest.mark.slow
def test_idle_connections_give_way_within_the_limit_on_open_files():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (30, 60))

    with serving("--idle_timeout 0 -f @model", preexec_fn=limit_files) as daemon:
        assert "60 open files allow" in daemon.log
        clients = []
        for _ in range(70):
            clients.append(daemon.connect())
            assert clients[-1].ask(LINE) == "0 id\n"
        assert clients[0].reply() == ""
        assert clients[-2].ask(f"1 {LINE}") == "0 id\n"
        assert clients[-2].ask(f"save\n{LINE}").endswith(" id\n")
        assert Path("model").exists()
        assert daemon.log.count("gave way") == 5


@linux_only
@pytest.mark.slow
def test_dead_workers_are_replaced():
    text = examples() * 30
    ours(f"-d {write(text)} -f model")
    expected = ours("-d data -t -i model")
    with serving("-t -i @model --workers 2") as daemon, ThreadPoolExecutor(1) as thread:
        idle = workers_of(daemon.process.pid)[0]
        idle.kill()
        wait_until(lambda: not alive(idle))
        assert daemon.exchange(text) == expected

        # The daemon is in a turn, and waits for a suspended worker, once the other one runs.
        stuck, other = sorted(workers_of(daemon.process.pid), key=lambda worker: worker.pid)
        stuck.suspend()
        reads = other.io_counters().read_count
        cut = thread.submit(daemon.exchange, text)
        wait_until(lambda: other.io_counters().read_count > reads)
        stuck.kill()
        *answers, error = cut.result().splitlines(True)
        assert error.startswith("error: worker") and expected.startswith("".join(answers))
        assert daemon.exchange(text) == expected


@linux_only
@pytest.mark.slow
def test_ctrl_c_during_the_start_leaves_no_daemon():
    os.mkfifo("model")
    slow_loading = (
        "import runpy, safetensors, signal\n"
        # A shell's background jobs start with SIGINT ignored.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "safetensors.safe_open = lambda path, *_, **__: open(path, 'rb').read()\n"
        "runpy.run_module('mptrain', run_name='__main__')"
    )
    words = command("--port 0 --pid_file @pid --num_children 1 -i @model")
    with started("-c", slow_loading, *words[2:]) as parent:
        with open("model", "wb"):  # The daemon has opened it, and waits for its first bytes.
            (daemon,) = psutil.Process(parent.pid).children()
            parent.send_signal(signal.SIGINT)
            done = ended(parent)
        assert (done.returncode, done.stderr) == (130, "")
    assert not alive(daemon) and not Path("pid").exists()
