"""Charts of how a model behaves on data."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from mptrain.data.arrays.access import spread
from mptrain.data.tables.columns import Column
from mptrain.plots.figures import panels, short

MAX_BARS = 30
MAX_DOTS = 5000
MAX_TARGETS = 4
MAX_MARKED_POINTS = 12
GUIDE: dict = {"color": "0.5", "ls": "--", "lw": 1}


class Panel(NamedTuple):
    column: Column
    grid: np.ndarray
    means: np.ndarray  # Grid × outputs.
    values: np.ndarray  # Those that the rows have.


class Tradeoff(NamedTuple):
    """One class's precision and recall, from the strictest threshold to the laxest."""

    recalls: np.ndarray
    precisions: np.ndarray
    share: float  # Of the class, which is the precision of chance.
    mark: tuple[float, float] | None  # The verdicts' recall and precision, if any names the class.


def importance(columns: list[str], means: np.ndarray, spreads: np.ndarray, label: str) -> Figure:
    """A bar for each column's importance. The columns come with the most important first."""
    count = min(len(columns), MAX_BARS)
    figure, [axes] = panels(1, 1, 7, 1 + 0.26 * count)
    axes.barh(range(count), means[:count], xerr=spreads[:count], ecolor="0.2")
    axes.set_yticks(range(count), [short(name, 36) for name in columns[:count]])
    axes.set(xlabel=label, ylim=(count - 0.4, -0.6), axisbelow=True)
    axes.grid(axis="x")
    part = f": the first {count} of {len(columns):,} columns" if count < len(columns) else ""
    figure.suptitle(f"Permutation importance{part}")
    return figure


def dependence(each: Sequence[Panel], outputs: list[str], quantity: str) -> Figure:
    """A panel for each column, all on one vertical scale so that effects can be compared."""
    figure, all_axes = panels(len(each), 3, 4, 3.4)
    for place, (axes, panel) in enumerate(zip(all_axes, each, strict=True)):
        draw = _by_category if panel.column.categories else _by_number
        draw(axes, panel)
        axes.set(xlabel=short(panel.column.name, 40))
        axes.grid()
        if place:
            axes.sharey(all_axes[0])
        if place % 3 == 0:
            axes.set(ylabel=f"mean {quantity}")
    low = min(panel.means.min() for panel in each)
    high = max(panel.means.max() for panel in each)
    if high > low:
        all_axes[0].set_ylim(low - 0.1 * (high - low), high + 0.06 * (high - low))
    if len(outputs) > 1:
        lines = all_axes[0].lines[: len(outputs)]
        figure.legend(lines, list(map(short, outputs)), loc="outside right upper")
        figure.suptitle("Partial dependence")
    else:
        figure.suptitle(f"Partial dependence of the {quantity} of {short(outputs[0], 40)}")
    return figure


def _by_category(axes: Axes, panel: Panel) -> None:
    names = [short(panel.column.categories[int(place)], 18) for place in panel.grid]
    axes.plot(panel.means, "o")
    slanted: dict = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 24 else {}
    axes.set_xticks(range(len(names)), names, **slanted)
    axes.set_xlim(-0.5, len(names) - 0.5)


def _by_number(axes: Axes, panel: Panel) -> None:
    """Draw the panel of a numeric column. Ticks along the foot mark the rows' deciles."""
    grid = panel.grid
    deciles = np.nanquantile(panel.values, np.linspace(0.1, 0.9, 9), method="nearest")
    if panel.column.kind == "date":
        grid = (grid * 86_400).astype("datetime64[s]")
        deciles = (deciles * 86_400).astype("datetime64[s]")
        locator = AutoDateLocator(minticks=3, maxticks=6)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.plot(grid, panel.means, marker="." if len(grid) <= MAX_MARKED_POINTS else "")
    axes.vlines(deciles, 0, 0.035, "0.3", lw=1, transform=axes.get_xaxis_transform())


