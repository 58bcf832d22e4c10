"""Which members each --effort fits, and how. All follows from the table's size."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from mptrain.data.tables.features.spec import RichFeatures
from mptrain.runtime.integers import round_up
from mptrain.tasks.table.defaults import Effort
from mptrain.tasks.table.members import bins, design, kernel
from mptrain.tasks.table.members.binned import row_bytes
from mptrain.tasks.table.members.linear import Ridge, fit_linear
from mptrain.tasks.table.members.rows import Member, Rows, Wiring, Workers
from mptrain.tasks.table.members.trees import STRETCH, Growth, fit_trees

# Each class or target has its own trees, and its own weights in the blend's layer.
MAX_TREE_UNITS = 32
MAX_UNITS = 256
# Members learn from evenly spaced rows, up to these limits on their number and their memory.
MAX_TREE_ROWS = 2**19
MAX_TREE_BYTES = 2**27
MAX_DESIGN_VALUES = 2**23
MAX_LINEAR_SCORES = 2**21
ROWS_A_COLUMN = 32
# Under a low penalty, large weights on columns that rise together cancel out, but not in later
# rows. So in a dated table one linear model stops early, and the backtest chooses between the two.
DATED_PENALTIES = 5
# With more columns than fit here, each gets fewer bins.
MAX_CELLS = 2**15
# The run's length allows a round of boosting for every so many samples.
SAMPLES_A_ROUND = 32
MAX_RATE = 0.3
# Past about so many rows, each tree sees an ever smaller share of them.
SAMPLED_ROWS = 2**14
# From so many on, most columns may be noise or all may matter, and each case gets its own trees.
MANY_COLUMNS = 24
# With more rows, trees need more rounds, and gain less from more folds.
MANY_ROWS = 4000


class Recipe(NamedTuple):
    """One member that is to be fitted."""

    family: str
    most_rows: int
    fit: Callable[[Rows, Wiring, Workers, int], Member]


class Size(NamedTuple):
    """What the plan depends on."""

    features: RichFeatures
    rows: int
    units: int
    folds: int  # The networks'.
    samples: float  # As many as --epochs or --blocks allow.
    is_dated: bool

    @property
    def columns(self) -> int:
        """About how many the trees read."""
        return len(bins.sources(self.features)) + 2 * len(self.features.layout.ids)


def _trees(size: Size, rounds: int, pace: float, depth: int = 6, **varied: Any) -> Recipe:
    """Trees for up to so many rounds, whose rate is `pace` times the usual one."""
    folds = varied.pop("folds", size.folds)
    most_rows = min(MAX_TREE_ROWS, MAX_TREE_BYTES // row_bytes(size.features, size.units, folds))
    most_bins = min(bins.MAX_BINS, max(16, min(2 * size.rows**0.5, MAX_CELLS / size.columns)))
    allowed = min(rounds, size.samples / SAMPLES_A_ROUND)
    # Fewer rounds than are wanted take longer steps.
    rate = pace * min(0.12, 0.05 * max(0.5, size.rows / 1000) ** 0.25)
    needed = min(rounds, 10 / rate)
    rate = min(MAX_RATE, rate * max(1, needed / allowed))
    rounds = round_up(math.ceil(allowed), STRETCH)
    row_share = min(0.8, max(0.3, (size.rows / SAMPLED_ROWS) ** -0.5))
    growth = Growth(folds, rounds, rate, depth, int(most_bins), row_share=row_share)
    growth = growth._replace(**varied)
    return Recipe("trees", most_rows, lambda rows, *rest: fit_trees(rows, growth, *rest))


def _linear(size: Size, rows: int, columns: int, curves: float) -> Recipe:
    width = design.most_columns(size.features)
    wanted = max(rows, ROWS_A_COLUMN * min(width, columns))
    most_rows = min(wanted, MAX_DESIGN_VALUES // width, MAX_LINEAR_SCORES // size.units)
    iterations = math.ceil(min(20, 4 + 4 * size.samples / size.rows))
    ridge = Ridge(size.folds, columns, iterations, curves)
    if size.is_dated and curves:
        ridge = ridge._replace(penalties=DATED_PENALTIES)
    return Recipe("linear", most_rows, lambda rows, *rest: fit_linear(rows, ridge, *rest))


def _kernel(size: Size) -> Recipe:
    return Recipe(
        "kernel", size.rows, lambda rows, *rest: kernel.fit_kernel(rows, size.folds, *rest)
    )


def _linear_recipes(effort: Effort, size: Size) -> list[Recipe]:
    """One that is straight in each number, and one that may bend."""
    if effort == "fast":
        return [_linear(size, 2**12, 256, own) for own in ((0.0, 0.3) if size.is_dated else (0.3,))]
    rows = 2**16 if effort == "best" else 2**13
    curves = (0.0, 1.0) if size.features.layout.linear else (1.0,)
    return [_linear(size, rows, 1024, own) for own in curves]


def _tree_recipes(effort: Effort, size: Size) -> list[Recipe]:
    if effort == "fast":
        # Symmetric trees need more rounds than this to fit many rows.
        symmetric = None if size.rows < MANY_ROWS else False
        focus = 0.25 if size.columns < MANY_COLUMNS else 0.5
        return [_trees(size, 160, 2.0, symmetric=symmetric, focus=focus)]
    rounds = int(768 / size.units**0.5)
    if effort == "default" and size.columns < MANY_COLUMNS:
        return [_trees(size, rounds, 1.0, focus=0.3)]
    if effort == "default":
        return [_trees(size, rounds // 2, 1.4, focus=focus) for focus in (0.0, 1.0)]
    # Remainders by other counts deal the rows into other folds. With more, each learns more rows.
    folds = (16, 13, 11, 15) if size.rows < MANY_ROWS else (8, 9, 11, 7)
    return [
        _trees(size, rounds, 0.8, folds=folds[0], symmetric=False),
        _trees(size, rounds * 3 // 2, 0.8, folds=folds[1], symmetric=True, focus=0.0),
        _trees(size, rounds * 2, 1.0, 3, folds=folds[2], focus=1.0),
        _trees(size, rounds // 2, 0.8, 8, folds=folds[3], column_share=0.3, jitter=0.9, focus=0.0),
    ]


def recipes(effort: Effort, families: list[str], size: Size) -> list[Recipe]:
    """The members of those families that suit the table, with the most needed first."""
    planned = []
    if not size.samples or size.units > MAX_UNITS:
        return []
    if "linear" in families and design.most_columns(size.features):
        planned += _linear_recipes(effort, size)
    if "kernel" in families and size.features.layout.vectors and size.rows <= kernel.MAX_ROWS:
        planned.append(_kernel(size))
    if "trees" in families and size.columns and size.units <= MAX_TREE_UNITS:
        planned += _tree_recipes(effort, size)
    return planned
