"""The CPU that kernels are compiled for: the host, unless numba's variables name another."""

import ctypes
import functools
import os
import sys

import llvmlite.binding as llvm

CPU_NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
CPU_FEATURES: str = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if CPU_NAME == "generic" else llvm.get_host_cpu_features().flatten()
)
TRIPLE: str = llvm.get_process_triple()
X86 = TRIPLE.startswith("x86_64")

_features = CPU_FEATURES.split(",")
# Float32 values in a vector register, and how many of those registers there are.
if "+avx512f" in _features:
    LANES = 16
elif "+avx" in _features:
    LANES = 8
else:
    LANES = 4
AVX2 = "+avx2" in _features
AVX512_BF16 = "+avx512bf16" in _features
# Whether kernels can be compiled for AMX. To run them, a process also needs `amx_granted`.
AMX = AVX512_BF16 and "+amx-bf16" in _features and sys.platform == "linux"
# Linux on x86: arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA).
AMX_REQUEST = (158, 0x1023, 18)
REGISTERS = 16 if X86 and LANES < 16 else 32
# Int64 words of a barrier for each worker: two cache lines, as CPUs fetch them in pairs.
BARRIER_WORDS = 16


@functools.cache
def amx_granted() -> bool:
    """Whether Linux lets this process use AMX. The first call asks it.

    It refuses if it is too old, or if a thread's signal stack is too small for the tiles. The
    permission limits such stacks from then on, so only a run in bfloat16 asks.
    """
    return AMX and ctypes.CDLL(None).syscall(*map(ctypes.c_long, AMX_REQUEST)) == 0


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        cpu=CPU_NAME, features=CPU_FEATURES, opt=3, codemodel="jitdefault", jit=True
    )
