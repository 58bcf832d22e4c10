"""What all plots have in common."""

import mmap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from PIL.PngImagePlugin import PngImageFile

from mptrain.runtime.files import write_whole
from mptrain.runtime.guard import check_replaceable
from mptrain.runtime.integers import ceil_div

DPI = 120
POINTS_PER_INCH = 72
STYLE = {
    "text.parse_math": False,  # Labels are the user's text, in which $ is only a dollar.
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "savefig.dpi": DPI,
}

# The metadata by which a plot of ours is known, in each format.
MAKER = "mptrain plot"
MAKER_KEYS = {"png": "Software", "svg": "Creator", "pdf": "Creator"}
PNG_MARK = f"tEXtSoftware\0{MAKER}".encode()
SVG_MARK = f"<dc:title>{MAKER}</dc:title>".encode()
PDF_MARK = f"/Creator ({MAKER})".encode()
HEAD_BYTES = 1024


@contextmanager
def styled() -> Iterator[None]:
    """Holds while a figure is drawn and written."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def save(draw: Callable[[], Figure], path: Path, overwrite: bool = False) -> None:
    """Draw a figure, and write it in the format that the suffix names."""
    with styled():
        figure = draw()
        check_replaceable("--out", [path], lambda old: _is_plot(old, figure), overwrite)
        kind = path.suffix[1:].lower()
        with write_whole(path) as file:
            figure.savefig(file, format=kind, metadata={MAKER_KEYS[kind]: MAKER})


def _is_plot(path: Path, figure: Figure) -> bool:
    """Whether `save` wrote a file.

    A stored PNG may lack the mark. It counts only if Matplotlib drew it at our resolution, and
    with just the size of the `figure` that is to replace it.
    """
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        # A report that holds one of our plots has the mark too, but further in.
        if PNG_MARK in content[:HEAD_BYTES] or SVG_MARK in content[:HEAD_BYTES]:
            return True
        if content[:4] == b"%PDF":
            return content.find(PDF_MARK) >= 0
    with suppress(SyntaxError, ValueError), PngImageFile(path) as image:  # It may be no PNG.
        by_matplotlib = image.info.get("Software", "").startswith("Matplotlib")
        dpi = round(image.info.get("dpi", [0])[0])
        size = tuple(int(inches * DPI) for inches in figure.get_size_inches())
        return by_matplotlib and dpi == DPI and image.size == size
    return False


def panels(count: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """A figure with so many panels, in rows, each of that size in inches."""
    columns = min(columns, count)
    rows = ceil_div(count, columns)
    figure = Figure((max(6.0, columns * width), rows * height + 0.5))
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def short(label: object, most: int = 24) -> str:
    """A label as one line, without its middle if it is too long."""
    text = "".join(char if char.isprintable() else " " for char in str(label))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def fitted(label: object, inches: float, font_size: float) -> str:
    """A label that `short` has cut until it is no wider than so many inches."""
    font = FontProperties(size=font_size)
    for most in range(80, 4, -2):
        text = short(label, most)
        width, _, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
        if width <= inches * POINTS_PER_INCH:
            break
    return text
