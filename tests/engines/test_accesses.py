"""Barriers follow from what shards declare, so the declarations must be whole and true."""

import re

import numpy as np
import pytest

from mptrain.engines.cpu import schedule
from mptrain.engines.cpu.buffers import Buffer, BufferOffset
from mptrain.engines.cpu.stages import Mode, Stage, pad_to
from mptrain.runtime.cache import load_kernel
from mptrain.runtime.segment import as_shared
from tests.engines import checks
from tests.engines.cases import CASES, ESSENTIAL
from tests.engines.test_updates import OPTIMIZERS, TUNED
from tests.processes import ROOT


def test_an_undeclared_buffer_is_refused():
    def emit(shard):
        shard.call("pointwise:zero", out=BufferOffset(Buffer(16)))

    with pytest.raises(AssertionError, match="sly gives out to"):
        schedule.schedule([Stage("sly", Mode.TENSOR_PARALLEL, emit)], 1, 1, trains=False)


def test_a_third_optimizer_slot_is_not_dropped():
    with pytest.raises(ValueError, match="takes 2"):
        pad_to(["first", "second", "third"], 2)


def writable_bytes(program, shard, tid, spaces):
    """For each arena, a mask of what a shard may change."""
    masks = [np.zeros(len(space), bool) for space in spaces]

    def allow(ref, rows=range(2**62), stride=None):
        cells = masks[ref.space - 1][ref.offset : ref.offset + ref.size * ref.dtype.itemsize]
        row_bytes = stride * ref.dtype.itemsize if stride else len(cells)
        cells[rows.start * row_bytes : min(rows.stop, len(cells)) * row_bytes] = True

    for ref in (program.steps, program.control, program.errors):
        allow(ref)
    for op in shard.ops:
        for value in op.arguments.values():
            if (
                isinstance(value, BufferOffset)
                and (value.buffer, tid) in program._homes
                and value.buffer.private
            ):
                allow(program.home(value.buffer, tid))
    for buffer, write, rows, _ in shard.accesses:
        # Only a buffer that the program lays out whole has its rows where they are declared.
        by_rows = buffer.ref is None and buffer.rows != 1 and buffer not in program._chunked
        if write and by_rows:
            allow(program.home(buffer, tid), rows, buffer.stride)
        elif write:
            allow(program.home(buffer, tid))
    return masks


@pytest.mark.parametrize("name", [*ESSENTIAL, "tuned", "single"])
def test_kernels_change_only_what_their_shard_declares(cpu, monkeypatch, name):
    """After a real step, each shard is run again alone, and the memory is compared."""
    shards = []
    assign = schedule.Phase.assign

    def recording(phase, shard, tid):
        shards.append((tid, shard))
        assign(phase, shard, tid)

    monkeypatch.setattr(schedule.Phase, "assign", recording)
    case = (CASES | {"tuned": TUNED, "single": CASES["dense"]._replace(batch_size=1)})[name]
    config, samples, plan = checks.training_inputs(case, optimizer=OPTIMIZERS["adam"])
    engine = cpu(case.graph, config, 3)
    checks.run(engine, checks.start_for(case.graph), samples, plan)
    program = engine._training.program
    memory = engine.arena.memory
    arrays = [as_shared(samples.arrays[array], array) for array in program.arrays]
    bases = [space.ctypes.data for space in (memory, memory, *arrays)]
    changes = 0
    for tid, shard in shards:
        before = memory.copy()
        for op in shard.ops:
            load_kernel(op.kernel).run(program._encode(op, tid)[3:], bases)
        (allowed,) = writable_bytes(program, shard, tid, [memory])
        assert not (memory != before)[~allowed].any(), shard.label
        if (memory != before).any():
            changes += 1
    assert changes


def test_the_manual_shows_the_real_program(capsys):
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    script, shown = re.search(r"```python\n(.*?)```.*?```text\n(.*?)```", page, re.S).groups()
    exec(script, {})
    # How many calls a stage needs depends on the width of the CPU's vectors.
    calls = re.compile(r" × \d+")
    assert calls.sub("", capsys.readouterr().out) == calls.sub("", shown)
