"""Builds a page that loads nothing and runs nothing. Whatever is not `Html` is escaped."""

import base64
import html
import io
import re
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from itertools import compress
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from mptrain.audit.photos import Tile
from mptrain.plots.figures import styled

HEAD = (
    '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
    '<meta name="generator" content="mptrain report">\n'
)
POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'"
)
MAX_CELL = 300
QUALITY = 70
PIXELS_PER_INCH = 84
# A chart's labels stay text, so that the browser's fonts draw any script.
SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "mptrain"}
EMBEDDED_PNG = re.compile(r'(?<=xlink:href=")data:image/png;base64,([^"]+)')


class Html(str):
    """Markup, as opposed to text."""


def is_page(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(len(HEAD)) == HEAD.encode()


def escaped(value: object) -> str:
    """Characters that nobody can see, or that would reorder their neighbours, are spelt out."""
    if isinstance(value, Html):
        return value
    spelt = (
        char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in str(value)
    )
    return html.escape("".join(spelt))


def tag(name: str, *parts: object, style: str = "") -> Html:
    """An element, of the CSS class `style`."""
    attribute = f' class="{style}"' if style else ""
    return Html(f"<{name}{attribute}>{''.join(map(escaped, parts))}</{name}>")


def section(title: str, parts: Iterable[Html]) -> list[Html]:
    """A heading with its parts, or nothing if there are none."""
    own = list(filter(None, parts))
    return [tag("h2", title), *own] if own else []


def table(header: Sequence[str], rows: Sequence[Sequence[object]], most: int = 50) -> Html:
    """A table of the first rows, which says how many more there are. Empty columns are left out."""
    is_filled = [any(value not in (None, "") for value in own) for own in zip(*rows, strict=True)]
    header = list(compress(header, is_filled))
    rows = [list(compress(row, is_filled)) for row in rows]

    def cell(value: object) -> Html:
        text = "" if value is None else str(value)
        return tag("td", text if len(text) <= MAX_CELL else f"{text[:MAX_CELL]}…")

    head = tag("thead", tag("tr", *(tag("th", name) for name in header))) if header else ""
    body = tag("tbody", *(tag("tr", *map(cell, row)) for row in rows[:most]))
    more = tag("p", f"… and {len(rows) - most:,} more.", style="small") if rows[most:] else ""
    return Html(tag("div", tag("table", head, body), style="wide") + more)


def command(line: str) -> Html:
    """A command, with each character as it is, so that it can be copied."""
    text = html.escape(line.encode(errors="backslashreplace").decode()).replace("\r", "&#13;")
    return Html(f"<pre>{text}</pre>")


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _compressed(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "WEBP", quality=QUALITY)
    return _address("webp", content.getvalue())


def gallery(tiles: Sequence[Tile]) -> Html:
    figures = []
    for tile in tiles:
        image = Html(f'<img alt="" src="{_compressed(tile.image)}">')
        caption = tag("figcaption", *(tag("div", line[:MAX_CELL]) for line in tile.lines))
        figures.append(tag("figure", image, caption, style="marked" if tile.is_marked else ""))
    return tag("div", *figures, style="gallery") if figures else Html()


def chart(draw: Callable[[], Figure], caption: str) -> Html:
    """A figure as an image, in which no script could run."""
    content = io.StringIO()
    with styled(), matplotlib.rc_context(SVG_STYLE):  # type: ignore[arg-type]
        figure = draw()
        figure.savefig(content, format="svg", metadata={"Date": None})

    def smaller(match: re.Match[str]) -> str:
        with Image.open(io.BytesIO(base64.b64decode(match[1].replace("&#10;", "")))) as image:
            return min(_compressed(image), match[0], key=len)

    source = _address("svg+xml", EMBEDDED_PNG.sub(smaller, content.getvalue()).encode())
    width = round(figure.get_figwidth() * PIXELS_PER_INCH)
    image = Html(f'<img alt="{escaped(caption)}" width="{width}" src="{source}">')
    return tag("figure", tag("figcaption", caption), image, style="chart")


def document(title: str, parts: Iterable[Html]) -> bytes:
    style = files("mptrain.report").joinpath("page.css").read_text("utf-8")
    lines = [
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        tag("title", title),
        f"<style>\n{style}</style></head><body>",
        tag("h1", title),
        *parts,
        "</body></html>\n",
    ]
    return (HEAD + "\n".join(lines)).encode()