def residuals(names: list[str], predictions: np.ndarray, targets: np.ndarray) -> Figure:
    """A row of panels for each of the first targets."""
    count = min(len(names), MAX_TARGETS)
    figure, all_axes = panels(3 * count, 3, 4, 3.6)
    shown = spread(len(targets), MAX_DOTS)
    dots: dict = {"s": 9, "lw": 0, "alpha": 0.7 if len(shown) < 500 else 0.3, "rasterized": True}
    for place in range(count):
        fit, scatter, histogram = all_axes[3 * place : 3 * place + 3]
        name = short(names[place])
        predicted = predictions[:, place].astype(np.float64)
        errors = targets[:, place] - predicted
        fit.scatter(predicted[shown], targets[shown, place], **dots)
        fit.axline((predicted.mean(), predicted.mean()), slope=1, **GUIDE)
        fit.set(xlabel=f"predicted {name}", ylabel=f"true {name}")
        scatter.scatter(predicted[shown], errors[shown], **dots)
        scatter.axhline(0, **GUIDE)
        scatter.set(xlabel=f"predicted {name}", ylabel="true − predicted")
        histogram.hist(errors, int(np.clip(np.sqrt(len(errors)), 5, 60)))
        histogram.axvline(0, **GUIDE)
        histogram.set(xlabel="true − predicted", ylabel="samples")
        for axes in (fit, scatter, histogram):
            axes.locator_params(nbins=5)
    dotted = f"; the dots are {len(shown):,} of them" if len(shown) < len(targets) else ""
    figure.suptitle(f"Residuals of {len(targets):,} samples{dotted}")
    return figure


def roc(curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """A ROC curve for each class, from its false and its true positive rates."""
    figure, [axes] = panels(1, 1, 6, 5.2)
    lines = [axes.plot(*rates, clip_on=False)[0] for rates in curves.values()]
    labels = [f"{short(name)}: AUC {np.trapezoid(y, x):.3f}" for name, (x, y) in curves.items()]
    lines += axes.plot([0, 1], [0, 1], **GUIDE)
    axes.legend(lines, [*labels, "chance"], loc="lower right")
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1))
    axes.grid()
    figure.suptitle("ROC curves of each class against the rest" if labels[1:] else "ROC curve")
    return figure


def precision_recall(curves: Mapping[str, Tradeoff], rule: str) -> Figure:
    """A curve for each class. `rule` says how the marked verdicts were reached."""
    figure, [axes] = panels(1, 1, 6, 5.8)
    lines = []
    labels = []
    for name, curve in curves.items():
        recalls = np.append(0, curve.recalls)
        precisions = np.append(curve.precisions[0], curve.precisions)
        lines += axes.step(recalls, precisions, where="pre", clip_on=False)
        average = np.diff(recalls) @ curve.precisions
        labels.append(f"{short(name)}: average precision {average:.3f}")
    if marks := [curve.mark for curve in curves.values() if curve.mark]:
        lines += axes.plot(*zip(*marks, strict=True), "o", color="black", clip_on=False)
        figures = f": recall {marks[0][0]:.2f}, precision {marks[0][1]:.2f}"
        labels.append(rule + figures if len(curves) == 1 else rule)
    if len(curves) == 1:
        lines.append(axes.axhline(next(iter(curves.values())).share, **GUIDE))
        labels.append("chance")
    figure.legend(lines, labels, loc="outside lower center", ncols=1 if len(curves) == 1 else 2)
    axes.set(
        xlabel="recall: share found", ylabel="precision: share right", xlim=(0, 1), ylim=(0, 1)
    )
    axes.grid()
    figure.suptitle("Precision and recall")
    return figure


def calibration(
    said: np.ndarray, found: np.ndarray, sizes: np.ndarray, name: str, is_zoomed: bool = False
) -> Figure:
    """A reliability diagram, from each bin's mean probability, share of hits and size."""
    top = min(1, 1.1 * max(said.max(), found.max(), 1e-9)) if is_zoomed else 1
    figure = Figure((6, 6.4))
    curve, counts = figure.subplots(2, 1, sharex=True, height_ratios=(4, 1))
    curve.plot([0, 1], [0, 1], label="perfect", **GUIDE)
    # By chance alone, a calibrated model's share strays this far in one bin of twenty.
    chance = 1.96 * np.sqrt(said * (1 - said) / sizes)
    curve.vlines(said, said - chance, said + chance, "0.85", lw=6, label="95% range if perfect")
    curve.plot(said, found, "o-", label="model", clip_on=False)
    curve.set(ylabel="observed share", xlim=(0, top), ylim=(0, top))
    curve.legend(loc="upper left")
    curve.grid()
    counts.bar(said, sizes, 0.02 * top)
    counts.set(xlabel=f"probability of {short(name, 40)}", ylabel="samples")
    figure.suptitle("Calibration")
    return figure
