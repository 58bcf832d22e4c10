"""Random tables, written in random dialects, are read back as they were."""

import csv
import datetime
import gzip
import io
import random
import struct

import numpy as np
import pytest

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.formats import delimited_table, rows
from mptrain.data.tables.learn import learn_table
from mptrain.data.tables.source import open_table
from mptrain.runtime import threads
from tests.data.making import write

WORDS = [
    "oak",
    "red fir",
    "Zoë",
    'a 3" nail',
    '"quoted"',
    "x,y;z",
    "a|b\tc",
    "two\nlines",
    "ß" * 40,
]
CONTINENTAL = str.maketrans(",.", ".,")
# A number with two decimals, by the ways in which people write it.
NUMBERS = [
    lambda v: f"{v:.2f}",
    lambda v: f" {v:+.2f} ",
    lambda v: f"{v:.9e}",
    lambda v: f"{v:,.2f}",
    lambda v: f"{v:.2f}".translate(CONTINENTAL),
    lambda v: f"{v:,.2f} €".translate(CONTINENTAL),
    lambda v: f"{v:,.2f}".replace(",", "\xa0"),
    lambda v: f"${v:,.2f}" if v >= 0 else f"(${-v:,.2f})",
    lambda v: f"CHF {v:,.2f}".replace(",", "'"),
    lambda v: f"{v:.2f}%".replace("-", "−"),
]
DATES = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S+02:00",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d.%m.%Y %H:%M:%S",
    "%a, %d %b %Y %H:%M:%S",
]
CLOCKS = ["%H:%M:%S", "%I:%M:%S %p", "0 days %H:%M:%S", "%Hh %Mm %Ss", "PT%HH%MM%SS"]
EPOCH = datetime.datetime(1970, 1, 1)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that even a small table crosses the ends of pieces and blocks, and is read by threads."""
    monkeypatch.setattr(rows, "PIECE_BYTES", 300)
    monkeypatch.setattr(delimited_table, "BLOCK_ROWS", 16)
    monkeypatch.setattr(threads, "BLOCKS_PER_THREAD", 1)


def random_column(draw, count):
    """The cells, and the values that they stand for."""
    form = draw.choice(["number", "number", "date", "time", "category"])
    if form == "category":
        words = draw.sample(WORDS, 3)
        cells = words + draw.choices(words, k=count - 3)
        return cells, [" ".join(cell.split()) for cell in cells]
    if form == "number":
        values = [draw.randrange(-(10**8), 10**8) / 100 for _ in range(count)]
        return list(map(draw.choice(NUMBERS), values)), values
    # The 28th tells the day from the month.
    start = datetime.datetime(1950, 1, 28)
    moments = [start + datetime.timedelta(0, draw.randrange(2**31)) for _ in range(count - 1)]
    moments.insert(0, start)
    spelling = draw.choice(DATES if form == "date" else CLOCKS)
    if form == "date":
        values = [(moment - EPOCH) / datetime.timedelta(1) for moment in moments]
    else:
        values = [(moment - EPOCH).seconds for moment in moments]
    return [moment.strftime(spelling) for moment in moments], values


def saved(draw, header, body, path):
    """Saves the rows in some dialect. Gives the file, its encoding and how many lines it added."""
    separator = draw.choice(",;\t|")
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    lines = []
    for row in [header, *body]:
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow(row)
        lines.append(line.getvalue()[:-2])
    count = len(lines)
    for _ in range(draw.randrange(4)):
        added = draw.choice(["", "  ", separator * (len(header) - 1), lines[0]])
        lines.insert(draw.randint(1, len(lines)), added)
    above, below = draw.choice([([], []), (["Survey of 2024", ""], []), (["```csv"], ["```"])])
    lines = [*above, *lines, *below]
    end = draw.choice(["\n", "\r\n", "\r"])
    text = end.join(lines) + draw.choice([end, "" if lines[-1] else end])
    encoding = draw.choice([None, None, "utf-8-sig", "utf-16", "gb18030"])
    content = text.encode(encoding or "utf-8")
    if draw.random() < 0.2:
        path = path.with_suffix(".csv.gz")
        content = gzip.compress(content)
    return write(path, content), None if encoding == "utf-8-sig" else encoding, len(lines) - count


@pytest.mark.parametrize("seed", range(150))
def test_values_survive_a_dialect(seed, tmp_path, caplog):
    draw = random.Random(seed)
    count = draw.randint(12, 60)
    columns = [random_column(draw, count) for _ in range(draw.randint(2, 6))]
    for cells, values in columns:
        for row in draw.sample(range(3, count), draw.randrange(3)):
            cells[row] = draw.choice(["", "NA", "null", "?"])
            values[row] = np.nan
    labels = ["yes", "no", *draw.choices(["yes", "no"], k=count - 2)]
    header = [f"Größe {n}" for n in range(len(columns))] + ["label"]
    body = list(zip(*(cells for cells, _ in columns), labels, strict=True))
    path, encoding, added = saved(draw, header, body, tmp_path / "table.csv")

    options = ReadOptions(target="label", encoding=encoding, val_split=0)
    found = learn_table(open_table(path, ["label"], options), options)
    assert [found.classes[number] for number in found.targets] == labels
    assert [column.name for column in found.table.columns] == header[:-1]
    for column, values, (_, expected) in zip(
        found.table.columns, found.values, columns, strict=True
    ):
        places = {text: place for place, text in enumerate(column.categories)}
        np.testing.assert_array_equal(values, [places.get(each, each) for each in expected])
    assert (f"skipped {added} line" in caplog.text) == (added > 0)


@pytest.mark.parametrize("seed", range(60))
def test_any_text_is_split_as_pythons_csv_wrote_it(seed, tmp_path):
    draw = random.Random(seed)
    pieces = ['"', '""', ",", ";", "\n", "\n,,\n", " ", "a", "é", "```", "~"]
    body = [
        [f"{row}x", *("".join(draw.choices(pieces, k=draw.randrange(5))) for _ in range(2))]
        for row in range(40)
    ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([["key", "one", "other"], *body])
    table = open_table(write(tmp_path / "t.csv", text.getvalue()), ["key"], ReadOptions())
    for index, cells in enumerate(zip(*body, strict=True)):
        distinct, codes = table.texts(index)
        assert [distinct[code] for code in codes] == list(cells)


def test_numbers_have_the_bits_that_python_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "PIECE_BYTES", 2**18)
    monkeypatch.setattr(delimited_table, "BLOCK_ROWS", 2**14)
    draw = random.Random(0)
    cells = ["-0.0", "0", ".5", "5.", "+7", "1e-320", "9007199254740993", "9" * 19, "9" * 25]
    for _ in range(20_000):
        digits = "".join(draw.choices("0123456789", k=draw.randint(1, 21)))
        point = draw.randint(0, len(digits))
        cells.append(f"{draw.choice(['', '-'])}{digits[:point]}.{digits[point:]}")
        cells.append(repr(draw.gauss(0, 1) * 10 ** draw.randint(-6, 18)))
    path = write(tmp_path / "t.csv", "v,w\n" + "".join(f"{cell},a\n" for cell in cells))
    values = open_table(path, ["v"], ReadOptions()).numbers(0).values
    assert values.tobytes() == struct.pack(f"{len(cells)}d", *map(float, cells))


def test_many_different_texts_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited_table, "BLOCK_ROWS", 2**14)
    draw = random.Random(0)
    cells = [f"name {draw.randrange(3000)} of many" for _ in range(6000)]
    path = write(tmp_path / "t.csv", "v,w\n" + "".join(f"{cell},1\n" for cell in cells))
    distinct, codes = open_table(path, ["v"], ReadOptions()).texts(0)
    assert distinct == list(dict.fromkeys(cells))
    assert [distinct[code] for code in codes] == cells
