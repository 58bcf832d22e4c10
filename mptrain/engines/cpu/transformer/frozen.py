"""A block's matrices as its fused kernel reads them, and the choice of that kernel."""

import functools
import logging

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset
from mptrain.engines.cpu.derived import DerivedForm
from mptrain.engines.cpu.parameters import Parameter, Parameters
from mptrain.engines.cpu.stages import Shard
from mptrain.engines.cpu.transformer.layouts import BytePanels
from mptrain.kernels.transformer.contract import (
    BYTE_HEIGHT,
    DEPTH,
    GROUP,
    PAIRED,
    PANEL,
    TABLE_HEADER,
    TOKEN_LENGTH,
)
from mptrain.net.graph import Graph
from mptrain.runtime.cache import load_kernel
from mptrain.runtime.integers import ceil_div, round_up

MATRICES = ("qkv", "out", "fc1", "fc2")
# What rows are scaled to if the weights are all zero.
MIN_WEIGHT = 1e-15

log = logging.getLogger("mptrain")


def fill_table(weights: np.ndarray, units: int, depth: int, table: np.ndarray) -> None:
    """Work out the table of a float32 matrix. See `kernels/transformer/floats.py`."""
    columns = round_up(units, PANEL)
    panels = weights[: columns * depth].reshape(-1, depth, PANEL)
    squares = np.einsum("pkc,pkc->p", panels, panels).sum(dtype=np.float64)
    table[0] = np.sqrt(squares / (units * depth)) + MIN_WEIGHT
    rows = table[TABLE_HEADER:].reshape(-1, columns)
    for row, start in zip(rows, range(0, depth, DEPTH), strict=True):
        stop = min(start + DEPTH, depth - depth % 4)
        pairs = panels[:, start:stop:4], panels[:, start + 1 : stop : 4]
        row[:] = -np.einsum("pkc,pkc->pc", *pairs).ravel()


def table_size(units: int, depth: int) -> int:
    return TABLE_HEADER + ceil_div(depth, DEPTH) * round_up(units, PANEL)


@functools.cache
def byte_instructions_work() -> bool:
    """Whether this CPU's instructions for 8 bits give the sums that plain arithmetic gives."""
    random = np.random.default_rng(0)
    layout = BytePanels(PANEL, GROUP)
    stored = np.zeros(layout.size, np.float32)
    layout.pack(random.standard_normal(layout), stored)
    scales = stored[layout.table_start :][:PANEL]
    weights = np.rint(layout.unpack(stored, layout) / scales[:, None])
    limit = int(TOKEN_LENGTH / (GROUP / 2) ** 0.5)
    rows = random.integers(-limit, limit, (BYTE_HEIGHT, DEPTH), endpoint=True)
    found = np.zeros((BYTE_HEIGHT, PANEL), np.float32)
    load_kernel("mptrain.kernels.transformer.int8:one_group")(
        a=(rows + 128).astype(np.uint8).view(np.float32),
        b=stored,
        unit_sums=stored[layout.table_start + PANEL :],
        out=found,
    )
    if works := np.array_equal(found, rows[:, :GROUP] @ weights.T):
        return works
    log.warning("this CPU's instructions for 8 bits failed their check, so --int8 will be slow")
    return False


class FrozenBlock(DerivedForm):
    """What is worked out from a block's matrices while they do not change.

    An engine that only infers in 8 bits stores nothing else than those. One that trains keeps its
    float32 weights, and adds a copy in 8 bits of a block that is frozen.
    """

    def __init__(self, graph: Graph, name: str, stored: Parameters) -> None:
        own = {part: stored[full] for part, full in graph.tensor_names[name].items()}
        self.learns = any(parameter.tensor.lr_scale for parameter in own.values())
        self._stored = stored
        self._floats: dict[str, Parameter] = {}
        self._tables: dict[str, Buffer] = {}
        self._bytes: dict[str, Parameter] = {}
        for matrix in MATRICES:
            weight = own[f"{matrix}_weight"]
            if isinstance(weight.layout, BytePanels):
                self._bytes[matrix] = weight
                continue
            self._floats[matrix] = weight
            self._tables[matrix] = table = Buffer(table_size(*weight.tensor.shape))
            table.ref = stored.arena.add(table.size)
            if stored.int8 and name not in graph.requires_grad:
                layout = BytePanels(*weight.tensor.shape)
                self._bytes[matrix] = Parameter(weight.name, weight.tensor, layout, stored.arena)

    def refresh(self) -> None:
        if not self.stale:
            return
        cells = self._stored.cells
        for matrix, weight in self._floats.items():
            if PAIRED:
                units, depth = weight.tensor.shape
                # Weights that have diverged are reported by whoever reads the results.
                with np.errstate(all="ignore"):
                    fill_table(cells(weight), units, depth, cells(self._tables[matrix]))
            if rounded := self._bytes.get(matrix):
                rounded.layout.pack(self._stored.value(weight), cells(rounded))
        self.stale = False

    def _in_bytes(self, training: bool) -> bool:
        return bool(self._bytes) and (training or not self._floats)

    def kernel(self, training: bool) -> str:
        if not self._in_bytes(training):
            return "transformer.block:in_floats"
        return f"transformer.block:{'in_bytes' if byte_instructions_work() else 'in_plain_bytes'}"

    def arguments(self, shard: Shard, training: bool) -> dict[str, BufferOffset]:
        """Each matrix and its table, for that kernel."""
        arguments: dict[str, BufferOffset] = {}
        for matrix in MATRICES:
            if self._in_bytes(training):
                weights = shard.read(self._bytes[matrix])
                table = weights + BytePanels(*self._bytes[matrix].tensor.shape).table_start
            else:
                weights = shard.read(self._floats[matrix])
                table = shard.read(self._tables[matrix])
            arguments |= {f"{matrix}_weight": weights, f"{matrix}_table": table}
        return arguments
