"""Pictures of a model: its first filters, and where it goes wrong."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mptrain.data.tables.columns import Table
from mptrain.errors import InputError
from mptrain.net.model import Model
from mptrain.plots.figures import fitted, panels, short
from mptrain.runtime.integers import ceil_div

MAX_FILTERS = 256
MAX_CLASSES = 40
MAX_COUNTED = 20  # With more classes, cells are too small for their numbers.
MAX_NAMED_INPUTS = 60


def _show(axes: Axes, image: np.ndarray) -> None:
    """Draw an H×W×C image of values in 0..1. Without 3 channels, their mean is shown in grey."""
    image = image.clip(0, 1)
    image = image if image.shape[2] == 3 else image.mean(2)
    axes.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_axis_off()


def _first_filters(model: Model) -> tuple[str, np.ndarray]:
    graph = model.graph
    for name in graph.needed_for([graph.output]):
        if tensor := graph.tensor_names[name].get("weight"):
            shape = graph.input_shapes(name)[0]
            images = graph.layers[name].filter_images(model.tensors[tensor], shape)
            if images is not None:
                return name, images
    raise InputError("the model has no layer with filters")


def filters(model: Model) -> Figure:
    """The weights of the first layer that has any, a tile or a row for each unit."""
    name, weights = _first_filters(model)
    units = len(weights)
    tiles = weights[:MAX_FILTERS].transpose(0, 2, 3, 1)
    figure, (axes,) = panels(1, 1, 8, 7)
    part = f"the first {len(tiles)} of " if units > len(tiles) else ""
    axes.set_title(f"{name}: the weights of {part}{units} units")
    if tiles.shape[1:3] == (1, 1):
        reach = np.abs(tiles).max() or 1
        style = {"cmap": "RdBu_r", "aspect": "auto", "interpolation": "nearest"}
        figure.colorbar(axes.imshow(tiles[:, 0, 0].T, vmin=-reach, vmax=reach, **style))  # type: ignore[arg-type]
        axes.set(xlabel="unit", ylabel="input")
        _name_inputs(axes, model, tiles.shape[3])
        return figure
    tiles = tiles if tiles.shape[3] == 3 else tiles.mean(3, keepdims=True)
    # Each is scaled on its own, with zero as mid grey.
    tiles = 0.5 + tiles / (2 * np.abs(tiles).max((1, 2, 3), keepdims=True) + 1e-30)
    columns = math.ceil(math.sqrt(len(tiles)))
    rows = ceil_div(len(tiles), columns)
    edges = [(0, rows * columns - len(tiles)), (0, 1), (0, 1), (0, 0)]
    tiles = np.pad(tiles, edges, constant_values=1)
    sheet = tiles.reshape(rows, columns, *tiles.shape[1:]).swapaxes(1, 2)
    _show(axes, sheet.reshape(rows * tiles.shape[1], -1, tiles.shape[3]))
    figure.set_figheight(1 + 7 * rows / columns)
    return figure


def _name_inputs(axes: Axes, model: Model, count: int) -> None:
    table = model.preprocessing.table
    if table and count <= MAX_NAMED_INPUTS and len(names := _feature_names(table)) == count:
        axes.set_yticks(range(count), [short(name, 32) for name in names], fontsize=8)


def _feature_names(table: Table) -> list[str]:
    """The name of each of a table's features that a network reads as `numbers`."""
    names = []
    for place, column in enumerate(table.columns):
        rich = table.features.columns[place] if table.features else None
        if rich and (rich.ids or rich.tokens or rich.vector):
            continue
        names += [f"{column.name}: {category}" for category in column.categories]
        if column.kind != "category":
            names.append(column.name)
        for cycle in rich.quantities[1:] if rich else ():
            names += [f"{column.name}: {wave} of {cycle.part}" for wave in ("sine", "cosine")]
        if column.marked:
            names.append(f"{column.name} is missing")
    return names


def confusion(classes: Sequence[object], truths: np.ndarray, guesses: np.ndarray) -> Figure:
    """The confusion matrix. Of many classes, those in the most mistakes are shown."""
    wrong = truths != guesses
    involved = np.bincount(np.append(truths[wrong], guesses[wrong]), minlength=len(classes))
    shown = np.sort(np.argsort(-involved, kind="stable")[:MAX_CLASSES])
    cells = np.array([np.bincount(guesses[truths == n], None, len(classes))[shown] for n in shown])
    shares = cells / np.bincount(truths, None, len(classes))[shown, None].clip(1)
    side = 4 + 0.3 * min(len(shown), MAX_COUNTED)
    figure, (axes,) = panels(1, 1, side + 1, side)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, shrink=0.7, label="share of the true class")
    names = [short(classes[place]) for place in shown]
    axes.set_xticks(range(len(shown)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(shown)), names)
    if len(shown) <= MAX_COUNTED:
        for row, column in np.argwhere(cells):
            colour = "white" if shares[row, column] > 0.55 else "black"
            count = cells[row, column]
            axes.text(column, row, count, color=colour, ha="center", va="center", size=8)
    part = f"; {len(shown)} of {len(classes):,} classes" if len(shown) < len(classes) else ""
    title = f"{wrong.sum():,} of {len(wrong):,} wrong ({wrong.mean():.1%}){part}"
    axes.set(xlabel="predicted", ylabel="true", title=title)
    return figure


def mistakes(title: str, captions: Sequence[Sequence[str]], images: Sequence[np.ndarray]) -> Figure:
    """A panel for each caption, with its row of each of `images`. With no images, a list."""
    figure = _captioned_images(captions, images) if images else _caption_list(captions)
    figure.suptitle(title)
    return figure


def _caption_list(captions: Sequence[Sequence[str]]) -> Figure:
    figure, (axes,) = panels(1, 1, 9, 0.3 + 0.25 * len(captions))
    axes.set(ylim=(max(1, len(captions)) - 0.5, -0.5))
    axes.set_axis_off()
    for row, caption in enumerate(captions):
        for place, line in enumerate(caption):
            axes.text(place / 3, row, fitted(line, 2.8, 10), size=10, va="center")
    return figure


def _captioned_images(captions: Sequence[Sequence[str]], images: Sequence[np.ndarray]) -> Figure:
    width = max(2.0, 1.6 * len(images))
    figure, all_axes = panels(len(captions), 6 if len(images) == 1 else 4, width, 2.3)
    for axes, caption, *pair in zip(all_axes, captions, *images, strict=True):
        lines = [fitted(line, width - 0.2, 8) for line in caption]
        axes.set_title("\n".join(lines), fontsize=8)
        axes.set_axis_off()
        for part, image in enumerate(pair):
            _show(axes.inset_axes((part / len(pair), 0, 0.97 / len(pair), 1)), image)
    return figure
