"""Small files of each format."""

import csv
import datetime
import gzip
import io
import struct

import numpy as np
from PIL import Image

from mptrain.data.arrays.access import take

HEADER = ["ticket", "kind", "day", "amount", "count", "label"]


def whole(dataset, name="x"):
    return take(dataset.arrays[name], np.arange(dataset.stored))


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def save_image(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values[:, :, 0] if values.shape[2:] == (1,) else values).save(path, **options)
    return path


def smooth(height, width, seed=0):
    """A colour picture that a network can learn something from."""
    coarse = Image.fromarray(pixels(height // 8 + 2, width // 8 + 2, 3, seed=seed))
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def idx_bytes(values, packed=False):
    code = {"u1": 0x08, "i4": 0x0C, "f4": 0x0D}[values.dtype.str[1:]]
    head = struct.pack(f">HBB{values.ndim}I", 0, code, values.ndim, *values.shape)
    content = head + values.astype(values.dtype.newbyteorder(">")).tobytes()
    return gzip.compress(content, mtime=0) if packed else content


def cifar_bytes(images, *labels):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    return np.column_stack([*labels, planes]).astype(np.uint8).tobytes()


def orders(count=60, seed=0):
    """Rows under HEADER. The label follows from the amount and the kind."""
    random = np.random.default_rng(seed)
    rows = []
    for row in range(count):
        kind = ["red", "dark green", "bleu clair é"][random.integers(3)]
        day = datetime.date(2024, 1, 1) + datetime.timedelta(int(random.integers(300)))
        amount = round(float(random.normal(500, 900)), 2)
        limit = 100 if kind == "red" else 700
        label = "dear" if amount > limit else "cheap"
        count = "" if row % 11 == 3 else int(random.integers(5000))
        rows.append([f"T{row:03}", kind, day, amount, count, label])
    return rows


def csv_text(rows, header=HEADER, **style):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **style}).writerows([header, *rows])
    return text.getvalue()


def respelt(rows, kind, spell):
    return [[spell(cell) if isinstance(cell, kind) else cell for cell in row] for row in rows]


def _continental(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def _with_gaps(text, gap):
    lines = text.splitlines(True)
    return "".join([*lines[:3], gap, *lines[3:], gap, gap])


# Ways to save the same rows.
FORMS = {
    "bom": lambda rows: "\ufeff" + csv_text(rows),
    "crlf": lambda rows: csv_text(rows, lineterminator="\r\n"),
    "mixed line ends": lambda rows: csv_text(rows).replace("\n", "\r\n", 3),
    "tabs": lambda rows: csv_text(rows, delimiter="\t"),
    "bars": lambda rows: csv_text(rows, delimiter="|"),
    "semicolons": lambda rows: csv_text(rows, delimiter=";"),
    "decimal commas": lambda rows: csv_text(
        respelt(rows, float, lambda v: str(v).replace(".", ",")), delimiter=";"
    ),
    "quoted decimal commas": lambda rows: csv_text(respelt(rows, float, _continental)),
    "thousands points": lambda rows: csv_text(
        respelt(rows, int | float, _continental), delimiter=";"
    ),
    "thousands commas": lambda rows: csv_text(respelt(rows, int | float, "{:,}".format)),
    "accounting": lambda rows: csv_text(
        respelt(rows, float, lambda v: f"${v:,}" if v > 0 else f"(${-v:,})")
    ),
    "all quoted": lambda rows: csv_text(rows, quoting=csv.QUOTE_ALL),
    "spaces": lambda rows: csv_text(rows).replace(",", " , "),
    "empty lines": lambda rows: _with_gaps(csv_text(rows), "\n  \n"),
    "empty rows": lambda rows: _with_gaps(csv_text(rows), ",,,,,\n"),
    "empty column": lambda rows: csv_text(rows, lineterminator=",\n"),
    "title": lambda rows: "Orders, 2024\n\n" + csv_text(rows),
    "padded title": lambda rows: "label;;;;;\n;;;;;\n" + csv_text(rows, delimiter=";"),
    "title of two lines": lambda rows: '"Orders\nof 2024",,\r\n' + csv_text(rows),
    "separator line": lambda rows: "sep=;\n" + csv_text(rows, delimiter=";"),
    "totals": lambda rows: csv_text([*rows, ["Total", "", "", 123456.5, 99999, ""]]),
    "NA": lambda rows: csv_text(respelt(rows, str, lambda v: v or "NA")),
    "day first": lambda rows: csv_text(respelt(rows, datetime.date, "{:%d/%m/%Y}".format)),
    "month first": lambda rows: csv_text(respelt(rows, datetime.date, "{:%m/%d/%y}".format)),
    "month names": lambda rows: csv_text(respelt(rows, datetime.date, "{:%b %d, %Y}".format)),
    "split accents": lambda rows: csv_text(rows).replace("é", "e\u0301"),
    "one in capitals": lambda rows: csv_text(rows).replace("dark green", "DARK GREEN", 1),
    "all at once": lambda rows: (
        "\ufeffOrders;;;;;\r\n\r\n"
        + _with_gaps(
            csv_text(respelt(rows, float, _continental), delimiter=";", lineterminator="\r\n"),
            ";;;;;\r\n",
        )
    ),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def damaged(content, random):
    """The bytes with a few changed, cut out, repeated, or with their end lost."""
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):
        # Most of a format's structure is in its first bytes.
        at = int(random.integers(1 + min(len(content), random.choice([24, 200, 10**6]))))
        size = int(random.integers(1, 9))
        new = [random.bytes(size), b"\xff" * size, bytes(size), b"", content[at : at + size] * 2]
        if random.random() < 0.1:
            del content[at:]
        else:
            content[at : at + size] = new[random.integers(len(new))]
    return bytes(content)


def as_polars(frame):
    """`polars.from_pandas` needs PyArrow, which mptrain must work without."""
    import polars

    return polars.DataFrame(frame.astype(object).where(frame.notna(), None).to_dict("list"))
