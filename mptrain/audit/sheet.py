"""The audit's sheet of pictures."""

from pathlib import Path

from matplotlib.figure import Figure

from mptrain.audit.findings import Audit
from mptrain.audit.photos import copy_tiles, label_tiles
from mptrain.plots.figures import HEAD_BYTES, fitted, styled
from mptrain.runtime.files import write_whole
from mptrain.runtime.integers import ceil_div

MAKER = "mptrain audit"
ACROSS = 6
# In inches.
TILE_WIDTH = 1.9
TILE_HEIGHT = 2.1
PICTURE = 1.45
HEADING = 0.5
FONT_SIZE = 8


def is_sheet(path: Path) -> bool:
    with open(path, "rb") as file:
        return f"tEXtSoftware\0{MAKER}".encode() in file.read(HEAD_BYTES)


def write_sheet(audit: Audit, path: Path) -> None:
    with styled():
        figure = _draw(audit)
        with write_whole(path) as file:
            figure.savefig(file, format="png", metadata={"Software": MAKER})


def _heading(title: str, found: list | None) -> str:
    return f"{title}: " + ("not looked for" if found is None else f"{len(found):,}")


def _draw(audit: Audit) -> Figure:
    parts = {
        _heading("Probable wrong labels, worst first", audit.wrong_labels): label_tiles(audit),
        _heading("Sets of copies", audit.copies): copy_tiles(audit),
    }
    heights = [HEADING + TILE_HEIGHT * ceil_div(len(own), ACROSS) for own in parts.values()]
    width = ACROSS * TILE_WIDTH + 0.2
    height = sum(heights) + 0.1
    figure = Figure((width, height))
    figure.set_layout_engine("none")
    top = height
    for (title, tiles), own_height in zip(parts.items(), heights, strict=True):
        figure.text(0.1 / width, (top - 0.35) / height, title, size=13, weight="bold")
        for place, tile in enumerate(tiles):
            left = (0.1 + place % ACROSS * TILE_WIDTH) / width
            bottom = (top - HEADING - place // ACROSS * TILE_HEIGHT - PICTURE) / height
            axes = figure.add_axes((left, bottom, PICTURE / width, PICTURE / height), anchor="SW")
            axes.imshow(tile.image)
            axes.set_axis_off()
            text = "\n".join(fitted(line, TILE_WIDTH - 0.1, FONT_SIZE) for line in tile.lines)
            colour = "firebrick" if tile.is_marked else "black"
            figure.text(left, bottom - 0.05 / height, text, size=FONT_SIZE, va="top", color=colour)
        top -= own_height
    return figure
