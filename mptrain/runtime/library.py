"""Compiled kernels as machine code, loaded without numba.

A kernel is named `package.module:function`. Whatever its parameters, it is called as
`int64 entry(int64 *arguments, int64 *bases)`. A pointer argument holds a space's number in its
top bits and a byte offset in the rest; `bases` has each space's address in this process. Space 0
starts at address 0, so that 0 is the null pointer and a local address stands for itself.
"""

import ctypes
import functools
import json
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm

from mptrain.runtime.target import target_machine

SPACE_SHIFT = 48
ENTRY = "entry"
# What a kernel returns in place of raising an exception, as after a failed bounds check.
RAISED = -(2**63)

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p)
# An engine owns its code. If two threads load a kernel at once, both copies may be running.
_engines: list[llvm.ExecutionEngine] = []


def _words(values: Sequence[int]) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


class Compiled:
    """One kernel. Its content is a line of JSON with its parameters, then an object file."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self.content = content
        self._address = 0

    @functools.cached_property
    def parameters(self) -> dict[str, str]:
        return json.loads(self.content.partition(b"\n")[0])

    @property
    def address(self) -> int:
        if not self._address:
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(self.content.partition(b"\n")[2]))
            engine.finalize_object()
            _engines.append(engine)
            self._address = engine.get_function_address(ENTRY)
        return self._address

    def encode(self, arguments: Mapping[str, Any]) -> list[int]:
        """The named arguments as words. A pointer is a `Ref`, a local NumPy array, or None."""
        if arguments.keys() != self.parameters.keys():
            wrong = sorted(arguments.keys() ^ self.parameters.keys())
            raise TypeError(f"missing or unknown arguments of {self.name}: {wrong}")
        words = []
        for name, kind in self.parameters.items():
            value = arguments[name]
            if kind == "float":
                value = struct.unpack("q", struct.pack("d", value))[0]
            elif kind != "int" and value is not None:
                if value.dtype.char != kind and value.dtype != kind:
                    raise TypeError(f"{name} of {self.name} is {value.dtype}, not {kind}")
                value = value.ctypes.data if hasattr(value, "ctypes") else value
            words.append(int(value or 0))
        return words

    def run(self, words: Sequence[int], bases: Sequence[int] = ()) -> int:
        """Call the kernel in this thread, without the GIL. `bases` starts at space 1."""
        return self.checked(_Entry(self.address)(_words(words), _words([0, *bases])))

    def bound(self, arguments: Mapping[str, Any], bases: Sequence[int] = ()) -> Callable[[], int]:
        """A function that repeats one call of the kernel. It keeps the arguments' arrays alive."""
        entry = _Entry(self.address)
        words = _words(self.encode(arguments)), _words([0, *bases])
        return lambda kept=arguments: self.checked(entry(*words))  # type: ignore[misc]

    def checked(self, result: int) -> int:
        if result == RAISED:
            raise RuntimeError(f"the kernel {self.name} raised an exception")
        return result

    def __call__(self, **arguments: Any) -> int:
        """Call the kernel on this process's own arrays."""
        return self.run(self.encode(arguments))
