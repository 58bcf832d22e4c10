"""Says what a model of series has read."""

from typing import Any

import numpy as np

from mptrain.data.tables.raw import listed
from mptrain.tasks.forecast.reading.history import History
from mptrain.tasks.forecast.reading.layout import Layout
from mptrain.tasks.forecast.reading.rows import among, counted, time_of


def period(history: History, layout: Layout) -> str:
    """From the earliest value to the latest."""
    starts, ends = history.bounds
    first = time_of(history, layout.clock, int(starts.argmin()), starts.min())
    last = time_of(history, layout.clock, int(ends.argmax()), ends.max() - 1)
    return f"{first} to {last}" + (" (partly estimated)" if layout.ends_in_estimate else "")


def step(layout: Layout) -> str:
    clock = layout.clock
    return f"{clock.step}, with {clock.closures}" if clock.closures else clock.step


def seasons(layout: Layout) -> str:
    return " and ".join(f"{steps:,}" for steps in layout.seasons if steps > 1) or "none"


def summary(history: History, layout: Layout) -> list[str]:
    values = counted(np.count_nonzero(~np.isnan(history.values)), "value")
    return [
        f"{len(history):,} series with {values}, from {period(history, layout)}",
        f"a step of {listed(layout.time)} is {step(layout)}; season: {seasons(layout)}; "
        f"horizon: {layout.horizon:,}",
    ]


def early_ends(history: History, layout: Layout) -> str | None:
    """A line on the series that end before others do, if there are any."""
    ends = history.bounds[1]
    if not (count := np.count_nonzero(ends < ends.max())):
        return None
    index = int(ends.argmin())
    last = time_of(history, layout.clock, index, ends[index] - 1)
    return (
        f"{among(count, history.name(index))} ends early, at {last}: "
        "each is forecast from its own end"
    )


def facts(history: History, layout: Layout) -> dict[str, Any]:
    """What `info` says of the data."""
    return {
        "target": layout.target.name,
        "time": ",".join(layout.time),
        "series_columns": list(layout.series) or None,
        "series": len(history),
        "history": period(history, layout),
        "step": step(layout),
        "seasons": list(layout.seasons),
        "horizon": layout.horizon,
        "gaps": "zero" if layout.gaps_are_zeros else "unknown",
        "fixed_columns": [column.name for column in layout.fixed] or None,
        "known_columns": [column.name for column in layout.known] or None,
    }


def reading(history: History, layout: Layout) -> list[tuple[str, str]]:
    """The rows of the report's table on the data."""
    plans = [own.name for own in layout.known if not own.is_required]
    rows = {
        "Forecasts": f"{layout.target.name}, {counted(layout.horizon, 'step')} ahead",
        "Series": f"{len(history):,}" + f", by {listed(layout.series, str)}" * bool(layout.series),
        "History": f"{period(history, layout)}, by {listed(layout.time, str)}",
        "Step": step(layout),
        "Steps in a season": seasons(layout),
        "A step without a value": "counts as 0" if layout.gaps_are_zeros else "is unknown",
        "Fixed for each series": listed((column.name for column in layout.fixed), str),
        "Known ahead": listed((own.name for own in layout.known if own.is_required), str),
        "Plans, guessed unless given": listed(plans, str),
        "Left out, as not known ahead": listed(layout.unknown, str),
    }
    return [(name, text) for name, text in rows.items() if text]
