"""A network's tensors as kernels want them, and the way to and from PyTorch's layouts."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, assert_never, cast

import numpy as np

from mptrain.engines.cpu.buffers import Buffer
from mptrain.engines.engine import State
from mptrain.errors import InputError
from mptrain.kernels.contract import TILE_VECTORS
from mptrain.net.backbones.checkpoint import pieces
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Shape
from mptrain.net.layers.tensors import TensorSpec
from mptrain.net.optimizer import Optimizer
from mptrain.runtime.arena import Arena
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES
from mptrain.runtime.threads import map_blocks

# Large weights are copied by several threads, each so many values at a time.
BLOCK_VALUES = 2**18


@functools.cache
def panels(columns: int) -> list[range]:
    """The columns cut into runs that fit a register tile. All but the last are equally wide."""
    vectors = ceil_div(columns, LANES)
    panel_count = ceil_div(vectors, TILE_VECTORS)
    width = ceil_div(vectors, panel_count) * LANES
    return [range(start, min(start + width, columns)) for start in range(0, columns, width)]


class PackedLayout(NamedTuple):
    """A `stack` of matrices with a column for each unit and a row for each tap and channel.

    Each is stored as `panels` of columns, one after another, so that a tile reads straight on.
    Padding holds zeros.
    """

    stack: int
    units: int
    channels: int = 1
    taps: int = 1

    @property
    def depth(self) -> int:
        return self.taps * self.channels

    @property
    def panels(self) -> list[range]:
        return panels(self.units)

    @property
    def width(self) -> int:
        return round_up(len(self.panels[0]), LANES)

    @property
    def size(self) -> int:
        return self.stack * len(self.panels) * self.depth * self.width

    def offsets(self, stack: np.ndarray, row: np.ndarray, unit: np.ndarray) -> np.ndarray:
        panel = stack * len(self.panels) + unit // self.width
        return np.asarray((panel * self.depth + row) * self.width + unit % self.width)

    def _blocks(self, stored: np.ndarray) -> list[tuple[slice, np.ndarray]]:
        """Runs of panels: their units, and a view as stack × panel × unit × channel × tap."""
        width = self.width
        cells = stored[: self.size].reshape(self.stack, -1, self.taps, self.channels, width)
        cells = cells.transpose(0, 1, 4, 3, 2)
        whole, rest = divmod(self.units, width)
        at_once = ceil_div(BLOCK_VALUES, self.stack * self.depth * width)
        blocks = []
        for first in range(0, whole, at_once):
            end = min(first + at_once, whole)
            blocks.append((slice(first * width, end * width), cells[:, first:end]))
        if rest:
            blocks.append((slice(whole * width, self.units), cells[:, whole:, :rest]))
        return blocks

    def pack(self, value: np.ndarray, stored: np.ndarray) -> None:
        matrices = value.reshape(self)

        def copy(part: tuple[slice, np.ndarray]) -> None:
            units, block = part
            block[...] = matrices[:, units].reshape(block.shape)

        map_blocks(copy, self._blocks(stored))

    def unpack(self, stored: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        value = np.empty(self, np.float32)

        def copy(part: tuple[slice, np.ndarray]) -> None:
            units, block = part
            # Splitting an axis in two always gives a view.
            value[:, units].reshape(block.shape)[...] = block

        map_blocks(copy, self._blocks(stored))
        return value.reshape(shape)


class ImageLayout(NamedTuple):
    """A data layer's statistic, repeated as needed to cover a whole sample."""

    shape: Shape

    @property
    def size(self) -> int:
        return self.shape.size

    def pack(self, value: np.ndarray, stored: np.ndarray) -> None:
        stored[: self.size].reshape(self.shape)[...] = value.transpose(1, 2, 0)

    def unpack(self, stored: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        image = stored[: self.size].reshape(self.shape)
        return image[: shape[1], : shape[2]].transpose(2, 0, 1).copy()


class RowLayout(NamedTuple):
    """A table whose rows are each padded with zeros to whole vectors."""

    rows: int
    length: int

    @property
    def pitch(self) -> int:
        return round_up(self.length, LANES)

    @property
    def size(self) -> int:
        return self.rows * self.pitch

    def _cells(self, stored: np.ndarray) -> np.ndarray:
        return stored[: self.size].reshape(self.rows, self.pitch)[:, : self.length]

    def pack(self, value: np.ndarray, stored: np.ndarray) -> None:
        self._cells(stored)[...] = value.reshape(self)

    def unpack(self, stored: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return self._cells(stored).copy().reshape(shape)


class Layout(Protocol):
    """How a tensor lies in `size` cells of float32."""

    @property
    def size(self) -> int: ...

    def pack(self, value: np.ndarray, stored: np.ndarray) -> None: ...

    def unpack(self, stored: np.ndarray, shape: tuple[int, ...]) -> np.ndarray: ...


def _layout(graph: Graph, name: str, tensor: TensorSpec) -> Layout:
    match tensor.role:
        case "weight":
            assert tensor.matrix_shape
            return PackedLayout(*tensor.matrix_shape)
        case "scale" | "bias" | "statistic":
            return PackedLayout(1, tensor.size)
        case "table" | "embedding":
            return RowLayout(tensor.shape[0], tensor.size // tensor.shape[0])
        case "input_statistic":
            return ImageLayout(graph.data_layers[name].source)
    assert_never(tensor.role)


class Parameter(Buffer):
    """A tensor's buffer. For barriers, its rows are a matrix's and its columns are the panels."""

    def __init__(self, name: str, tensor: TensorSpec, layout: Layout, arena: Arena) -> None:
        super().__init__(layout.size)
        self.name = name
        self.tensor = tensor
        self.layout = layout
        self.users = 0
        # Transposing reads whole squares, past the last row.
        self.ref = arena.add(self.size + LANES * LANES * TILE_VECTORS)
        self.slots: dict[str, Parameter] = {}

    @property
    def matrix(self) -> PackedLayout:
        assert isinstance(self.layout, PackedLayout)
        return self.layout

    @property
    def table(self) -> RowLayout:
        assert isinstance(self.layout, RowLayout)
        return self.layout


class Parameters(dict[str, Parameter]):
    def __init__(
        self,
        graph: Graph,
        optimizer: Optimizer | None,
        arena: Arena,
        own_layout: Callable[[str, TensorSpec], Layout | None],
        int8: bool,
    ) -> None:
        """`own_layout` gives the layout that a layer wants for a tensor, if it has its own."""
        self.arena = arena
        self.int8 = int8  # Whether weights that stand still may be multiplied in 8 bits.
        for name, tensor_names in graph.tensor_names.items():
            # A layer that borrows a tensor declares it too, and may see another matrix in it.
            declared = graph.layers[name].tensors(graph.input_shapes(name))
            for part, full in tensor_names.items():
                tensor = graph.tensors[full]
                layout = own_layout(name, declared[part]) or _layout(graph, name, declared[part])
                if full not in self:
                    self[full] = Parameter(full, tensor, layout, arena)
                    for slot in optimizer.slots(tensor) if optimizer else ():
                        self[full].slots[slot] = Parameter(f"{full}.{slot}", tensor, layout, arena)
                if self[full].layout != layout:
                    raise InputError(
                        f"layer {name}: layers that share {full} need the same groups, "
                        "and dense ones inputs of the same shape"
                    )
                self[full].users += 1

    def cells(self, buffer: Buffer) -> np.ndarray:
        assert buffer.ref
        return self.arena[buffer.ref]

    def value(self, parameter: Parameter) -> np.ndarray:
        """A copy of the parameter in PyTorch's layout."""
        return parameter.layout.unpack(self.cells(parameter), parameter.tensor.shape)

    def _slots(self) -> list[Parameter]:
        return [slot for parameter in self.values() for slot in parameter.slots.values()]

    def read(self, updates: int, slots: bool) -> State:
        tensors = self._unpacked(self.values())
        return State(tensors, self._unpacked(self._slots() if slots else ()), updates)

    def _unpacked(self, parameters: Iterable[Parameter]) -> dict[str, np.ndarray]:
        return {each.name: self.value(each) for each in parameters}

    def _write_rows(self, parameter: Parameter, parts: Iterable[np.ndarray]) -> None:
        """Store a table that comes a few rows at a time. Its layout has one row after another."""
        table = cast(RowLayout, parameter.layout)
        cells = self.cells(parameter)
        for rows in parts:
            layout = table._replace(rows=len(rows))
            layout.pack(rows, cells)
            cells = cells[layout.size :]

    def write(self, state: State) -> None:
        for parameter in self.values():
            if parameter.tensor.role == "embedding":
                self._write_rows(parameter, pieces(state.tensors, parameter.name))
            else:
                parameter.layout.pack(state.tensors[parameter.name], self.cells(parameter))
        for slot in self._slots():
            if slot.name in state.slots:
                slot.layout.pack(state.slots[slot.name], self.cells(slot))
            else:
                self.cells(slot)[:] = 0
