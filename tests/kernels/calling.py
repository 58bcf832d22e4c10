"""Calls one compiled kernel on NumPy arrays."""

import numpy as np

from mptrain.runtime.cache import load_kernel
from mptrain.runtime.target import LANES

# Kernels read whole vectors, past the last value that they use.
SLACK = 4 * LANES


def floats(values):
    """A flat copy, followed by NaN: what is read from there must not reach a result."""
    return np.append(np.ravel(values), np.full(SLACK, np.nan)).astype(np.float32)


def offsets(values):
    return np.append(values, np.zeros(SLACK)).astype(np.int32)


def call(name, **arguments):
    """Parameters that are left out are zero or null."""
    kernel = load_kernel(f"mptrain.kernels.{name}")
    absent = {
        key: 0 if kind in ("int", "float") else None for key, kind in kernel.parameters.items()
    }
    return kernel(**(absent | arguments))
