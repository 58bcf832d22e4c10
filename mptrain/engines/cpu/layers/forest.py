"""Decision trees: walked down for a few samples, and asked node by node for many."""

from typing import Any, cast

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset
from mptrain.engines.cpu.derived import DerivedForm
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.parameters import Parameters
from mptrain.engines.cpu.stages import Shard
from mptrain.kernels.tree_contract import BIN_OFFSET, COLUMN_EDGES, FOREST_BLOCK, SIDE_BY_SIDE
from mptrain.net.graph import Graph
from mptrain.net.layers import forest
from mptrain.net.layers.ensemble import FOLD_LIMIT

# A leaf's number must fit in a byte.
MAX_BINNED_DEPTH = 8
# Asking all nodes takes as long for a whole block as walking does for about so many samples.
MIN_BINNED_SAMPLES = 8


class BinnedForest(DerivedForm):
    """A forest whose nodes compare bytes.

    A *column* has one feature's bins among up to COLUMN_EDGES of its thresholds, its `edges`.
    `columns` holds their number, and then each one's feature and the first step of its search.
    A node has its column's place in `places`, and its threshold's in `ranks`. The rank of node 0
    marks a symmetric tree, which has one question for each level.
    """

    def __init__(self, graph: Graph, name: str, stored: Parameters) -> None:
        self._stored = stored
        self._own = {part: stored[full] for part, full in graph.tensor_names[name].items()}
        self._depth = cast(forest.Forest, graph.layers[name]).depth
        self._channels = graph.input_shapes(name)[0].channels
        self.learns = any(own.tensor.lr_scale for own in self._own.values())
        nodes = self._own["leaves"].tensor.size
        self.most_columns = min(self._channels, nodes) + nodes // COLUMN_EDGES
        sizes = {
            "columns": (1 + 2 * self.most_columns, np.int32),
            "edges": (self.most_columns * (COLUMN_EDGES + 1), np.float32),
            "places": (nodes, np.int32),
            "ranks": (nodes, np.uint8),
            "leaves": (nodes, np.float32),
        }
        self.tables = {part: Buffer(size, dtype=kind) for part, (size, kind) in sizes.items()}
        for table in self.tables.values():
            table.ref = stored.arena.add(table.size, table.dtype)

    def refresh(self) -> None:
        if not self.stale:
            return
        features, thresholds, leaves = (
            self._stored.value(self._own[part]).reshape(-1, 2**self._depth)
            for part in ("features", "thresholds", "leaves")
        )
        features = np.trunc(features)
        last = self._channels - 1
        features = np.where((features >= 0) & (features < last), features, last).astype(np.int64)
        is_symmetric = _level_questions(features, thresholds, leaves, self._depth)
        is_asked = np.arange(2**self._depth) <= np.where(is_symmetric, self._depth, np.inf)[:, None]
        is_asked[:, 0] = False
        columns, ranks = self._fill_columns(features[is_asked], thresholds[is_asked])
        tables = {part: self._stored.cells(own) for part, own in self.tables.items()}
        tables["places"][is_asked.ravel()] = columns * FOREST_BLOCK
        tables["ranks"][is_asked.ravel()] = ranks ^ BIN_OFFSET
        tables["ranks"][:: 2**self._depth] = is_symmetric
        tables["leaves"][:] = leaves.ravel()
        self.stale = False

    def _fill_columns(
        self, features: np.ndarray, thresholds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each of those nodes' column, and its threshold's rank there."""
        values, codes = np.unique(thresholds, return_inverse=True)
        questions, of_node = np.unique(features * len(values) + codes, return_inverse=True)
        asked, codes = np.divmod(questions, len(values))
        ranks = (np.arange(len(asked)) - np.searchsorted(asked, asked)) % COLUMN_EDGES
        columns = np.cumsum(ranks == 0) - 1
        edges = self._stored.cells(self.tables["edges"]).reshape(-1, COLUMN_EDGES + 1)
        edges[: columns[-1] + 1] = np.inf
        edges[columns, ranks] = values[codes]
        steps = 2 ** np.log2(np.bincount(columns)).astype(np.int64)
        listed = np.append(len(steps), np.stack([asked[ranks == 0], steps], 1))
        self._stored.cells(self.tables["columns"])[: len(listed)] = listed
        return columns[of_node], ranks[of_node]


def _level_questions(
    features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray, depth: int
) -> np.ndarray:
    """Return which trees ask one question on each level, and put those in their nodes from 1 on.

    A node that does not split may stand among them: its leaves then ignore the answer.
    """
    trees = np.arange(len(leaves))
    splits = thresholds < np.float32(forest.NO_SPLIT)
    is_symmetric = np.ones(len(leaves), bool)
    asking = []
    for level in range(depth):
        nodes = slice(2**level, 2 ** (level + 1))
        asking.append(nodes.start + splits[:, nodes].argmax(1))
        for part in (features, thresholds):
            is_alike = part[:, nodes] == part[trees, asking[-1]][:, None]
            is_symmetric &= (is_alike | ~splits[:, nodes]).all(1)
    own = trees[is_symmetric, None]
    reached = np.ones((len(own), 2**depth), np.int64)
    for level in range(depth):
        answers = np.arange(2**depth) >> (depth - 1 - level) & 1
        reached = 2 * reached + answers * splits[own, reached]
    leaves[is_symmetric] = leaves[own, reached - 2**depth]
    for part in (features, thresholds):
        part[is_symmetric, 1 : depth + 1] = part[own, np.stack(asking, 1)[is_symmetric]]
    return is_symmetric


class Forest(Lowering[forest.Forest]):
    @staticmethod
    def derive(graph: Graph, name: str, stored: Parameters) -> BinnedForest | None:
        is_shallow = cast(forest.Forest, graph.layers[name]).depth <= MAX_BINNED_DEPTH
        return BinnedForest(graph, name, stored) if is_shallow else None

    def prepare(self) -> None:
        if self.context.batch < MIN_BINNED_SAMPLES:
            self.context.derived.pop(self.name, None)  # So a single row does not wait for it.
        self.binned = cast(BinnedForest | None, self.context.derived.get(self.name))
        if self.binned:
            rows = SIDE_BY_SIDE + 2**self.layer.depth + self.binned.most_columns
            self.scratch = Buffer(rows * FOREST_BLOCK, dtype=np.uint8, private=True)
            self.sums = Buffer(FOREST_BLOCK, private=True)

    def forward(self) -> None:
        self.each_sample(self._run, self.y.size)

    def backward(self) -> None:
        for index in range(len(self.inputs)):
            if grad_input := self.grad_input(index):
                self.map("zero", grad_input.activation)

    def _run(self, shard: Shard) -> None:
        folds = self.inputs[1] if len(self.inputs) > 1 else None
        arguments: dict[str, Any] = {
            "x": shard.read(self.x),
            "x_at": shard.each(self.x, self.x.pixels()),
            "y": shard.write(self.y),
            "y_at": shard.each(self.y, self.y.pixels()),
            "folds": shard.read(folds) if folds else None,
            "folds_at": shard.each(folds, folds.pixels()) if folds else None,
            "fold_limit": FOLD_LIMIT,
            "samples": shard.count,
        }
        for key in ("members", "units", "trees", "depth"):
            arguments[key] = getattr(self.layer, key)
        if self.binned and shard.count >= MIN_BINNED_SAMPLES:
            shard.call(
                "binned_forest:forward",
                **arguments,
                **{part: shard.read(table) for part, table in self.binned.tables.items()},
                sums=BufferOffset(self.sums),
                scratch=BufferOffset(self.scratch),
            )
            return
        shard.call(
            "forest:forward",
            **arguments,
            **{part: shard.read(tensor) for part, tensor in self.own.items()},
            pitch=self.own["leaves"].table.pitch,
            channels=self.x.shape.channels,
        )


IMPLEMENTATIONS = {"forest": Forest}
