"""Arenas of which each member or team has a copy, and an ensemble's tensors in them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mptrain.engines.cpu.members.split import Members
from mptrain.engines.cpu.parameters import Layout, Parameter
from mptrain.runtime.arena import Arena, Ref
from mptrain.runtime.segment import new_array


class Copies:
    """Several copies of a planned arena, one after another. `copies[ref]` has a row for each."""

    def __init__(self, arena: Arena, count: int, what: str, shared: bool) -> None:
        self._arena = arena
        self.memory = new_array((count, arena.size), np.uint8, what, shared)
        arena.allocate(what, shared=False)
        self.memory[:] = arena.memory
        arena.memory = self.memory[0]
        self.words = arena.size // 8

    def __getitem__(self, ref: Ref) -> np.ndarray:
        end = ref.offset + ref.size * ref.dtype.itemsize
        return self.memory[:, ref.offset : end].view(ref.dtype)

    def guards_intact(self) -> bool:
        return all(self._arena.guards_intact(copy) for copy in self.memory)


class MemberTensors:
    """Moves the whole ensemble's tensors, in PyTorch's layouts, to and from the members' arenas."""

    def __init__(self, members: Members, copies: Copies) -> None:
        self._members = members
        self._copies = copies

    def _cells(self, parameter: Parameter) -> np.ndarray:
        assert parameter.ref
        return self._copies[parameter.ref][:, : parameter.size]

    def _axis(self, parameter: Parameter) -> int | None:
        """The axis of the members, if they each have their own part. A slot has its tensor's."""
        layer, part, *_ = parameter.name.split(".")
        return self._members.axes.get(f"{layer}.{part}")

    def _stacked(self, parameter: Parameter) -> Layout:
        """The layout of all members' parts in a row. A layout's first number counts its pieces."""
        layout: Any = parameter.layout
        return layout._make([layout[0] * self._members.number, *layout[1:]])

    def read(self, parameters: Iterable[Parameter]) -> dict[str, np.ndarray]:
        """Copies of those among the parameters that are divided."""
        tensors = {}
        for parameter in parameters:
            axis = self._axis(parameter)
            if axis is None:
                continue
            shape = parameter.tensor.shape
            stored = self._cells(parameter).ravel()
            parts = self._stacked(parameter).unpack(stored, (self._members.number, *shape))
            whole = (*shape[:axis], -1, *shape[axis + 1 :])
            tensors[parameter.name] = np.ascontiguousarray(
                np.moveaxis(parts, 0, axis).reshape(whole)
            )
        return tensors

    def write(self, parameters: Iterable[Parameter], tensors: Mapping[str, np.ndarray]) -> None:
        """Store the parameters. One that `tensors` lacks is zero."""
        for parameter in parameters:
            cells = self._cells(parameter)
            value = tensors.get(parameter.name)
            axis = self._axis(parameter)
            if value is None:
                cells[:] = 0
            elif axis is None:
                parameter.layout.pack(value, cells[0])
                cells[1:] = cells[0]
            else:
                shape = parameter.tensor.shape
                parts = value.reshape(*shape[:axis], self._members.number, *shape[axis:])
                stored = np.zeros(cells.size, np.float32)
                self._stacked(parameter).pack(np.moveaxis(parts, axis, 0).copy(), stored)
                cells[:] = stored.reshape(cells.shape)
