"""Measures how fast one core can multiply and add, as a yardstick for the benchmark."""

from mptrain.kernels.vector import fma, load, store
from mptrain.runtime.jit import Floats, kernel
from mptrain.runtime.target import LANES


@kernel
def spin(tid: int, workers: int, out: Floats, rounds: int) -> int:
    """Twelve independent chains of multiply-adds in registers; returns the FLOPs done."""
    out = out + tid * LANES
    x = load(out)
    a, b, c, d, e, f = x + 1, x + 2, x + 3, x + 4, x + 5, x + 6
    g, h, i, j, k, m = x - 1, x - 2, x - 3, x - 4, x - 5, x - 6
    for _ in range(rounds):
        a, b, c, d = fma(a, 0.5, 1), fma(b, 0.5, 1), fma(c, 0.5, 1), fma(d, 0.5, 1)
        e, f, g, h = fma(e, 0.5, 1), fma(f, 0.5, 1), fma(g, 0.5, 1), fma(h, 0.5, 1)
        i, j, k, m = fma(i, 0.5, 1), fma(j, 0.5, 1), fma(k, 0.5, 1), fma(m, 0.5, 1)
    store(out, a + b + c + d + e + f + g + h + i + j + k + m)
    return rounds * 12 * LANES * 2
