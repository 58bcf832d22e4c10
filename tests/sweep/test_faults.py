"""Real processes are killed, and disks fill."""

import json
import os
import pty
import signal
import subprocess

import pytest

from tests.processes import (
    alive,
    ended,
    leaving_nothing,
    linux_only,
    run_python,
    segments_of,
    started,
    tmpfs,
    wait_until,
    workers_of,
)
from tests.sweep.support import (
    LONG,
    assert_as_alone,
    at_work,
    cells,
    is_endless,
    job_of,
    performers_of,
    records,
    shared,
    stamps,
    words,
)

pytestmark = linux_only


def manager(out, *own, options=None, **settings):
    return started("-m", "mptrain", *words(out, *own, **settings), **options or {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "cause"),
    [("performer", "performer was killed by SIGKILL"), ("worker", "worker"), ("term", "SIGTERM")],
)
def test_a_killed_performer_fails_only_its_job(victim, cause, out, data):
    own = ("--grid", "epochs=inf,1,2", "--performers", 1, "--workers", 2)
    with manager(out, *own, **shared(data)) as process:
        performer, _ = at_work(process.pid, is_endless)
        with leaving_nothing(process.pid):
            target = workers_of(performer.pid)[0] if victim == "worker" else performer
            target.send_signal(signal.SIGTERM if victim == "term" else signal.SIGKILL)
            done = ended(process)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert cells(out, "epochs", "status") == [("inf", "failed"), ("1", "done"), ("2", "done")]
    assert cause in cells(out, "reason")[0]
    assert_as_alone(out, shared(data), "epochs")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        (os.kill, signal.SIGKILL, -9),
        (os.killpg, signal.SIGINT, 130),
        (os.killpg, signal.SIGTERM, 143),
        (os.killpg, signal.SIGHUP, 129),
    ],
    ids=["kill", "ctrl-c", "term", "hangup"],
)
def test_the_same_command_ends_what_a_stopped_manager_began(send, number, status, sweep, out, data):
    own = ("--grid", f"epochs=1,{LONG['epochs']},2", "--performers", 1, "--workers", 2)
    with manager(out, *own, **shared(data, **LONG)) as process:
        _, folder = at_work(process.pid, lambda folder: records(out).keys() - {folder.name})
        first = {job: stamps(out / job) for job in records(out)}
        with leaving_nothing(process.pid):
            send(process.pid, number)
            done = ended(process)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    assert records(out).keys() == first.keys() and len(first) == 1
    assert sweep(*own, **LONG).returncode == 0
    assert "resuming" in (folder / "log.txt").read_text()
    assert cells(out, "status") == ["done"] * 3 and len(records(out)) == 3
    assert {job: stamps(out / job) for job in first} == first
    assert not list(out.rglob("*.tmp"))
    assert_as_alone(out, shared(data, **LONG), "epochs")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["performer", "worker"])
def test_a_suspended_process_saves_with_the_rest(victim, out, data):
    with manager(out, "--grid", "seed=0", "--workers", 2, **shared(data, epochs="inf")) as process:
        performer, folder = at_work(process.pid)
        (performer if victim == "performer" else workers_of(performer.pid)[0]).suspend()
        with leaving_nothing(process.pid):
            process.terminate()
            assert ended(process).returncode == 143
    assert json.loads((folder / "result.json").read_text())["stopped"] == "signal"


def block_next_save(performer):
    """Opening a pipe waits for a reader, and this one has the name of the job's last file."""
    os.mkfifo(job_of(performer) / "result.json")


@pytest.mark.slow
def test_performers_share_the_data_and_the_folder_is_theirs_alone(sweep, out, data):
    own = ("--grid", "seed=0,1", "--performers", 2, "--workers", 1)
    with manager(out, *own, **shared(data, epochs="inf")) as process:
        wait_until(lambda: len(list(filter(job_of, performers_of(process.pid)))) == 2)
        performers = performers_of(process.pid)
        one, other = performers
        assert len(segments_of(one.pid) & segments_of(other.pid)) == 2  # Images and labels.
        for more in ((), ("--shard", "1/2")):
            refused = sweep("--grid", "seed=2", *more)
            assert refused.returncode == 2 and "in use by another sweep" in refused.stderr
        # A performer that cannot answer, as it waits on a pipe, is ended by a second Ctrl-C.
        block_next_save(one)
        with leaving_nothing(process.pid):
            process.send_signal(signal.SIGINT)
            wait_until(lambda: not alive(other))
            assert alive(one)
            process.send_signal(signal.SIGINT)
            assert ended(process).returncode == 130
    assert not any(map(alive, performers)) and not records(out)


def test_a_full_disk_is_one_line(data, tmp_path):
    arguments = words(tmp_path / "sweep", "--grid", "seed=0,1,2,3", "--quiet", **shared(data))
    done = run_python("-m", "mptrain", *arguments, mounts=[tmpfs(tmp_path, "size=16k")])
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "No space left" in done.stderr.splitlines()[-1]


def test_with_no_room_in_shared_memory_the_data_is_streamed(out, data):
    own = ("--grid", "seed=0,1", "--performers", 2, "--workers", 1)
    mounts = [tmpfs("/dev/shm", "size=8k")]
    done = run_python("-m", "mptrain", *words(out, *own, **shared(data)), mounts=mounts)
    assert done.returncode == 0 and "streamed" in done.stderr, done.stderr
    assert_as_alone(out, shared(data), "seed")


def test_closed_pipes_lose_nothing(out, data):
    reader, writer = os.pipe()
    os.close(reader)
    options = {"stdout": writer, "stderr": subprocess.STDOUT}
    with manager(out, "--grid", "seed=0,1", options=options, **shared(data)) as process:
        os.close(writer)
        assert process.wait(120) in (120, 128 + signal.SIGPIPE)
    assert cells(out, "status") == ["done", "done"]


def test_a_terminal_gets_a_bar(out, data):
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with manager(out, "--grid", "seed=0,1", options={"stderr": theirs}, **shared(data)) as process:
        assert ended(process).returncode == 0
    shown = b""
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
        while True:
            shown += terminal.read(4096)
    assert b"0/2 [" in shown and b"[2/2] job-" in shown
