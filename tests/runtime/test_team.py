import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

from mptrain.errors import InputError, RunError
from mptrain.runtime.arena import Arena
from mptrain.runtime.cpus import allowed_cpus
from mptrain.runtime.team import BARRIER_WORDS, ProcessTeam, Team
from tests.processes import (
    alive,
    calling,
    ended,
    leaving_nothing,
    linux_only,
    run_python,
    segments_of,
    started,
    wait_until,
)
from tests.runtime.conftest import HANG, RELAY

pytestmark = pytest.mark.usefixtures("kernels")


def relay(team, rounds=200):
    """Workers pass values around through barriers; none may see a stale one or lose a count."""
    arena = Arena()
    barrier = arena.add(team.workers * BARRIER_WORDS, np.int64)
    cells = arena.add(team.workers + 1, np.int64)
    arena.allocate("the relay", team.shared)
    team.start(RELAY, [arena.memory], barrier=barrier, cells=cells, rounds=rounds)
    assert team.wait()
    assert team.results == [0] * team.workers
    assert list(arena[cells]) == [rounds] * team.workers + [rounds * team.workers]
    assert arena.guards_intact()


def hang(team):
    """Returns once all are inside compiled code. Setting cell 1 of the result lets them go."""
    arena = Arena()
    cells = arena.add(2, np.int64)
    arena.allocate("the cells")
    team.start(HANG, [arena.memory], cells=cells)
    wait_until(lambda: arena[cells][0] == team.workers)
    return arena[cells]


@pytest.mark.parametrize("workers", [0, 1, 2, 5])
def test_the_barrier_keeps_workers_in_step(workers):
    with ProcessTeam(workers) if workers else Team() as team:
        relay(team, 2000)


@linux_only
def test_workers_pinned_to_one_core_give_it_up_while_they_wait():
    cpu = allowed_cpus()[-1]
    with ProcessTeam(3, [cpu]) as team:
        relay(team)
        assert [os.sched_getaffinity(p.pid) for p in team.processes] == [{cpu}] * 3
        hang(team)
        switches = psutil.Process(team.processes[0].pid).num_ctx_switches
        before = switches().voluntary
        wait_until(lambda: switches().voluntary > before + 100)


@linux_only
def test_workers_are_unpinned_and_light():
    with ProcessTeam(2) as team:
        relay(team)
        for process in team.processes:
            assert os.sched_getaffinity(process.pid) == os.sched_getaffinity(0)
            # One thread computes and one watches the parent: no BLAS pool, as there is no NumPy.
            assert psutil.Process(process.pid).num_threads() == 2
            assert "numpy" not in Path(f"/proc/{process.pid}/maps").read_text()


@linux_only
def test_a_team_takes_new_segments_and_drops_old_ones():
    with ProcessTeam(2) as team:
        for _ in range(5):
            relay(team)
        assert [len(segments_of(process.pid)) for process in team.processes] == [1, 1]


def test_a_wait_can_time_out_and_go_on():
    with ProcessTeam(2) as team:
        cells = hang(team)
        assert not team.wait(0.01) and not team.ready
        cells[1] = 1
        assert team.wait() and team.ready


@pytest.mark.parametrize(
    ("number", "words"),
    [(signal.SIGKILL, "killed by SIGKILL"), (signal.SIGTERM, "exited with status 143")],
)
def test_a_killed_worker_is_named_and_the_rest_end(number, words):
    with ProcessTeam(3) as team:
        hang(team)
        team.processes[1].send_signal(number)
        with pytest.raises(RunError, match=rf"worker 1 \(process {team.processes[1].pid}.*{words}"):
            team.wait()
        assert None not in [process.poll() for process in team.processes]
        assert not team.ready


def test_a_worker_killed_while_idle_fails_the_next_call():
    with ProcessTeam(2) as team:
        relay(team)
        team.processes[0].kill()
        team.processes[0].wait()
        with pytest.raises(RunError, match="worker 0"):
            relay(team)


def test_a_team_that_is_dropped_ends_its_workers():
    team = ProcessTeam(2)
    hang(team)
    workers = [psutil.Process(process.pid) for process in team.processes]
    del team
    assert not any(map(alive, workers))


@pytest.mark.parametrize("workers", [0, 257])
def test_a_team_past_the_limits_is_refused(workers):
    with pytest.raises(InputError, match="from 1 to 256"):
        ProcessTeam(workers)


def hang_until_signalled():
    """As a command does: on a signal, keep the workers until they have finished."""
    caught = []
    with ProcessTeam(2) as team:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: caught.append(team.spare()))
        cells = hang(team)
        print("hanging", flush=True)
        wait_until(lambda: caught)
        assert not team.wait(1.2)  # Longer than a worker's grace.
        cells[1] = 1
        assert team.wait()


@linux_only
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_parent_leaves_no_worker_and_no_segment(kill, kernels):
    with started(*calling(hang_until_signalled), env=kernels) as parent:
        assert parent.stdout.readline() == "hanging\n"
        with leaving_nothing(parent.pid):
            kill(parent.pid, signal.SIGKILL)
        assert ended(parent).stderr == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_workers_outlive_a_signal_to_the_whole_group_in_silence(number, kernels):
    with started(*calling(hang_until_signalled), env=kernels) as parent:
        assert parent.stdout.readline() == "hanging\n"
        os.killpg(parent.pid, number)
        done = ended(parent)
    assert (done.returncode, done.stderr) == (0, "")


def relay_from_a_thread():
    with ProcessTeam(2) as team:
        thread = threading.Thread(target=relay, args=[team])
        thread.start()
        thread.join()
        relay(team)
    assert "numba" not in sys.modules


def test_a_script_needs_no_main_guard_and_exits_without_complaint(kernels, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"print('imported')\n{calling(relay_from_a_thread)[1]}")
    done = run_python("-W", "error", script, env=kernels)
    assert (done.returncode, done.stdout, done.stderr) == (0, "imported\n", "")
