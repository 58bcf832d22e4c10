"""Puts examples in another order."""

from mptrain.online.kernels.memory import as_example, copy_bytes, i64
from mptrain.runtime.jit import Ints, Longs, kernel


@kernel
def gather(examples: Ints, order: Longs, count: int, starts: Longs, out: Ints, ends: Longs) -> int:
    """Copy `count` examples to `out` in that order, and write where each ends there.

    `starts` is room for `count` numbers. Returns the words used.
    """
    at = 0
    for place in range(count):
        starts[place] = at
        at += as_example(examples + at).words
    used = 0
    for place in range(count):
        example = examples + starts[order[place]]
        words = i64(as_example(example).words)
        copy_bytes(out + used, example, 4 * words)
        used += words
        ends[place] = used
    return used
