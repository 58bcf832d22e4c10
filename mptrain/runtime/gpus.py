"""Which GPUs this machine has, and how a process is kept to some of them."""

import os
import subprocess
from collections.abc import Sequence

from mptrain.errors import import_extra
from mptrain.runtime.launch import launch

VISIBLE = "CUDA_VISIBLE_DEVICES"
PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def gpu_environment(gpus: Sequence[str]) -> dict[str, str]:
    """The variables that limit a process to these GPUs, if set before JAX uses a device."""
    return {VISIBLE: ",".join(gpus)} if gpus else {}


def gpu_groups(gpus: list[str], size: int) -> list[list[str]]:
    """The GPUs in groups of that size, without any that are left over."""
    return [gpus[start : start + size] for start in range(0, len(gpus) - size + 1, size)]


def find_gpus() -> list[str]:
    """The GPUs that JAX can use, by CUDA's names. A child asks, as JAX would hold on to them."""
    with launch(__name__, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as probe:
        count = probe.communicate()[0].split().count(b"gpu")
    visible = os.environ.get(VISIBLE)
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


def main() -> None:
    os.environ[PREALLOCATE] = "false"
    print(*(device.platform for device in import_extra("jax", "xla").local_devices()))
