"""Finds where workers must wait for each other: wherever one needs what another has touched."""

from collections.abc import Iterator

from mptrain.engines.cpu.buffers import Buffer
from mptrain.engines.cpu.stages import Access, Mode, Phase

# A second copy of a buffer of more values would cost more in the cache than its barrier does.
MAX_ALTERNATING_VALUES = 2**16


def _overlap(a: Access, b: Access) -> bool:
    return (
        a.rows.start < b.rows.stop
        and b.rows.start < a.rows.stop
        and a.columns.start < b.columns.stop
        and b.columns.start < a.columns.stop
    )


def _conflicts(earlier: Phase, later: Phase) -> Iterator[Buffer]:
    """The buffers in which one worker's writes meet another's reads or writes."""
    for buffer in earlier.touched.keys() & later.touched.keys():
        before = earlier.touched[buffer].items()
        after = later.touched[buffer].items()
        writes = [(key, access) for key, access in after if access.write]
        if not buffer.private and any(
            one != other and _overlap(a, b)
            for (one, _), a in before
            for (other, _), b in (after if a.write else writes)
        ):
            yield buffer


def _is_stop(phase: Phase) -> bool:
    return phase.mode in (Mode.EXIT, Mode.ALL_REDUCE)


def _can_alternate(buffer: Buffer, earlier: Phase, batch: int) -> bool:
    """Whether the next step may write a second copy while the earlier phase reads the first."""
    is_only_read = not any(write for _, write in earlier.touched[buffer])
    is_small = (buffer.rows or batch) * buffer.stride <= MAX_ALTERNATING_VALUES
    return buffer.ref is None and is_only_read and is_small


def place_barriers(phases: list[Phase], batch: int, alternate: bool) -> set[Buffer]:
    """Put a barrier before each phase that conflicts with one since the last barrier.

    If `alternate`, a barrier that would only keep a step from overwriting what the step before
    still reads is saved: odd and even steps then need a copy each of the buffers returned.
    """
    # A gradient that is summed over several steps must stay in one place.
    alternate = alternate and not any(map(_is_stop, phases))

    def walk(first: int) -> set[Buffer]:
        """Go once round the step, from a barrier before that phase."""
        alternating: set[Buffer] = set()
        since_barrier: list[int] = []
        for index in (*range(first, len(phases)), *range(first)):
            phase = phases[index]
            phase.barrier = index == first or _is_stop(phase)
            spared = set()
            for before in since_barrier:
                for buffer in () if phase.barrier else _conflicts(phases[before], phase):
                    spared.add(buffer)
                    phase.barrier |= not (before > index and is_spared(buffer, phases[before]))
            if phase.barrier:
                since_barrier = []
            else:
                alternating |= spared
            since_barrier.append(index)
        return alternating

    def is_spared(buffer: Buffer, earlier: Phase) -> bool:
        return alternate and _can_alternate(buffer, earlier, batch)

    walk(0)
    inner = [index for index, phase in enumerate(phases) if phase.barrier][1:]
    if not inner:
        return set()  # One barrier stays, at which workers learn that they are to stop.
    # The first barrier can wait until a phase needs something of the step before.
    for index, phase in enumerate(phases[: inner[0]]):
        for earlier in phases[inner[-1] :]:
            if not all(is_spared(buffer, earlier) for buffer in _conflicts(earlier, phase)):
                return walk(index) if index else set()
    return walk(inner[0])
