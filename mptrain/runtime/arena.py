"""Many arrays in one allocation: plan them all, allocate once, hand out views."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mptrain.runtime.integers import round_up
from mptrain.runtime.library import SPACE_SHIFT
from mptrain.runtime.segment import SLACK, new_array

ALIGNMENT = 64
# A guard zone reads as NaN, so a value that leaks from it shows in the results.
GUARD_BYTE = 0xFF


@dataclass(frozen=True, slots=True)
class Ref:
    """An array's place, valid in every process: a space's number and a byte offset into it."""

    space: int
    offset: int
    size: int
    dtype: np.dtype

    def __add__(self, elements: int) -> "Ref":
        """The rest of the array, after that many elements."""
        if not 0 <= elements <= self.size:
            raise IndexError(f"element {elements} of an array of {self.size}")
        offset = self.offset + int(elements) * self.dtype.itemsize
        return Ref(self.space, offset, self.size - int(elements), self.dtype)

    def __int__(self) -> int:
        return self.space * 2**SPACE_SHIFT + self.offset


class Arena:
    """One allocation for many arrays: `add` or `put` each, `allocate`, and view `arena[ref]`.

    `space` is the number under which kernels will get `memory`: its place in the list of spaces
    of a call, counted from 1.
    """

    def __init__(self, space: int = 1) -> None:
        self.space = space
        self.size = SLACK
        self.memory = np.empty(0, np.uint8)
        self._contents: list[tuple[Ref, np.ndarray]] = []
        self._guards = [0]

    def add(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Ref:
        """Plan a zeroed array, aligned to a cache line and followed by a guard zone."""
        size = math.prod(shape) if isinstance(shape, tuple) else int(shape)
        ref = Ref(self.space, self.size, size, np.dtype(dtype))
        end = self.size + size * ref.dtype.itemsize
        self._guards.append(end)
        self.size = round_up(end + SLACK, ALIGNMENT)
        return ref

    def put(self, content: np.ndarray) -> Ref:
        """Plan an array that starts as `content`."""
        ref = self.add(content.size, content.dtype)
        self._contents.append((ref, content))
        return ref

    def allocate(self, what: str, shared: bool = True) -> None:
        self.memory = new_array((self.size,), np.uint8, what, shared)
        self.memory[self._guard_bytes()] = GUARD_BYTE
        while self._contents:
            ref, content = self._contents.pop()
            self[ref][:] = content.ravel()

    def __getitem__(self, ref: Ref) -> np.ndarray:
        return self.memory[ref.offset : ref.offset + ref.size * ref.dtype.itemsize].view(ref.dtype)

    def guards_intact(self, copy: np.ndarray | None = None) -> bool:
        """Whether every write so far stayed inside its array, here or in a copy of the memory."""
        memory = self.memory if copy is None else copy
        return bool((memory[self._guard_bytes()] == GUARD_BYTE).all())

    def _guard_bytes(self) -> np.ndarray:
        return np.add.outer(self._guards, np.arange(SLACK))
