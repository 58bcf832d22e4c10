"""What all plots have in common."""

import warnings
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mptrain.runtime.files import write_whole
from mptrain.runtime.integers import ceil_div

STYLE = {
    "text.parse_math": False,  # Labels are the user's text, in which $ is only a dollar.
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "savefig.dpi": 120,
}


def save(draw: Callable[[], Figure], path: Path) -> None:
    """In the format that the suffix names."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw()
        with write_whole(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower())


def panels(count: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """So many panels of that size in inches, in rows."""
    columns = min(columns, count)
    rows = ceil_div(count, columns)
    figure = Figure((max(6.0, columns * width), rows * height + 0.5))
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def short(label: object, most: int = 24) -> str:
    """One line, without the middle of a long text."""
    text = "".join(char if char.isprintable() else " " for char in str(label))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
