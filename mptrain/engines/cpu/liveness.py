"""Lets the layers of an inference take turns in the same memory, which so stays in the cache."""

from collections.abc import Collection, Hashable

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation
from mptrain.engines.cpu.schedule import Phase, chunked_buffers


def _lifetimes(phase: Phase, chunked: Collection[Buffer]) -> dict[PaddedActivation, range]:
    """For each activation that only this chain uses, its ops from the first to the last."""
    ops = next((ops for ops in phase.ops.values() if ops), [])
    lifetimes: dict[PaddedActivation, range] = {}
    for index, op in enumerate(op for op in ops if op.base == ops[0].base):
        for value in op.arguments.values():
            buffer = value.buffer if isinstance(value, BufferOffset) else None
            if isinstance(buffer, PaddedActivation) and buffer in chunked:
                first = lifetimes[buffer].start if buffer in lifetimes else index
                lifetimes[buffer] = range(first, index + 1)
    return lifetimes


def reused_buffers(phases: list[Phase]) -> dict[Buffer, Buffer]:
    """For each activation that can, an earlier one of its chain whose memory it takes over.

    Both have the same shape and border, so the same cells stay zero.
    """
    chunked = chunked_buffers(phases)
    reused: dict[Buffer, Buffer] = {}
    for phase in phases:
        free_from: dict[Hashable, dict[Buffer, int]] = {}
        for buffer, lifetime in _lifetimes(phase, chunked).items():
            kind = buffer.shape, buffer.border_rows, buffer.border_columns, buffer.size
            homes = free_from.setdefault(kind, {})
            home = next((each for each, free in homes.items() if free <= lifetime.start), buffer)
            homes[home] = lifetime.stop
            reused[buffer] = home
    return reused
