"""A table read in chunks gives what it gives when it is read whole."""

import gzip
import json
import logging

import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mptrain.data.load import load_dataset, load_like, load_parts
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables import chunking
from mptrain.data.tables.faults import BadCell
from mptrain.data.tables.formats import delimited, text_file
from mptrain.data.tables.raw import MemoryTable
from mptrain.errors import InputError

HEADER = ["name", "size", "day", "colour", "y"]
INPUTS = {"arrays": ("x",), "id_column": "name"}


def rows_of(count):
    random = np.random.default_rng(0)
    sizes = random.uniform(1, 9, count)
    return [
        [f"r{n}", f"{size:.2f}", f"2024-{n % 12 + 1:02}-{n % 11 + 1:02}", "rgb"[n % 3], f"{n % 2}"]
        for n, size in enumerate(sizes)
    ]


ROWS = rows_of(240)


def csv_of(rows, separator=",", header=HEADER):
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def json_of(rows):
    return [json.dumps({k: v for k, v in zip(HEADER, row, strict=True) if v}) for row in rows]


def changed(column, change, rows=ROWS):
    return [
        [*row[:column], change(n, row[column]), *row[column + 1 :]] for n, row in enumerate(rows)
    ]


def day_first(n, day):
    year, month, day = day.split("-")
    return f"{25 if n == 230 else day}/{month}/{year}"


def total(label, rows, colour=""):
    return [label, f"{sum(float(row[1]) for row in rows):.2f}", "", colour, ""]


def with_subtotals(label):
    groups = (ROWS[start : start + 60] for start in range(0, 240, 60))
    return [row for group in groups for row in (*group, total(label, group))]


@pytest.fixture(scope="module")
def learnt():
    columns = dict(zip(HEADER, zip(*ROWS, strict=True), strict=True))
    options = ReadOptions(target="y", features="rich", split="random")
    return load_dataset(columns, options).preprocessing


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK", chunking.ChunkSize(20, 2**20))
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 97)
    monkeypatch.setattr(delimited, "SAMPLE_BYTES", 600)
    monkeypatch.setattr(delimited, "HELD_LINES", 25)


def contents(parts):
    features = [data.take(np.arange(len(data)))["x"] for data in parts]
    return np.concatenate(features).tobytes(), [name for data in parts for name in data.files]


def both_ways(source, learnt, caplog=None, **options):
    """The result of the whole table, after a check that its chunks give the same."""
    options = ReadOptions(**INPUTS, **options)
    whole = contents([load_like(source, learnt, options)])
    said = sorted(caplog.messages) if caplog else None
    parts = list(load_parts(source, learnt, options))
    assert len(parts) > 3 and contents(parts) == whole
    assert not caplog or sorted(caplog.messages[len(said) :]) == said
    return whole


