import sys

import numpy as np
import psutil
import pytest

from mptrain.runtime.cache import load_kernel
from mptrain.runtime.footprint import LIBRARY, release_llvm
from mptrain.runtime.library import Compiled


def resident():
    return sum(area.rss for area in psutil.Process().memory_maps() if LIBRARY in area.path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked")
def test_llvm_leaves_memory_and_still_loads_kernels():
    spin = load_kernel("mptrain.kernels.peak:spin")

    def load_again():
        return Compiled(spin.name, spin.content)(tid=0, workers=1, out=np.zeros(64, "f"), rounds=1)

    flops = load_again()
    before = resident()
    release_llvm()
    assert resident() < before - 2**21
    assert load_again() == flops > 0
