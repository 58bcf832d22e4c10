"""A real Dask scheduler and its workers, on the loopback address only."""

import contextlib
import json
import signal
import socket
import subprocess

import pytest

import mptrain
from mptrain.sweep.performers import dask_client as module
from tests.processes import alive, ended, leaving_nothing, linux_only, started, wait_until
from tests.sweep.support import (
    LONG,
    assert_as_alone,
    at_work,
    cells,
    job_of,
    performers_of,
    records,
    shared,
    words,
)

pytestmark = [pytest.mark.slow, linux_only]
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
SILENT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def worker(address, name, scratch):
    flags = ("--name", name, "--nthreads", 1, "--no-nanny", "--local-directory", scratch)
    return started("-m", "dask", "worker", address, *LOOPBACK, *flags, **SILENT)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The scheduler's address, and its one lasting worker."""
    scratch = tmp_path_factory.mktemp("dask")
    file = scratch / "scheduler.json"

    def address():
        with contextlib.suppress(OSError, ValueError):
            return json.loads(file.read_text())["address"]

    flags = ("--port", 0, "--scheduler-file", file)
    with (
        started("-m", "dask", "scheduler", *LOOPBACK, *flags, **SILENT),
        worker(wait_until(address), "lasting", scratch) as lasting,
    ):
        yield address(), lasting


def test_a_lost_workers_job_goes_on_elsewhere(cluster, out, data, tmp_path):
    address, lasting = cluster
    settings = shared(data, **LONG)
    arguments = words(out, "--grid", "seed=0,1", "--dask", address, "--performers", 2, **settings)
    from distributed import Client

    with worker(address, "doomed", tmp_path) as doomed:
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2)
        with started("-m", "mptrain", *arguments) as process:
            _, folder = at_work(doomed.pid)
            with leaving_nothing(doomed.pid):
                doomed.kill()
            done = ended(process)
    assert done.returncode == 0, done.stderr
    assert cells(out, "seed", "status", "performer") == [(s, "done", "lasting") for s in "01"]
    assert done.stderr.count("done on") == 2 and "resuming" in (folder / "log.txt").read_text()
    assert not performers_of(lasting.pid)
    assert_as_alone(out, settings, "seed")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_jobs_stop_with_their_manager(number, status, cluster, out, data):
    address, lasting = cluster
    arguments = words(out, "--grid", "epochs=inf", "--dask", address, **shared(data))
    with started("-m", "mptrain", *arguments) as process:
        performer, folder = at_work(lasting.pid)
        process.send_signal(number)
        done = ended(process)
    assert done.returncode == status and "Traceback" not in done.stderr
    assert number == signal.SIGKILL or not job_of(performer)
    wait_until(lambda: not alive(performer))
    assert json.loads((folder / "result.json").read_text())["stopped"] == "signal"
    assert not records(out) and lasting.poll() is None


def test_from_python_with_a_job_that_fails(cluster, out, text):
    sweep = mptrain.Sweep(out, "online", data=text)
    sweep.add_cluster(cluster[0])
    sweep.add_job(initial_regressor=text)
    sweep.add_job(quadratic="ab")
    rows = sweep.join()
    assert [(r["status"], r["performer"]) for r in rows] == [
        ("failed", "lasting"),
        ("done", "lasting"),
    ]
    assert not performers_of(cluster[1].pid)


def test_a_job_is_pruned_from_afar(cluster, sweep, out, monkeypatch):
    monkeypatch.setattr(
        "mptrain.sweep.jobs.study.Study.should_prune", lambda self, job, block, value: block > 1
    )
    own = ("--random", "lr=log:1e-3:1e-2", "--trials", 1, "--optuna", "--dask", cluster[0])
    assert sweep(*own, epochs="inf").returncode == 0
    assert cells(out, "status") == ["pruned"]


def test_a_folder_that_workers_cannot_see_is_named(cluster, sweep, out, monkeypatch):
    # Without its lock file, the folder looks to a worker as it would from another disk.
    monkeypatch.setattr(
        "mptrain.sweep.results.ledger.Ledger.held", lambda self: contextlib.nullcontext()
    )
    out.mkdir()
    done = sweep("--grid", "lr=0.1", "--dask", cluster[0])
    assert done.returncode == 2 and "must be on a shared disk" in done.stderr


def test_no_scheduler_is_one_line(sweep, monkeypatch):
    monkeypatch.setattr(module, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = sweep("--grid", "lr=0.1", "--quiet", "--dask", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "cannot reach" in done.stderr