TEXTS = {
    "plain": csv_of(ROWS),
    "title and notes": "Sales\n\n" + csv_of(ROWS) + "\nSource: the shop\n* provisional figures\n",
    "fenced": "Here:\n```\n" + csv_of(ROWS) + "```\n" + "more, words\n" * 90,
    "total": csv_of([*ROWS, total("Total", ROWS)]),
    "sum without a label": csv_of([*ROWS, total("", ROWS)]),
    "average": csv_of([*ROWS, ["Average", "5", "", "", ""]]),
    "subtotals": csv_of(with_subtotals("Subtotal")),
    "totals of groups": csv_of([*with_subtotals("North total"), total("Total", ROWS)]),
    "header again": csv_of(ROWS[:100]) + "\n" + csv_of(ROWS[100:]),
    "decimal commas": csv_of(changed(1, lambda n, size: size.replace(".", ",")), ";"),
    "a late comma settles": csv_of(
        changed(1, lambda n, size: size.replace(".", ",") + ("" if n == 230 else "0")), "\t"
    ),
    "cells that span lines": csv_of(changed(3, lambda n, own: f'"{own}' + "\n" * (n % 50) + '"')),
    "a dash for nothing": csv_of(changed(1, lambda n, size: size if n % 100 else "-")),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_messy_file(name, learnt, tmp_path, caplog):
    (path := tmp_path / "t.csv").write_text(TEXTS[name])
    caplog.set_level(logging.WARNING, "mptrain")
    features, names = both_ways(path, learnt, caplog)
    assert names == [row[0] for row in ROWS]
    if name != "a dash for nothing":
        path.write_text(TEXTS["plain"])
        assert features == both_ways(path, learnt)[0]


def test_totals_that_only_their_sums_show(learnt, tmp_path):
    rows = []
    for start in range(0, 240, 60):
        group = [row[:2] for row in ROWS[start : start + 60]]
        rows += [*group, total("North total", group)[:2]]
    columns = {"name": [row[0] for row in ROWS], "size": [float(row[1]) for row in ROWS]}
    narrow = load_dataset(MemoryTable(columns), ReadOptions(target_kind="none")).preprocessing
    (path := tmp_path / "t.csv").write_text(csv_of(rows, header=HEADER[:2]))
    assert both_ways(path, narrow)[1] == columns["name"]
    rows[121][1] = "7"  # One that does not add up makes it a name.
    path.write_text(csv_of(rows, header=HEADER[:2]))
    assert len(both_ways(path, narrow)[1]) == 244


def test_a_late_row_settles_the_order_of_dates(learnt, tmp_path):
    (path := tmp_path / "t.csv.gz").write_bytes(
        gzip.compress(csv_of(changed(2, day_first)).encode())
    )
    iso = changed(2, lambda n, day: day[:-2] + "25" if n == 230 else day)
    (tmp_path / "iso.csv").write_text(csv_of(iso))
    assert both_ways(path, learnt) == both_ways(tmp_path / "iso.csv", learnt)


def test_a_late_row_of_another_column_settles_them(learnt, tmp_path):
    rows = changed(2, lambda n, day: day_first(0, day))
    (path := tmp_path / "t.csv").write_text(csv_of(rows))
    with pytest.raises(InputError, match="two ways: give --date-order"):
        list(load_parts(path, learnt, ReadOptions(**INPUTS)))
    path.write_text(csv_of(changed(4, lambda n, _: day_first(n, ROWS[n][2]), rows)))
    (tmp_path / "told.csv").write_text(csv_of(rows))
    assert both_ways(path, learnt) == both_ways(tmp_path / "told.csv", learnt, date_order="dmy")


@pytest.mark.parametrize(
    ("cell", "cause"), [("4,5", "not a number like the others"), ("€5", "one unit"), ("inf", "inf")]
)
def test_a_late_cell_that_contradicts_earlier_ones(cell, cause, learnt, tmp_path):
    sign = "$" if cell == "€5" else ""
    rows = changed(1, lambda n, size: sign + size if n < 9 else cell if n == 230 else "3")
    (path := tmp_path / "t.csv").write_text(csv_of(rows, "\t"))
    with pytest.raises(BadCell, match=f"'{cell}' in data row 231.*{cause}") as caught:
        list(load_parts(path, learnt, ReadOptions(**INPUTS)))
    assert caught.value.column == "size" and cell in caught.value.reason


def test_other_formats(learnt, tmp_path):
    rows = changed(3, lambda n, colour: colour if n > 100 else "")  # JSON lacks the key at first.
    (tmp_path / "t.csv").write_text(csv_of(rows))
    (tmp_path / "t.jsonl").write_text("\n".join(json_of(rows)))
    (tmp_path / "array.json").write_text(f"[{','.join(json_of(rows))}]")
    indented = (json.dumps(json.loads(line), indent=1) for line in json_of(rows))
    (tmp_path / "indented.json").write_text("\n".join(indented))
    table = duckdb.read_csv(str(tmp_path / "t.csv"))
    table.write_parquet(str(tmp_path / "t.parquet"))
    table.project("*, 0 AS file_row_number").write_parquet(str(tmp_path / "numbered.parquet"))
    (tmp_path / "parts").mkdir()
    for number, (start, stop) in enumerate([(0, 5), (5, 9), (9, 200), (200, 200), (200, 240)]):
        (tmp_path / f"parts/{number}.csv").write_text(csv_of(rows[start:stop]))
    found = {path.name: both_ways(path, learnt, allow_drift=True) for path in tmp_path.iterdir()}
    assert all(own == found["t.csv"] for own in found.values())


def test_a_key_that_no_row_has_is_refused(learnt, tmp_path):
    (path := tmp_path / "t.jsonl").write_text("\n".join(json_of(changed(3, lambda n, _: ""))))
    with pytest.raises(InputError, match=r"no row of .* has 'colour'"):
        list(load_parts(path, learnt, ReadOptions(**INPUTS, allow_drift=True)))


def test_only_the_first_rows_are_held_against_training(tmp_path, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK", chunking.ChunkSize(100, 2**20))
    sizes = np.random.default_rng(0).uniform(10, 20, 900).round(1)
    trained = load_dataset({"a": sizes, "y": sizes + sizes[::-1]}, ReadOptions(target="y"))

    def read(values, **options):
        (path := tmp_path / "t.csv").write_text("a\n" + "\n".join(map(str, values)))
        return list(load_parts(path, trained.preprocessing, ReadOptions(arrays=("x",), **options)))

    assert read([*sizes[:200], *100 * sizes]) and read(100 * sizes, spelling_only=True)
    with pytest.raises(InputError, match="--allow-drift"):
        read([*100 * sizes[:200], *sizes])


BREAKS = {
    "a word": (lambda row: ",".join([row[0], "abc", *row[2:]]), "size", "'abc' is not a number"),
    "no date": (lambda row: ",".join([*row[:2], "2024-13-45", *row[3:]]), "day", "not a date"),
    "huge": (lambda row: ",".join([row[0], "1e99", *row[2:]]), "size", "past 1e+30"),
    "short": (lambda row: ",".join(row[:3]), None, "fewer cells"),
    "long": (lambda row: ",".join([*row, "1"]), None, "more cells"),
    "quote": (lambda row: ",".join([*row[:3], '"r"g', row[4]]), None, "a quote"),
    "no text": (lambda row: ",".join([*row[:3], "\udcff", row[4]]), None, "not UTF-8"),
}


@settings(max_examples=12)
@given(st.dictionaries(st.integers(20, 239), st.sampled_from(list(BREAKS)), max_size=30))
def test_rejected_rows_keep_their_places(learnt, tmp_path, breaks):
    lines = [BREAKS[breaks[n]][0](r) if n in breaks else ",".join(r) for n, r in enumerate(ROWS)]
    text = "A title\n\n" + csv_of([]) + "\n".join(lines)
    (path := tmp_path / "t.csv").write_bytes(text.encode(errors="surrogateescape"))
    rejects = []
    found = np.frombuffer(both_ways(path, learnt, on_rejects=rejects.extend)[0], np.float32)
    assert rejects[: len(breaks)] == rejects[len(breaks) :]
    for reject, row in zip(rejects[len(breaks) :], sorted(breaks), strict=True):
        _, column, reason = BREAKS[breaks[row]]
        assert (reject.row, reject.line, reject.column) == (row, row + 4, column)
        assert reason in reject.reason and reject.text[:9] == lines[row][:9]
    path.write_text(TEXTS["plain"])
    clean = np.frombuffer(both_ways(path, learnt)[0], np.float32)
    differs = (found != clean).reshape(240, -1).any(1)
    assert np.flatnonzero(differs).tolist() == sorted(breaks)


def test_rejected_lines_of_json(learnt, tmp_path):
    lines = json_of(ROWS)
    lines[50] = lines[50][:-1] + ","
    lines[51] = "7"
    lines[200] = lines[200].replace(ROWS[200][1], "abc")
    lines[239] = lines[239][:15]
    (path := tmp_path / "t.jsonl").write_text("\n" + "\n".join(lines))
    rejects = []
    assert len(both_ways(path, learnt, on_rejects=rejects.extend)[1]) == 240
    found = [(own.line, own.text, own.column) for own in rejects]
    assert found == 2 * [
        (n + 2, lines[n], "size" if n == 200 else None) for n in (50, 51, 200, 239)
    ]
    with pytest.raises(BadCell, match="line 52 is not JSON"):
        list(load_parts(path, learnt, ReadOptions(**INPUTS)))
