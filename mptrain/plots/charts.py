"""Charts of what runs and sweeps recorded."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from mptrain.errors import InputError
from mptrain.plots.figures import panels, short
from mptrain.plots.records import Records

MAX_NAMED = 10  # As many as there are colours; other runs are grey.
MAX_TICKS = 12
# Values that differ by this factor get a logarithmic axis.
LOG_RANGE = 20
# A progressive loss is drawn from so many examples on, and its recent mean spans so many points.
MIN_PROGRESS = 30
RECENT_POINTS = 3
LEGEND_WIDTH = 36  # In characters.


def _scale(axes: Axes, side: str, values: np.ndarray, form: str = "{:g}") -> None:
    values = values[np.isfinite(values)]
    if len(values) and values.min() > 0 and values.max() >= LOG_RANGE * values.min():
        axes.set(**{f"{side}scale": "log"})
        axis = getattr(axes, f"{side}axis")
        axis.set_major_formatter(FuncFormatter(lambda value, _: form.format(value)))
        axis.set_minor_formatter(NullFormatter())


def _legend_label(name: str) -> str:
    """A name on as many lines as its settings need, since any of them may tell it apart."""
    if len(name) <= LEGEND_WIDTH:
        return short(name, LEGEND_WIDTH)
    return ",\n".join(short(part, LEGEND_WIDTH) for part in name.split(", "))


def curves(runs: Mapping[str, Records], winner: str | None = None) -> Figure:
    """Error and loss against epochs. Of many runs, the winner and the next best are named."""

    def lowest(name: str) -> float:
        errors = runs[name].numbers("val_error" if runs[name].has("val_error") else "train_error")
        return np.nan_to_num(errors, nan=np.inf).min()

    named = list(runs)
    if len(named) > MAX_NAMED:
        named.sort(key=lowest)
    named.sort(key=lambda name: name != winner)
    del named[MAX_NAMED:]
    colours = dict(zip(named, matplotlib.color_sequences["tab10"], strict=False))
    validated = any(run.has("val_error") for run in runs.values())
    styles = {"val": "-", "train": "--"} if validated else {"train": "-"}
    figure, both = panels(2, 2, 5.5, 4)
    for axes, measure in zip(both, ("error", "loss"), strict=True):
        trained = []
        for (name, run), part in itertools.product(runs.items(), styles):
            epochs = run.numbers("epoch")
            values = run.numbers(f"{part}_{measure}")
            # Untrained weights are so much worse that they would flatten all the rest.
            shown = (epochs > 0) | (len(epochs) <= 2)
            style = {
                "marker": "." if len(epochs) < 50 else "",
                "zorder": 3 if name in colours else 2,
            }
            colour = colours.get(name, "0.85")
            axes.plot(epochs[shown], values[shown], ls=styles[part], color=colour, **style)  # type: ignore[arg-type]
            trained.append(values[shown])
        _scale(axes, "y", np.concatenate(trained))
        axes.set(xlabel="epochs", ylabel=measure)
        axes.grid()
    keys = []
    for name, colour in colours.items():
        label = _legend_label(name) + (" (winner)" if name == winner else "")
        keys.append((label, Line2D([], [], color=colour)))
    if len(runs) > len(named):
        keys.append((f"{len(runs) - len(named)} more", Line2D([], [], color="0.85")))
    parts = {"val": "validation", "train": "training"}
    keys += [(parts[part], Line2D([], [], color="0.3", ls=line)) for part, line in styles.items()]
    labels, lines = zip(*keys, strict=True)
    figure.legend(lines, labels, loc="outside right upper")
    text_lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_figheight(max(figure.get_figheight(), 0.25 * text_lines))
    return figure


class Progress(NamedTuple):
    """A learner's examples and summed loss at some points, and each pass's held-out loss."""

    examples: np.ndarray
    sums: np.ndarray
    held_out: Sequence[float]


def progress(runs: Mapping[str, Progress], loss: str) -> Figure:
    """The mean loss so far, and since the point before. Beside it, any held-out losses."""
    has_passes = any(len(run.held_out) > 1 for run in runs.values())
    figure, [first, *more] = panels(2 if has_passes else 1, 2, 5.5 if has_passes else 7, 4)
    keys = []
    for name, run in runs.items():
        # The first few examples are mere chance, and would flatten all the rest.
        shown = run.examples >= min(MIN_PROGRESS, run.examples[-1] / MIN_PROGRESS)
        means = run.sums / run.examples
        [line] = first.plot(
            run.examples[shown], means[shown], marker="." if shown.sum() < 2 else ""
        )
        # A last stretch may be very short, so it joins the one before.
        ends = np.unique(np.arange(len(means) - 1, -1, -RECENT_POINTS))
        recent = np.diff(run.sums[ends]) / np.diff(run.examples[ends])
        late = shown[ends[:-1]]
        first.plot(run.examples[ends[1:]][late], recent[late], ".:", color=line.get_color())
        for axes in more:
            passes = np.arange(1, len(run.held_out) + 1)
            axes.plot(passes, run.held_out, ".-", color=line.get_color())
        keys.append((short(name, LEGEND_WIDTH), line))
    first.set(xlabel="examples", ylabel=loss)
    _scale(first, "x", np.concatenate([own.get_xdata() for own in first.lines]), "{:,.0f}")
    first.grid()
    for axes in more:
        axes.set(xlabel="passes", ylabel=f"held-out {loss}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid()
    keys.append(("mean so far", Line2D([], [], color="0.3")))
    keys.append(("since the last dot", Line2D([], [], color="0.3", ls=":", marker=".")))
    labels, lines = zip(*keys, strict=True)
    figure.legend(lines, labels, loc="outside lower center", ncols=min(len(keys), 3))
    figure.suptitle("Progressive loss: each example is predicted before it is learned")
    return figure


def _places(axes: Axes, results: Records, key: str, jobs: np.ndarray) -> np.ndarray:
    """Each job's place along the axis of a key: its value if all are numbers, else their order."""
    cells = [results.cells[key][job] for job in jobs]
    distinct = list(dict.fromkeys(cells))
    places = np.array([distinct.index(cell) for cell in cells], float)
    with contextlib.suppress(InputError):
        if np.isfinite(numbers := results.numbers(key, jobs)).all():
            places = numbers
            _scale(axes, "x", places)
            if len(set(places)) > MAX_TICKS:
                return places
    ticks = dict(zip(places, (short(cell or "default", 28) for cell in cells), strict=True))
    slanted: dict = {"rotation": 30, "ha": "right"} if sum(map(len, ticks.values())) > 30 else {}
    axes.set_xticks(list(ticks), list(ticks.values()), **slanted)
    axes.margins(x=0.12)
    return places


