"""The plot of `mptrain drift`: each column's distance from training, beside its importance."""

from matplotlib.figure import Figure

from mptrain.plots.diagnostics import GUIDE, MAX_BARS
from mptrain.plots.figures import short
from mptrain.tasks.table.drift import Comparison

MOVED = "tab:red"
STEADY = "0.65"


def draw(found: Comparison, limit: float) -> Figure:
    shown = found.columns[:MAX_BARS]
    places = range(len(shown))
    colours = [MOVED if own.has_moved else STEADY for own in shown]
    shares = [own.importance or 0 for own in shown]
    figure = Figure((10, 1.5 + 0.28 * len(shown)))
    widths = [3, 1] if any(shares) else [3]
    [[left, *right]] = figure.subplots(
        1, len(widths), sharey=True, squeeze=False, width_ratios=widths
    )

    bars = left.barh(places, [own.distance for own in shown], color=colours)
    notes = [
        f"{short(own.change.words, 28)}: from {own.change.then:.0%} to {own.change.now:.0%}"
        if own.has_moved
        else ""
        for own in shown
    ]
    left.bar_label(bars, notes, padding=4, fontsize=9)
    left.axvline(limit, **GUIDE)
    left.set_yticks(places, [short(own.column, 30) for own in shown])
    left.set_xlim(0, 2 * max(limit, shown[0].distance))  # The notes stand beside the bars.
    left.set(xlabel=f"distance from training (dashed: the limit, {limit:g})")
    left.set_ylim(len(shown) - 0.4, -0.6)
    for axes in right:
        axes.barh(places, [100 * share for share in shares], color=colours)
        axes.set(xlabel="importance, %")

    total = len(found.columns)
    part = f": the first {len(shown)} of {total:,} columns" if len(shown) < total else ""
    figure.suptitle(f"Drift in {found.rows:,} rows{part}")
    return figure
