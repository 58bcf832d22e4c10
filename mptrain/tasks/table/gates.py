"""Starts each member's gates from a screen of the columns, on the rows that it may learn from."""

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.tables.features.relevance import Relevance, binned, relevance, tested_share
from mptrain.data.tables.features.spec import RichFeatures
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Key
from mptrain.net.layers.gate import screened_gates
from mptrain.training.head import Tensors
from mptrain.training.warm_start.keys import followed_keys

MAX_ROWS = 2**15
MIN_ROWS = 2**10
MAX_CELLS = 2**22
# A column that is less likely than this to matter is shut out, if another surely matters.
MIN_CHANCE = 0.25
SURE_CHANCE = 0.99
# A stronger column's gate is wider: by this power of its effect, which counts as at least so large.
EFFECT_POWER = 0.2
LEAST_EFFECT = 5.0
# The ranges over which varied members spread: a power of the openings, and a factor on them.
VARIED_POWERS = (0.3, 1.7)
VARIED_FACTORS = (0.5, 1.4)
GOLDEN_RATIO = (1 + 5**0.5) / 2  # Its multiples' fractions spread evenly.
# A gate with this weight changes no prediction, but can learn.
AJAR = 1e-4


def screened_tensors(
    graph: Graph, features: RichFeatures, data: Dataset, inherited: Tensors | None
) -> Tensors:
    """The weights of the screened gates that read the table's features.

    A warm start keeps the gates that it has `inherited`, and only unlocks those that it needs.
    """
    keys = followed_keys(graph, [(int(owner),) for owner in features.owners])
    gates = {name: gate for name, gate in screened_gates(graph.layers).items() if name in keys}
    widths = {graph.shapes[name].width for name in gates}
    openings = {members: _openings(features, data, members) for members in widths}
    tensors = {}
    for number, (name, gate) in enumerate(gates.items(), 1):
        key = graph.tensor_names[name]["weight"]
        own = openings[graph.shapes[name].width][:, [_owner(each) for each in keys[name]]]
        if gate.init == "varied":
            own = _varied(own, number)
        if not inherited:
            tensors[key] = (graph.tensors[key].start * np.sqrt(own)).astype(np.float32)
        elif key in inherited:
            is_needed = (inherited[key] == 0) & (own > 0)
            tensors[key] = np.where(is_needed, np.float32(AJAR), inherited[key])
    return tensors


def _varied(openings: np.ndarray, number: int) -> np.ndarray:
    """Members × channels, changed so that each member is regularised in a way of its own.

    Members differ in how much they favour strong columns, and in how widely they open this gate,
    which is the graph's `number`th.
    """
    members = np.arange(1, len(openings) + 1)[:, None]
    powers = np.linspace(*VARIED_POWERS, len(openings))[:, None]
    low, high = VARIED_FACTORS
    factors = low * (high / low) ** (members * number * GOLDEN_RATIO % 1)
    return np.asarray(factors * openings**powers)


def _owner(key: Key) -> int:
    """The column's place, which layers have wrapped in keys of their own."""
    first = key[0]
    return _owner(first) if isinstance(first, tuple) else int(str(first))


def _openings(features: RichFeatures, data: Dataset, members: int) -> np.ndarray:
    """Members × columns: the factor on each column's features. Dates and texts get 1."""
    count = min(MAX_ROWS, max(MIN_ROWS, MAX_CELLS // len(features.columns)))
    arrays = data.take(data.representatives(count))
    rows = arrays["x"][:, 0, 0]
    targets = arrays["y"] if arrays["y"].ndim == 1 else arrays["y"][:, 0, 0]
    seen = len(rows) / len(data) * tested_share(targets)
    openings = np.ones((members, len(features.columns)))
    bins = binned(features, rows)
    if len(bins.columns) < 2:
        return openings
    if not features.bagged:
        openings[:, bins.columns] = _opening(relevance(bins, targets), seen)
        return openings
    held_out_by = rows[:, -1].astype(np.int64) % members
    for member in range(members):
        if (learnt := held_out_by != member).any():
            found = relevance(bins._replace(codes=bins.codes[learnt]), targets[learnt])
            openings[member, bins.columns] = _opening(found, seen)
    return openings


def _opening(found: Relevance, seen: float) -> np.ndarray:
    """Each tested column's factor. What the screen has not `seen` of the table may show more."""
    chances = found.chances + (1 - found.chances) * (1 - seen) ** 2
    if chances.max() < SURE_CHANCE:
        return np.ones(len(chances))
    is_open = chances >= MIN_CHANCE
    opening = np.sqrt(chances) * (found.effects + LEAST_EFFECT) ** EFFECT_POWER * is_open
    return np.asarray(opening / np.sqrt(np.square(opening[is_open]).mean()))
