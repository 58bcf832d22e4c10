"""Which sheets are read, and what their cells give."""

import datetime

import openpyxl
import pandas
import pytest
import xlsxwriter

from mptrain.errors import InputError
from tests.data.tables.formats.reading import as_columns, cells, rewritten, workbook

HEADER = ["a", "b", "y"]
BODY = [[n % 7 + 1, n % 5 + 2, n * 3 % 11] for n in range(30)]


def split(titles):
    return {title: [HEADER, *BODY[10 * n : 10 * n + 10]] for n, title in enumerate(titles)}


@pytest.mark.parametrize(
    "titles",
    [["2022", "2023", "2024"], ["Sales Jan", "Sales Feb", "Sales March"], ["Q1", "Q2", "Q3"]],
)
def test_sheets_of_periods_are_one_table(titles, tmp_path):
    path = workbook(tmp_path / "t.xlsx", {"About": [["Our sales"]], **split(titles)})
    assert cells(path) == as_columns(HEADER, BODY)


def test_other_like_sheets_are_asked_about(tmp_path):
    path = workbook(tmp_path / "t.xlsx", split(["train", "test", "old"]))
    with pytest.raises(InputError, match=r"'train', 'test', 'old': name one with --sheet"):
        cells(path)
    assert cells(path, sheet="train, 2") == as_columns(HEADER, BODY[:20])
    assert cells(path, sheet="*") == as_columns(HEADER, BODY)


@pytest.mark.parametrize(
    "notes",
    [
        [["Column", "Meaning"], ["a", "A side"], ["y", "The price"]],
        [["y", "The price"], ["a", "A side"]],
        [["Predict"], ["y"]],
        [["group", "y"], ["all", 5.5], ["some", 4.5]],
    ],
)
@pytest.mark.parametrize("target", ["y", None, "y,b"])
def test_a_sheet_of_notes_is_passed_over(notes, target, tmp_path):
    path = workbook(tmp_path / "t.xlsx", {"Notes": notes, "Data": [HEADER, *BODY]})
    assert cells(path, target) == as_columns(HEADER, BODY)


def test_merged_cells_have_their_value_in_every_row(tmp_path):
    rows = [[f"land {n // 10}", f"town {n // 5}", n % 4] for n in range(20)]
    pandas.DataFrame(rows, columns=HEADER).set_index(["a", "b"]).to_excel(tmp_path / "t.xlsx")
    assert cells(tmp_path / "t.xlsx") == as_columns(HEADER, rows)
    sheet = [["A title"], HEADER, [7, None, 1], [None, None, 2], [3, 4, 5], [], ["A note"]]
    path = workbook(tmp_path / "t.xlsx", {"S": sheet}, ["A1:C1", "A3:B4", "A7:C8"])
    assert cells(path) == as_columns(HEADER, [[7, 7, 1], [7, 7, 2], [3, 4, 5]])


def with_formulas(path, result, number_format="General"):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        style = book.add_format({"num_format": number_format})
        sheet.write_row(0, 0, [*HEADER, "area"])
        for row, own in enumerate(BODY, 1):
            sheet.write_row(row, 0, own)
            sheet.write_formula(row, 3, f"=A{row + 1}*B{row + 1}", style, result(own))
        sheet.write_row(len(BODY) + 1, 0, ["Total", "=SUM(B2:B31)"])
    return path


@pytest.mark.parametrize(
    ("result", "number_format"), [(0, "General"), ("", "General"), (0, "0%"), (0, "yyyy-mm-dd")]
)
def test_formulas_that_were_never_calculated_are_refused(result, number_format, tmp_path):
    path = with_formulas(tmp_path / "t.xlsx", lambda row: result, number_format)
    with pytest.raises(InputError, match=r"cell D2 .* formula without a stored result"):
        cells(path)


def test_calculated_formulas_may_give_zero(tmp_path):
    path = with_formulas(tmp_path / "t.xlsx", lambda row: row[2])
    assert cells(path)["area"] == [str(row[2]) for row in BODY]
    path = rewritten(with_formulas(path, lambda row: 0), rb' fullCalcOnLoad="1"', b"")
    assert cells(path)["area"] == ["0"] * len(BODY)


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (45000, 27, "2023-03-15"),
        (45000, 31, "2023-03-15"),
        (45000, 58, "2023-03-15"),
        (0.5, 32, "12:00:00"),
        (1.25, "h:mm", "1 day, 6:00:00"),
        (1.25, "[h]:mm", "1 day, 6:00:00"),
        (45000.25, "h:mm", "2023-03-15 06:00:00"),
        (0, "yyyy-mm-dd", ""),
        (0, "h:mm", "00:00:00"),
        ("two\rlines", "General", "two lines"),
    ],
)
def test_what_a_cell_shows(value, number_format, text, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["v", "y"])
        sheet.write(1, 0, value, book.add_format({"num_format": number_format}))
        sheet.write(1, 1, 1)
    assert cells(tmp_path / "t.xlsx")["v"] == [text]


def test_every_error_is_a_missing_cell(tmp_path):
    errors = openpyxl.cell.cell.ERROR_CODES
    path = workbook(tmp_path / "t.xlsx", {"S": [["v", "y"], *([own, 1] for own in errors)]})
    assert cells(path)["v"] == [""] * len(errors)


def test_a_strict_workbook(tmp_path):
    path = workbook(tmp_path / "t.xlsx", {"S": [HEADER, [1, datetime.date(2024, 2, 3), "x"]]})
    usual = rb"http://schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/"
    rewritten(path, usual, rb"http://purl.oclc.org/ooxml/\1/")
    rewritten(path, rb't="n"><v>45325<', b't="d"><v>2024-02-03<')
    assert cells(path) == {"a": ["1"], "b": ["2024-02-03"], "y": ["x"]}
