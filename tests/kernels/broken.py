"""Kernels that stand in for instructions that fault, and for some that give wrong sums."""

from collections.abc import Callable

from mptrain.runtime.jit import Doubles, Floats, Ints, kernel


def _broken(faults: bool) -> Callable[..., None]:
    @kernel
    def run(
        a: Floats,
        a_rows: Ints,
        a_steps: Ints,
        b: Floats,
        b_steps: Ints,
        c: Floats,
        c_rows: Ints,
        rows: int,
        depth: int,
        columns: int,
        accumulate: int,
        bias: Floats,
        relu: int,
        relu_mask: Floats,
        mask_rows: Ints,
        step: Doubles,
        lr_scale: float,
        by_columns: int,
        scratch: Floats,
    ) -> None:
        if faults:
            bias[0] = 1.0  # The check gives no bias.

    return run


faulting = _broken(True)
wrong = _broken(False)
