"""Measures how fast one core can multiply and add, as a yardstick for the benchmark."""

from mptrain.kernels.vector import fma, load, store
from mptrain.runtime.jit import Floats, kernel
from mptrain.runtime.target import LANES


@kernel
def spin(tid: int, workers: int, out: Floats, rounds: int) -> int:
    """Run twelve independent chains of multiply-adds in registers. Returns the FLOPs done."""
    out = out + tid * LANES
    x = load(out)
    a = x + 1
    b = x + 2
    c = x + 3
    d = x + 4
    e = x + 5
    f = x + 6
    g = x - 1
    h = x - 2
    i = x - 3
    j = x - 4
    k = x - 5
    m = x - 6
    for _ in range(rounds):
        a = fma(a, 0.5, 1)
        b = fma(b, 0.5, 1)
        c = fma(c, 0.5, 1)
        d = fma(d, 0.5, 1)
        e = fma(e, 0.5, 1)
        f = fma(f, 0.5, 1)
        g = fma(g, 0.5, 1)
        h = fma(h, 0.5, 1)
        i = fma(i, 0.5, 1)
        j = fma(j, 0.5, 1)
        k = fma(k, 0.5, 1)
        m = fma(m, 0.5, 1)
    store(out, a + b + c + d + e + f + g + h + i + j + k + m)
    return rounds * 12 * LANES * 2
