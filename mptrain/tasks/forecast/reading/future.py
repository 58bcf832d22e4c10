"""Makes a panel of a history, with the whole future of the columns that are known ahead."""

import itertools
import logging
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from mptrain.data.tables.raw import listed
from mptrain.errors import InputError
from mptrain.tasks.forecast.cuts import Cuts
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.panel import Panel, offsets_of
from mptrain.tasks.forecast.plans import best_guess, future_rows, guessed
from mptrain.tasks.forecast.reading.closures import future_steps, holidays, open_steps
from mptrain.tasks.forecast.reading.history import History
from mptrain.tasks.forecast.reading.layout import KnownColumn, Layout
from mptrain.tasks.forecast.reading.rows import among, time_of

Values = NDArray[np.float32]

# A series counts as discontinued after zeros for a horizon, and for so many steps.
MIN_IDLE_STEPS = 6

log = logging.getLogger("mptrain")


def refuse(line: str) -> None:
    raise InputError(line)


def panel_of(
    history: History,
    layout: Layout,
    on_missing: Callable[[str], None] | None = refuse,
    needed: NDArray[np.bool_] | None = None,
) -> Panel:
    """The panel of series that all have a value. A future value that is missing is guessed.

    `on_missing` is told of one that should have been given; with None nothing is said. `needed` has
    S × horizon marks for the steps that matter, if not all do.
    """
    starts, ends = history.bounds
    offsets = offsets_of(ends - starts)
    values = np.full(offsets[-1], np.nan)
    has_value = ~np.isnan(history.values)
    places = (offsets[:-1] - starts)[history.series] + history.steps
    values[places[has_value]] = history.values[has_value]
    is_category = np.array([column.kind == "category" for column in layout.fixed], bool)
    spans = list(zip(layout.known, _spans(layout), strict=True))
    width = sum(own.width for own in layout.known)
    has_plans = np.ones(len(history), bool)
    panel = Panel(
        values=values,
        offsets=offsets,
        starts=starts,
        horizon=layout.horizon,
        seasons=layout.seasons,
        grid=layout.clock.grid,
        categories=np.nan_to_num(history.fixed[:, is_category], nan=-1).astype(np.int32),
        category_sizes=tuple(len(own.categories) for own in layout.fixed if own.kind == "category"),
        fixed=history.fixed[:, ~is_category],
        known=np.empty((len(values) + len(history) * layout.horizon, width), np.float32),
        keys=history.keys,
        plans={n: own.guess for own, span in spans for n in span if not own.is_required},
        has_plans=has_plans,
    )
    cuts = Cuts.at_ends(panel)
    future = future_rows(panel, cuts)
    unplanned = {}
    for place, (own, span) in enumerate(spans):
        column = _column(history, panel, place, future)
        panel.known[:, span] = _encoded(own, column)
        is_missing = np.isnan(column[future])
        for index in span:
            guesses = guessed(panel, cuts, index, own.guess)
            panel.known[future[is_missing], index] = guesses[is_missing]
        is_due = _due(history, layout, is_missing) if needed is None else needed
        lacks = is_missing & is_due
        if not own.is_required:
            has_plans &= ~(lacks.any(1) | is_missing.all(1))
        if not (on_missing and lacks.any()):
            continue
        if own.is_required or (needed is None and 2 * lacks.sum() < is_due.sum()):
            remedy = f"give it in `predict --data`, in a row without {layout.target.name!r}"
            lack = _lack(history, layout, [own.name], lacks)
            on_missing(f"{lack}: {remedy if needed is None else 'fill it in'}")
        else:
            unplanned[own.name] = lacks
    if unplanned and needed is None:
        lack = _lack(history, layout, list(unplanned), next(iter(unplanned.values())))
        log.warning(f"{lack}: guessed that from the past (`predict --data` takes future rows)")
    return panel


def with_guesses(history: History, layout: Layout) -> Layout:
    """The layout with the way to guess each column's future that would have done best."""
    if not layout.known:
        return layout
    panel = panel_of(history, layout, None)
    pairs = zip(layout.known, _spans(layout), strict=True)
    known = tuple(replace(own, guess=best_guess(panel, span)) for own, span in pairs)
    return replace(layout, known=known)


def _spans(layout: Layout) -> list[range]:
    """The columns of a panel's `known` that each of the table's gets."""
    stops = itertools.accumulate((own.width for own in layout.known), initial=0)
    return list(itertools.starmap(range, itertools.pairwise(stops)))


def _column(history: History, panel: Panel, place: int, future: Integers) -> Values:
    """A column's values in the rows of `panel.known`, with the gaps of the past filled in.

    Left as they are, those would show the steps without sales, in which no price was noted.
    """
    offsets = panel.known_offsets
    firsts, stops = offsets[:-1][history.series], offsets[1:][history.series]
    places = firsts + history.steps - panel.starts[history.series]
    is_inside = (places >= firsts) & (places < stops)
    column = np.full(offsets[-1], np.nan, np.float32)
    column[places[is_inside]] = history.known[is_inside, place]
    ahead = column[future]
    # A gap takes the value before it, or else the one after.
    for direction, edges in ((1, offsets[:-1]), (-1, len(column) - offsets[1:])):
        turned = column[::direction]
        is_source = ~np.isnan(turned)
        is_source[edges] = True
        turned[:] = turned[np.maximum.accumulate(np.where(is_source, np.arange(len(column)), 0))]
    column[future] = ahead
    return column


def _encoded(known: KnownColumn, values: Values) -> Values:
    if known.column.kind != "category":
        return values[:, None]
    indicators = (values[:, None] == np.array(known.indicated)).astype(np.float32)
    return np.where(np.isnan(values[:, None]), values[:, None], indicators)


def _due(history: History, layout: Layout, is_missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Marks the S × horizon future steps that should have a value.

    Nobody plans for a series that has ended or that stays at 0, nor for steps that others have
    behind them.
    """
    ends = history.bounds[1]
    steps = future_steps(history, layout)
    is_open = open_steps(history, layout) & ~holidays(history, layout)
    has_begun = np.logical_or.accumulate(~is_missing, 1)
    is_going_on = ends == ends.max()
    if has_begun.any():
        is_going_on &= _has_sold_lately(history, layout)
    is_going_on |= has_begun[:, -1]
    return np.asarray(is_open & is_going_on[:, None] & (has_begun | (steps >= ends.max())))


def _has_sold_lately(history: History, layout: Layout) -> NDArray[np.bool_]:
    is_recent = history.steps >= history.bounds[1].max() - max(layout.horizon, MIN_IDLE_STEPS)
    sellers = history.series[is_recent & (abs(history.values) > 0)]
    return np.bincount(sellers, minlength=len(history)) > 0


def _lack(history: History, layout: Layout, names: list[str], lacks: NDArray[np.bool_]) -> str:
    index, step = divmod(int(lacks.argmax()), layout.horizon)
    name = among(int(lacks.any(1).sum()), history.name(index))
    time = time_of(history, layout.clock, index, history.bounds[1][index] + step)
    return f"{name} has no {listed(names)} for {time}"
