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
from mptrain.runtime.pool import BARRIER_WORDS, STARTING_WORK, ProcessPool, WorkerPool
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


def relay(pool, rounds=200):
    """Workers pass values around through barriers; none may see a stale one or lose a count."""
    arena = Arena()
    barrier = arena.add(pool.workers * BARRIER_WORDS, np.int64)
    cells = arena.add(pool.workers + 1, np.int64)
    arena.allocate("the relay", pool.shared)
    pool.start(RELAY, [arena.memory], barrier=barrier, cells=cells, rounds=rounds)
    assert pool.wait()
    assert pool.results == [0] * pool.workers
    assert list(arena[cells]) == [rounds] * pool.workers + [rounds * pool.workers]
    assert arena.guards_intact()


def hang(pool):
    """Returns once all are inside compiled code. Setting cell 1 of the result lets them go."""
    arena = Arena()
    cells = arena.add(2, np.int64)
    arena.allocate("the cells")
    pool.start(HANG, [arena.memory], cells=cells)
    wait_until(lambda: arena[cells][0] == pool.workers)
    return arena[cells]


@pytest.mark.parametrize("workers", [0, 1, 2, 5])
def test_the_barrier_keeps_workers_in_step(workers):
    with ProcessPool(workers) if workers else WorkerPool() as pool:
        relay(pool, 2000)


@linux_only
def test_workers_pinned_to_one_core_give_it_up_while_they_wait():
    cpu = allowed_cpus()[-1]
    with ProcessPool(3, [cpu]) as pool:
        relay(pool)
        assert [os.sched_getaffinity(p.pid) for p in pool.processes] == [{cpu}] * 3
        hang(pool)
        switches = psutil.Process(pool.processes[0].pid).num_ctx_switches
        before = switches().voluntary
        wait_until(lambda: switches().voluntary > before + 100)


@linux_only
def test_workers_are_unpinned_and_light():
    with ProcessPool(2) as pool:
        relay(pool)
        for process in pool.processes:
            assert os.sched_getaffinity(process.pid) == os.sched_getaffinity(0)
            # One thread computes and one watches the parent: no BLAS pool, as there is no NumPy.
            assert psutil.Process(process.pid).num_threads() == 2
            assert "numpy" not in Path(f"/proc/{process.pid}/maps").read_text()


@linux_only
def test_a_pool_takes_new_segments_and_drops_old_ones():
    with ProcessPool(2) as pool:
        for _ in range(5):
            relay(pool)
        assert [len(segments_of(process.pid)) for process in pool.processes] == [1, 1]


def test_a_wait_can_time_out_and_go_on():
    with ProcessPool(2) as pool:
        cells = hang(pool)
        assert not pool.wait(0.01) and not pool.ready
        cells[1] = 1
        assert pool.wait() and pool.ready


@pytest.mark.parametrize(
    ("number", "words"),
    [(signal.SIGKILL, "killed by SIGKILL"), (signal.SIGTERM, "exited with status 143")],
)
def test_a_killed_worker_is_named_and_the_rest_end(number, words):
    with ProcessPool(3) as pool:
        hang(pool)
        pool.processes[1].send_signal(number)
        with pytest.raises(RunError, match=rf"worker 1 \(process {pool.processes[1].pid}.*{words}"):
            pool.wait()
        assert None not in [process.poll() for process in pool.processes]
        assert not pool.ready


def test_a_suspended_worker_continues_once_the_run_must_save():
    with ProcessPool(2) as pool:
        cells = hang(pool)
        worker = psutil.Process(pool.processes[1].pid)
        worker.suspend()
        wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
        cells[1] = 1
        pool.spare()
        assert pool.wait(60)


def test_a_worker_killed_while_idle_fails_the_next_call():
    with ProcessPool(2) as pool:
        relay(pool)
        pool.processes[0].kill()
        pool.processes[0].wait()
        with pytest.raises(RunError, match="worker 0"):
            relay(pool)


def test_a_pool_that_is_dropped_ends_its_workers():
    pool = ProcessPool(2)
    hang(pool)
    workers = [psutil.Process(process.pid) for process in pool.processes]
    del pool
    assert not any(map(alive, workers))


@pytest.mark.parametrize("workers", [0, 257])
def test_a_pool_past_the_limits_is_refused(workers):
    with pytest.raises(InputError, match="from 1 to 256"):
        ProcessPool(workers)


def hang_until_signalled():
    """As a command does: on a signal, keep the workers until they have finished."""
    caught = []
    with ProcessPool(2) as pool:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: caught.append(pool.spare()))
        cells = hang(pool)
        print("hanging", flush=True)
        wait_until(lambda: caught)
        assert not pool.wait(1.2)  # Longer than a worker's grace.
        cells[1] = 1
        assert pool.wait()
        relay(pool)


@linux_only
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_parent_leaves_no_worker_and_no_segment(kill, kernels):
    with started(*calling(hang_until_signalled), env=kernels) as parent:
        assert parent.stdout.readline() == "hanging\n"
        with leaving_nothing(parent.pid):
            kill(parent.pid, signal.SIGKILL)
        assert ended(parent).stderr == ""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_workers_outlive_a_signal_to_the_whole_group_in_silence(number, kernels):
    with started(*calling(hang_until_signalled), env=kernels) as parent:
        assert parent.stdout.readline() == "hanging\n"
        os.killpg(parent.pid, number)
        done = ended(parent)
    assert (done.returncode, done.stderr) == (0, "")


def relay_from_a_thread():
    with ProcessPool(2) as pool:
        thread = threading.Thread(target=relay, args=[pool])
        thread.start()
        thread.join()
        relay(pool)
    assert "numba" not in sys.modules


def test_a_script_needs_no_main_guard_and_exits_without_complaint(kernels, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"print('imported')\n{calling(relay_from_a_thread)[1]}")
    done = run_python("-W", "error", script, env=kernels)
    assert (done.returncode, done.stdout, done.stderr) == (0, "imported\n", "")


@pytest.mark.parametrize("spared", [True, False])
def test_sigterm_to_workers_that_are_still_starting(spared):
    with ProcessPool(2) as pool:
        for process in pool.processes:
            process.send_signal(signal.SIGTERM)
        if spared:
            pool.spare()
            relay(pool)
        else:
            assert [process.wait(60) for process in pool.processes] == [128 + signal.SIGTERM] * 2


def test_further_workers_start_once_a_call_needs_them():
    with ProcessPool(3, eager=1) as pool:
        assert len(pool.processes) == 1
        assert [pool.workers_for(work) for work in (1, 2 * STARTING_WORK, 1e30)] == [1, 2, 3]
        relay(pool)
        assert len(pool.processes) == pool.workers_for(1) == 3
