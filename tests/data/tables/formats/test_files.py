"""Workbooks, JSON and tables in parts give what the same rows give as one clean CSV file."""

import datetime
import gzip
import json
import re
import zipfile

import numpy as np
import openpyxl
import pandas
import polars
import pytest

from mptrain.cli.main import main
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import is_photos
from mptrain.data.tables import read
from mptrain.errors import InputError
from mptrain.sweep.jobs.digests import digest
from tests.data.making import HEADER, csv_text, damaged, orders, pixels, save_image, whole, write

ROWS = orders()
FILLED = [[None if cell == "" else cell for cell in row] for row in ROWS]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in FILLED]


def learn(path, **options):
    return load_dataset(path, ReadOptions(**{"target": "label", **options}))


@pytest.fixture
def same_as_csv(tmp_path_factory):
    def check(path, rows=ROWS, header=HEADER, **options):
        clean = learn(write(tmp_path_factory.mktemp("clean") / "t.csv", csv_text(rows, header)))
        found = learn(path, **options)
        assert found.fingerprint == clean.fingerprint
        inputs = ReadOptions(arrays=("x",), **options)
        assert np.array_equal(whole(load_like(path, clean.preprocessing, inputs)), whole(clean))

    return check


def workbook(path, sheets, formats=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for column, number_format in (formats or {}).items():
            for cell in sheet[column]:
                cell.number_format = number_format
    book.save(path)
    return path


def rewritten(path, pattern, replacement):
    """Changes the first sheet's XML, to get what other programs write."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    name = "xl/worksheets/sheet1.xml"
    files[name], count = re.subn(pattern, replacement, files[name])
    assert count
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


SHEETS = {
    "clean": [HEADER, *FILLED],
    "titles": [["Orders; 2024"], ["Printed", datetime.date(2025, 1, 2)], [], HEADER, *FILLED],
    "a margin": [[], *([None, None, *row] for row in (HEADER, *FILLED))],
    "empty rows at the end": [HEADER, *FILLED, [" "], [], [None] * 6],
    "totals and notes": [HEADER, *FILLED, ["Total", None, None, "=SUM(D2:D61)"], [], ["By us"]],
    "a wrapped header": [[f"{name}\n" for name in HEADER], *FILLED],
    "numbers as text": [HEADER, *([*row[:3], str(row[3]), *row[4:]] for row in FILLED)],
}


@pytest.mark.parametrize("name", SHEETS)
def test_a_sheet_as_people_lay_it_out(name, tmp_path, same_as_csv):
    formats = {"C": "d-mmm-yy"} if name == "clean" else {"D": '#,##0.0 "%";[Red](0.0)'}
    same_as_csv(workbook(tmp_path / "t.XLSX", {"Orders": SHEETS[name]}, formats))


def test_typed_cells_are_read_as_excel_shows_them(tmp_path, same_as_csv):
    header = ["share", "code", "paid", "at", "wait", "rate", "label"]
    typed = []
    shown = []
    for n in range(40):
        permille = n * 7 % 23 * 1001
        at = datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=n * 5 % 37)
        wait = datetime.timedelta(minutes=n * 97 % 2000)
        label = "ab"[n % 2]
        rate = (1001 + n * 13 % 31) / 1000
        typed.append([permille / 1e5, n % 3 + 2134, n % 3 == 0, at, wait, rate, label])
        shown.append([f"{permille / 1000}%", f"0{n % 3 + 2134}", n % 3 == 0, at, wait, rate, label])
    path = workbook(tmp_path / "t.xlsx", {"S": [header, *typed]}, {"A": "0.0%", "B": "00000"})
    book = openpyxl.load_workbook(path)
    book.active["A5"].number_format = "General"
    book.save(path)
    same_as_csv(path, shown, header, decimal="comma")


def test_formulas_give_their_stored_results(tmp_path, same_as_csv):
    rows = [[*row[:3], f"={row[3]}", *row[4:]] for row in FILLED]
    path = workbook(tmp_path / "t.xlsx", {"S": [HEADER, *rows]})
    with pytest.raises(InputError, match=r"cell D2 of sheet 'S' .* formula without a stored"):
        learn(path)
    rewritten(path, rb"<f>([^<]*)</f><v ?/?>(</v>)?", rb"<f>\1</f><v>\1</v>")
    same_as_csv(rewritten(path, rb'<dimension ref="[^"]*"', b'<dimension ref="A1"'))


def test_choosing_a_sheet(tmp_path, same_as_csv):
    sheets = {"About": [["Our orders"]], "2024": [HEADER, *FILLED], "Old": [HEADER, *FILLED[:30]]}
    path = workbook(tmp_path / "t.xlsx", sheets)
    same_as_csv(path, sheet="2024")
    assert [len(learn(path, sheet=name)) for name in ("old", "3", "2024")] == [30, 30, 60]
    with pytest.raises(InputError, match=r"no sheet 'New' .*: it has 'About', '2024', 'Old'"):
        learn(path, sheet="New")


def json_lines(records):
    return "".join(json.dumps(record, default=str) + "\n" for record in records)


JSON_FILES = {
    "lines.jsonl": json_lines(RECORDS),
    "windows.ndjson": "\ufeff" + json_lines(RECORDS).replace("\n", "\r\n\r\n"),
    "array.json": json.dumps(RECORDS, default=str, indent=2),
    "packed.jsonl.gz": gzip.compress(json_lines(RECORDS).encode()),
    "absent keys.jsonl": json_lines({k: v for k, v in r.items() if v is not None} for r in RECORDS),
    "fenced.json": f"Here it is:\n```json\n{json_lines(RECORDS)}\n```\nAnything else?",
    "two fences.jsonl": f"~~~\n{json_lines(RECORDS[:9])}\n~~~\n```\n{json_lines(RECORDS[9:])}\n```",
    "any order.jsonl": json_lines([RECORDS[0], *(dict(sorted(r.items())) for r in RECORDS[1:])]),
}


@pytest.mark.parametrize("name", JSON_FILES)
def test_json(name, tmp_path, same_as_csv):
    same_as_csv(write(tmp_path / name, JSON_FILES[name]))


def test_nested_objects_give_dotted_names(tmp_path):
    records = [{"size": {"w": n % 7, "h": n % 5}, "label": n % 2 == 0} for n in range(30)]
    record = learn(write(tmp_path / "t.jsonl", json_lines(records))).preprocessing
    assert [column.name for column in record.table.columns] == ["size.w", "size.h"]
    assert record.labels["y"] == (False, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.jsonl", '{"a": 1}\n{"a": 2\n{"a": 3}\n', "line 2 is not JSON"),
        ("t.jsonl", '{"a": 1}\n\n[1, 2]\n', "line 3 has 1, but a row is an object"),
        ("t.json", '{"a": [1, 2], "label": [2]}', "different lengths"),
        ("t.json", "[" * 10**5, "nested too deeply|not JSON"),
        ("t.jsonl", "\n", "has no rows$"),
        ("t.jsonl", 'Rows:\n```\n{"a": 1}\n{"a"\n```', "line 4 is not JSON"),
        ("t.xlsx", "a,b\n1,2\n", "is not an .xlsx workbook"),
        ("t.xlsx", b"\xd0\xcf\x11\xe0\xa1\xb1", "has a password"),
    ],
    ids=range(8),
)
def test_refusals(name, content, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        learn(write(tmp_path / name, content))


def test_damaged_files_get_a_message(tmp_path):
    random = np.random.default_rng(0)
    book = workbook(tmp_path / "t.xlsx", {"S": [HEADER, *FILLED[:12]]}).read_bytes()
    refused = 0
    for name, content in [("t.xlsx", book), ("t.jsonl", json_lines(RECORDS).encode())] * 20:
        try:
            learn(write(tmp_path / name, damaged(content, random)))
        except InputError as error:
            refused += 1
            assert "\n" not in str(error)
    assert refused > 20


@pytest.fixture
def parts(tmp_path):
    folder = tmp_path / "parts"
    write(folder / "part-2.csv", csv_text(ROWS[:25]))
    write(folder / "part-3.csv", csv_text([]))
    write(folder / "part-4.csv", "")
    turned = csv_text([row[::-1] for row in ROWS[25:]], HEADER[::-1], delimiter=";")
    write(folder / "part-10.csv", "Second half\n\n" + turned)
    for name in ("_SUCCESS", ".part-2.csv", "README.md", "schema.json", "old/part-1.csv"):
        write(folder / name, "no table")
    return folder


def test_a_folder_or_a_pattern_of_parts(parts, same_as_csv):
    same_as_csv(parts)
    same_as_csv(parts / "part-*.csv")
    same_as_csv(parts / "part-*")
    with pytest.raises(InputError, match="matches no file"):
        learn(parts / "*.parquet")


def test_partitions_are_columns(tmp_path, same_as_csv):
    frame = polars.DataFrame(RECORDS)[[*HEADER[2:], "kind"]]
    frame.write_parquet(tmp_path / "t.parquet", partition_by="kind")
    rows = [[*row[2:], row[1]] for row in sorted(ROWS, key=lambda row: row[1])]
    same_as_csv(tmp_path / "t.parquet", rows, frame.columns)


def test_a_fault_names_its_part(parts):
    write(parts / "part-5.csv", csv_text([ROWS[0], [*ROWS[1][:3], "lots", *ROWS[1][4:]]]))
    with pytest.raises(InputError, match=r"'lots' in data row 2 of .*part-5\.csv"):
        learn(parts)
    write(parts / "part-5.csv", csv_text([row[1:] for row in ROWS], HEADER[1:]))
    with pytest.raises(InputError, match=r"part-5\.csv lacks 'ticket', which .*part-2\.csv has"):
        learn(parts)


def test_a_folder_with_images_is_no_table(parts):
    assert not is_photos(parts)
    save_image(parts / "cats" / "a.png", pixels(4, 4, 3))
    assert is_photos(parts)


def test_a_digest_follows_the_parts_alone(parts):
    sources = (str(parts), f"{parts}/*.csv")
    before = list(map(digest, sources))
    write(parts / "sweep" / "results.csv", "a\n1\n")
    assert list(map(digest, sources)) == before
    write(parts / "part-2.csv", csv_text(ROWS[:25]).replace("T001", "T999"))
    assert not set(map(digest, sources)) & set(before)


def test_commands_read_them_and_guard_them(parts, tmp_path, capsys):
    book = workbook(tmp_path / "t.xlsx", {"Old": [HEADER, *FILLED[:9]], "7": [HEADER, *FILLED]})
    run = str(tmp_path / "run")
    common = ["--target", "label", "--epochs", "1", "--workers", "1", "--quiet"]
    assert main(["train", "--data", str(book), "--sheet", "7", "--out", run, *common]) == 0
    printed = []
    for data in ([str(book), "--sheet", "7"], [str(parts)]):
        capsys.readouterr()
        assert main(["predict", run, "--id", "ticket", "--data", *data]) == 0
        assert main(["eval", run, "--data", *data]) == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    for data in (parts, parts / "*.csv"):
        assert main(["predict", run, "--data", str(data), "--out", f"{parts}/part-2.csv"]) == 2
        assert "which is the file of --data" in capsys.readouterr().err
    sweep = ["sweep", "--grid", "seed=1,2", "--out", f"{run}s", "--", "train"]
    assert main([*sweep, "--data", f"{parts}/*.csv", *common[:4]]) == 0
    assert len(pandas.read_csv(f"{run}s/results.csv").query("status == 'done'")) == 2


def test_features_made_by_threads_have_the_same_bits(tmp_path, monkeypatch):
    path = write(tmp_path / "t.csv", csv_text(ROWS, HEADER))
    expected = whole(learn(path, features="rich"))
    monkeypatch.setattr(read, "BLOCK_FEATURES", 1)
    monkeypatch.setattr(read, "MIN_BLOCK_ROWS", 3)
    assert np.array_equal(whole(learn(path, features="rich")), expected)
