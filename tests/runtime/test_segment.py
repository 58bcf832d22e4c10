import gc
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mptrain.runtime.arena import ALIGNMENT, Arena
from mptrain.runtime.pages import HUGE_PAGE
from mptrain.runtime.segment import (
    NoSharedMemory,
    Segment,
    as_shared,
    new_array,
    prefer_huge_pages,
    segment_of,
)
from tests.processes import calling, linux_only, run_python, segments_of, tmpfs


@linux_only
@pytest.mark.parametrize("portable", [False, True])
def test_a_segment_has_no_name_or_a_short_one_that_is_gone_at_once(portable, monkeypatch):
    if portable:
        monkeypatch.delattr(os, "O_TMPFILE")
    before = segments_of(os.getpid())
    array = new_array((3, 5), np.float32, "it")
    (name,) = segments_of(os.getpid()) - before
    assert not os.path.exists(name)
    assert len(os.path.basename(name)) <= 30  # The limit on macOS.
    assert array.shape == (3, 5) and not array.any()


@linux_only
@pytest.mark.parametrize("size", [100_000, 1_000_000], ids=["small pages", "huge pages"])
def test_memory_lives_exactly_as_long_as_some_view_of_it(size):
    before = segments_of(os.getpid())
    array = new_array((size,), np.int64, "it")
    array[:] = np.arange(len(array))
    view = array[::1000]
    descriptor = segment_of(array).descriptor
    del array
    gc.collect()
    assert view[-1] == size - 1000
    assert segments_of(os.getpid()) - before
    del view
    assert not segments_of(os.getpid()) - before
    with pytest.raises(OSError):
        os.fstat(descriptor)


@pytest.mark.parametrize("size", [HUGE_PAGE - 1, HUGE_PAGE, HUGE_PAGE + 1, 3 * HUGE_PAGE])
def test_two_mappings_of_a_segment_are_the_same_memory(size):
    first = Segment.create(size)
    second = Segment.adopt(os.dup(first.descriptor), len(first))
    assert second[:size] == bytes(size)
    first[0] = 7
    second[size - 1] = 9
    assert (second[0], first[size - 1]) == (7, 9)


def test_only_an_array_outside_shared_memory_is_copied_into_it():
    plain = np.arange(12.0).reshape(3, 4)
    shared = as_shared(plain, "it")
    assert segment_of(plain) is None
    assert segment_of(shared[1:]) is segment_of(shared) is not None
    assert as_shared(shared, "it") is shared
    assert segment_of(shared[:, 1]) is None
    np.testing.assert_array_equal(as_shared(shared[:, 1], "it"), plain[:, 1])


def test_an_array_larger_than_memory_is_refused_by_name():
    with pytest.raises(NoSharedMemory, match=r"the weights needs [\d,]+ bytes"):
        new_array((2**50,), np.uint8, "the weights")


def overfill():
    with pytest.raises(NoSharedMemory, match=r"100,\d{3},\d{3} bytes.*--shm-size"):
        new_array((100_000_000,), np.uint8, "it")
    new_array((60_000_000,), np.uint8, "it")[:] = 1
    assert not os.listdir("/dev/shm")


def test_a_small_dev_shm_refuses_at_creation_and_not_with_sigbus():
    done = run_python(*calling(overfill), mounts=[tmpfs("/dev/shm", "size=64m")])
    assert (done.returncode, done.stderr) == (0, "")


def pass_the_file_size_limit():
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    with pytest.raises(NoSharedMemory, match=r"/dev/shm.* 50,000 bytes.*ulimit -f"):
        new_array((100_000,), np.uint8, "it")
    new_array((10_000,), np.uint8, "it")[:] = 1


def test_a_limit_on_the_size_of_files_is_named():
    done = run_python(*calling(pass_the_file_size_limit))
    assert (done.returncode, done.stderr) == (0, "")


@given(st.lists(st.tuples(st.integers(0, 300), st.sampled_from("Bifqd")), min_size=1), st.data())
def test_an_arenas_arrays_are_aligned_apart_and_guarded(plans, data):
    arena = Arena()
    refs = [arena.add(size, dtype) for size, dtype in plans]
    arena.allocate("it", shared=False)
    for number, ref in enumerate(refs):
        assert (arena.memory.ctypes.data + ref.offset) % ALIGNMENT == 0
        assert not arena[ref].any()
        arena[ref][:] = number
    assert all((arena[ref] == number).all() for number, ref in enumerate(refs))
    assert arena.guards_intact()
    overrun = data.draw(st.sampled_from(refs))
    arena.memory[overrun.offset + arena[overrun].nbytes] = 0
    assert not arena.guards_intact()


@pytest.mark.skipif(not os.path.isdir("/sys/kernel/mm/transparent_hugepage"), reason="has none")
def test_private_memory_can_ask_for_huge_pages():
    def advised():
        return Path("/proc/self/smaps").read_text().count(" hg")

    array = new_array((3 * HUGE_PAGE,), np.uint8, "it", shared=False)
    before = advised()
    prefer_huge_pages(array)
    assert advised() == before + 1
