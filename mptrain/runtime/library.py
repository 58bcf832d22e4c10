"""Compiled kernels as files of machine code, loaded without numba.

A kernel is named `package.module:function`. Whatever its parameters, it is called as
`int64 entry(int64 *arguments, int64 *bases)`. A pointer argument holds a space's number in its
top bits and a byte offset in the rest; `bases` has each space's address in this process. Space 0
starts at address 0, so that 0 is the null pointer and a local address stands for itself.
"""

import ctypes
import functools
import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm

from mptrain.runtime.target import target_machine

SPACE_SHIFT = 48
ENTRY = "entry"
# What a kernel returns in place of raising an exception, as after a failed bounds check.
RAISED = -(2**63)

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p)


def _words(values: Sequence[int]) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


class Compiled:
    """One kernel's file: a line of JSON with its parameters, then an object file."""

    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            self.parameters: dict[str, str] = json.loads(file.readline())
            self._code = file.read()

    @functools.cached_property
    def _engine(self) -> llvm.ExecutionEngine:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(self._code))
        engine.finalize_object()
        return engine

    @functools.cached_property
    def address(self) -> int:
        return self._engine.get_function_address(ENTRY)

    def encode(self, arguments: Mapping[str, Any]) -> list[int]:
        """Named arguments as words. A pointer is a `Ref`, a local NumPy array, or None."""
        if arguments.keys() != self.parameters.keys():
            wrong = sorted(arguments.keys() ^ self.parameters.keys())
            raise TypeError(f"missing or unknown arguments of {self.path}: {wrong}")
        words = []
        for name, kind in self.parameters.items():
            value = arguments[name]
            if kind == "float":
                value = struct.unpack("q", struct.pack("d", value))[0]
            elif kind != "int" and value is not None:
                if value.dtype.char != kind and value.dtype != kind:
                    raise TypeError(f"{name} of {self.path} is {value.dtype}, not {kind}")
                value = value.ctypes.data if hasattr(value, "ctypes") else value
            words.append(int(value or 0))
        return words

    def run(self, words: Sequence[int], bases: Sequence[int] = ()) -> int:
        """Call the kernel in this thread, without the GIL. `bases` starts at space 1."""
        result = _Entry(self.address)(_words(words), _words([0, *bases]))
        if result == RAISED:
            raise RuntimeError(f"the kernel {self.path} raised an exception")
        return result

    def __call__(self, **arguments: Any) -> int:
        """Call the kernel on this process's own arrays."""
        return self.run(self.encode(arguments))


open_compiled = functools.cache(Compiled)