def sweep(results: Records, keys: Sequence[str], result: str, best: int, title: str) -> Figure:
    """A panel for each key, with a dot for each job that has the result.

    The job in the row `best` gets a star, and `title` says what it is, such as "winner".
    """
    all_values = results.numbers(result)
    jobs = np.flatnonzero(np.isfinite(all_values))
    values = all_values[jobs]
    pruned = np.array(results.cells["status"])[jobs] == "pruned"
    star = jobs == best
    figure, all_axes = panels(len(keys), 3, 4, 3.6)
    for axes, key in zip(all_axes, keys, strict=True):
        places = _places(axes, results, key, jobs)
        axes.plot(places[~pruned], values[~pruned], "o", alpha=0.7, label="done")
        if pruned.any():
            axes.plot(places[pruned], values[pruned], "x", color="0.5", label="pruned")
        axes.plot(places[star], values[star], "*", color="C3", markersize=14, label=title)
        _scale(axes, "y", values)
        axes.set(xlabel=short(key.removeprefix("set_")), ylabel=result)
        axes.grid()
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    job = results.cells["job"][best]
    total = len(results.cells["job"])
    figure.suptitle(
        f"{len(jobs)} of {total} jobs; {title}: {result} {all_values[best]:.4g}, in {short(job)}"
    )
    return figure
