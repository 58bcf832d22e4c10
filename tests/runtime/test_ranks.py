import os
import sys

import numpy as np
import psutil
import pytest

from mptrain.errors import InputError, RunError
from mptrain.runtime.ranks import SIZE_VARIABLES, Ranks
from tests.mpi import run_ranks
from tests.processes import calling, linux_only, run_python, segments_of


def add_up():
    with Ranks(half=True) as ranks:
        for shape in ((0,), (1,), (2,), (7, 3), (100_003,)):
            for dtype in (np.float32, np.float64, np.int64):
                drawn = np.random.default_rng(1).uniform(1, 2, (ranks.size, *shape))
                every = (drawn * (2**60 if dtype == np.int64 else 1e-20)).astype(dtype)
                for half_ok in (False, True):
                    array = every[ranks.rank].copy()
                    ranks.sum(array, half_ok)
                    if half_ok and dtype != np.int64:
                        np.testing.assert_allclose(array, every.sum(0), rtol=2**-7)
                        assert not (array.astype(np.float32).view(np.uint32) & 0xFFFF).any()
                    else:
                        np.testing.assert_array_equal(array, every.sum(0))
                    assert len(set(ranks.gather(array.tobytes()))) == 1


@pytest.mark.parametrize("count", [2, 3])
def test_sums_are_right_and_the_same_on_every_rank(count):
    done = run_ranks(count, add_up)
    assert done.returncode == 0, done.stderr


def fail_alone():
    with Ranks() as ranks:
        if sys.platform == "linux":
            assert not ranks.any(any(map(os.path.exists, segments_of(os.getpid()))))
        if ranks.rank == 1:
            raise RunError("the disk is full")
        ranks.sum(np.zeros(3))


def test_a_rank_that_fails_ends_the_job_with_its_reason():
    done = run_ranks(2, fail_alone)
    assert done.returncode != 0
    assert "rank 1: the disk is full" in done.stderr
    assert "Traceback" not in done.stderr


def fail_together(failing):
    try:
        with Ranks() as ranks, ranks.together():
            if ranks.rank in failing:
                raise InputError("no such file")
    except InputError as error:
        print(error)
        raise SystemExit(2) from None


@pytest.mark.parametrize(
    ("failing", "line"), [((0, 1), "no such file\n"), ((1,), "rank 1: no such file\n")]
)
def test_bad_input_is_reported_once(failing, line):
    done = run_ranks(2, fail_together, failing)
    assert (done.returncode, done.stdout, done.stderr) == (2, line, "")


def start_alone():
    Ranks()
    for variable in SIZE_VARIABLES:
        os.environ[variable] = "2"
        with pytest.raises(InputError, match=f"{variable} is 2, but MPI sees this process alone"):
            Ranks()
        del os.environ[variable]
    os.environ.update(SLURM_NTASKS="8", PMI_SIZE="1")  # mpiexec -n 1 inside a larger job.
    assert Ranks().size == 1


def test_a_launcher_that_mpi_did_not_join_is_refused():
    done = run_python(*calling(start_alone))
    assert done.returncode == 0, done.stderr


def bind_rank_one():
    psutil.cpu_count = lambda logical=True: 8
    mask = {0, 1, 2, 3} if os.environ["PMI_RANK"] == "0" else {4}
    os.sched_getaffinity = lambda _: mask
    with Ranks() as ranks:
        assert (ranks.local_rank, ranks.local_size) == (ranks.rank, 2)


@linux_only
def test_a_rank_with_one_core_of_many_is_named_once():
    done = run_ranks(2, bind_rank_one)
    assert done.returncode == 0 and done.stderr.count("warning") == 1
    assert "rank 1 may use only one" in done.stderr and "--bind-to none" in done.stderr
