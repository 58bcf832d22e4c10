"""Chooses the kernel for products in bfloat16, and trusts none that has not passed a check."""

import functools
import logging
import resource
import sys

import numpy as np

from mptrain.kernels.contract import HALF_DEPTH, HALF_PANEL, HALF_SCRATCH
from mptrain.runtime import target
from mptrain.runtime.cache import load_kernel
from mptrain.runtime.launch import describe_exit, launch

AMX_KERNEL = "mptrain.kernels.bfloat16:amx_gemm"
VECTOR_KERNEL = "mptrain.kernels.bfloat16:gemm"
# Rows, depth and columns, which fill whole tiles and blocks, and leave parts of both over.
SHAPES = ((53, HALF_DEPTH + 47, HALF_PANEL), (17, 33, HALF_PANEL // 2 - 1))
# As a share of the largest sum. Rounding one operand wrongly would miss it by a hundred times.
TOLERANCE = 1e-5
# Kernels read whole vectors, past the last value that they use.
SLACK = 4 * target.LANES

log = logging.getLogger("mptrain")


@functools.cache
def checked_kernel() -> str | None:
    """The quickest kernel whose products agree with float32's in this process, if any does."""
    for name in [AMX_KERNEL, VECTOR_KERNEL] if target.amx_granted() else [VECTOR_KERNEL]:
        if not (failure := _failure(name)):
            return name
        instructions = "AMX's" if name == AMX_KERNEL else "the vector"
        outcome = "it is not used" if name == AMX_KERNEL else "the run uses float32"
        log.warning(f"{instructions} product in bfloat16 {failure}, so {outcome}")
    return None


def uses_amx() -> bool:
    return checked_kernel() == AMX_KERNEL


def _failure(name: str) -> str | None:
    load_kernel(name)
    # A CPU or a hypervisor may list instructions that then fault, so a child tries them first.
    if code := launch(__name__, name).wait():
        return f"failed its check, which {describe_exit(code)}"
    return None if _agrees(name) else "differs from that in float32"


def _rounded(values: np.ndarray) -> np.ndarray:
    """Each float32 value as the nearest even bfloat16."""
    bits = values.view(np.uint32)
    odd = (bits >> 16) & 1
    return ((bits + 0x7FFF + odd) >> 16 << 16).view(np.float32)


def _flat(values: np.ndarray, dtype: type) -> np.ndarray:
    return np.append(values, np.zeros(SLACK)).astype(dtype)


def _product(name: str, left: np.ndarray, right: np.ndarray, by_columns: bool) -> np.ndarray:
    rows, depth = left.shape
    columns = right.shape[1]
    sums = np.zeros((rows + 1, HALF_PANEL), np.float32)
    load_kernel(name)(
        a=_flat(left.T if by_columns else left, np.float32),
        a_rows=_flat(np.arange(rows) * (1 if by_columns else depth), np.int32),
        a_steps=_flat(np.arange(depth) * (rows if by_columns else 1), np.int32),
        b=_flat(right, np.float32),
        b_steps=_flat(np.arange(depth) * columns, np.int32),
        c=sums,
        c_rows=_flat(np.arange(rows) * HALF_PANEL, np.int32),
        rows=rows,
        depth=depth,
        columns=columns,
        by_columns=by_columns,
        scratch=np.zeros(HALF_SCRATCH + SLACK, np.float32),
        **dict.fromkeys(("accumulate", "relu", "lr_scale"), 0),
        **dict.fromkeys(("bias", "relu_mask", "mask_rows", "step")),
    )
    return sums[:rows, :columns]


def _agrees(name: str) -> bool:
    """Whether the kernel gives the float32 products of the rounded operands."""
    random = np.random.default_rng(0)
    for rows, depth, columns in SHAPES:
        left = random.standard_normal((rows, depth), np.float32)
        right = random.standard_normal((depth, columns), np.float32)
        expected = np.einsum("ik,kj->ij", _rounded(left), _rounded(right))
        bound = TOLERANCE * np.abs(expected).max()
        for by_columns in (False, True):
            if not np.allclose(_product(name, left, right, by_columns), expected, 0, bound):
                return False
    return True


def main() -> None:
    """Run a kernel, for the parent to see whether this process survives."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _agrees(sys.argv[1])
