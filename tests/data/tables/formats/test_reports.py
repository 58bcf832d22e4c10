"""A table is found among a report's headings, units, totals and notes, in CSV and in sheets."""

import csv

import pandas
import pytest

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.source import open_table
from mptrain.errors import InputError
from tests.data.tables.formats.reading import as_columns, cells, workbook

HEADER = ["area", "shop", "size", "y"]
NORTH = [["North", f"s{n}", 10 + n * 7 % 13, n * 5 % 11 + 0.5] for n in range(8)]
SOUTH = [["South", f"t{n}", 20 + n * 5 % 13, n * 3 % 11 + 0.25] for n in range(8)]
BODY = [*NORTH, *SOUTH]
UNITS = [None, None, "m²", "kg/day"]


def sums(rows, *labels):
    return [*labels, sum(row[2] for row in rows), sum(row[3] for row in rows)]


def by_area(*labels):
    north, south = ([own and own.format(area) for own in labels] for area in ("North", "South"))
    return [HEADER, *NORTH, sums(NORTH, *north), *SOUTH, sums(SOUTH, *south)]


@pytest.fixture(params=["csv", "xlsx"])
def saved(request, tmp_path):
    def save(rows):
        path = tmp_path / f"t.{request.param}"
        if request.param == "xlsx":
            return workbook(path, {"Report": rows})
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        return path

    return save


REPORTS = {
    "units": [HEADER, UNITS, *BODY],
    "descriptions and units": [HEADER, ["Area", "Name", "Floor", "Sales"], UNITS, *BODY],
    "pages": [HEADER, UNITS, *NORTH, HEADER, UNITS, *SOUTH],
    "subtotals": by_area("Subtotal", None),
    "totals of areas": [*by_area("{} Total", None), sums(BODY, "Grand Total", None)],
    "totals in the second column": [*by_area("{}", "Total"), sums(BODY, "All", "Total")],
    "totals before the name": by_area("Total {}", "all"),
    "a total on top": [HEADER, sums(BODY, "Total", None), *BODY],
    "statistics": [HEADER, *BODY, sums(BODY, "Total", None), ["Average", None, 20.4, 5.1]],
    "a mean": [HEADER, *BODY, [None] * 4, ["Mean", None, 20.4, 5.1]],
    "a sum in another language": [HEADER, *BODY, sums(BODY, "Yhteensä", "kaikki")],
    "a sum without a label": [HEADER, *BODY, sums(BODY, None, None)],
    "a source": [HEADER, *BODY, ["Source: our tills", " 2024"]],
    "footnotes": [HEADER, *BODY, ["* provisional", None, None, None], ["Closed in May of 2020"]],
    "a count of rows": [HEADER, *BODY, ["(16 rows)"]],
    "notes after a gap": [HEADER, *BODY, sums(BODY, "Sum", None), [], ["Draft"], [], ["Ask us"]],
}


@pytest.mark.parametrize("keep_empty", [False, True])
@pytest.mark.parametrize("name", REPORTS)
def test_stray_rows_are_left_out(name, keep_empty, saved):
    assert cells(saved(REPORTS[name]), keep_empty=keep_empty) == as_columns(HEADER, BODY)


LOOKALIKES = {
    "a brand": [*NORTH, ["South", "Total", 21, 3.5], *SOUTH, ["North", "Total", 12, 1.5]],
    "a title": [*NORTH, ["Total Recall", None, 21, 3.5], *SOUTH],
    "a name": [*BODY, ["Max", "u1", 21, 3.5]],
    "a large last row": [*BODY, ["West", "u1", 900, 800.5]],
    "a remark in the first row": [["West", "u1", "ND", None], *BODY],
    "a bound in the first row": [["West", "u1", "<5", "n.d."], *BODY],
    "a phrase that adds up by chance": [
        *([f"Total Recall {n}", "u1", 21, 3.5] for n in range(3)),
        *NORTH[:3],
        sums(NORTH[:3], "Total Eclipse", "u2"),
        *SOUTH,
    ],
    "a last row with only its text": [
        *([*row[:1], f"a shop of {row[2]} m²", *row[2:]] for row in BODY),
        [None, "a shop that is new", None, None],
    ],
    "a last row with one cell": [*BODY, ["North", None, None, None]],
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_rows_that_only_look_stray_stay(name, saved):
    rows = LOOKALIKES[name]
    assert cells(saved([HEADER, *rows]), keep_empty=True) == as_columns(HEADER, rows)


def test_a_title_of_two_cells_is_no_heading(saved):
    rows = [
        ["Printed by", "us", None, None, None],
        [*HEADER, None],
        *([*row, None] for row in BODY),
    ]
    assert cells(saved(rows)) == as_columns(HEADER, BODY)


def test_a_first_row_with_a_number_like_a_year_stays(saved):
    rows = [["a", 2000], ["b", 150], ["c", 320]]
    assert cells(saved([[None, "y"], *rows])) == {"y": ["2000", "150", "320"]}


def test_a_file_that_is_cut_short_has_no_note(tmp_path):
    (tmp_path / "t.csv").write_text("area,size,y\nNorth,1,2\nSouth,3,4\nNor")
    with pytest.raises(InputError, match="line 4 has fewer cells"):
        cells(tmp_path / "t.csv")


def test_an_empty_row_is_kept_for_predict_alone(saved):
    rows = [[None] * 4, *NORTH, [None] * 4, [None] * 4, *SOUTH]
    assert cells(saved([HEADER, *rows]), keep_empty=True) == as_columns(HEADER, rows)
    assert cells(saved([HEADER, *rows])) == as_columns(HEADER, BODY)


@pytest.mark.parametrize(
    ("top", "lower", "names"),
    [
        (["area", "Shop", None, "y"], [None, "id", "size", None], "area Shop.id Shop.size y"),
        (["A", None, "B", None], ["x", "z", "x", "y"], "A.x A.z B.x B.y"),
        (["area", "shop", "y", "y"], [None, None, 2023, 2024], "area shop y.2023 y.2024"),
        ([None, "Shop", "Shop", "Sold"], ["area", "id", "m2", "y"], "area Shop.id Shop.m2 Sold.y"),
    ],
)
def test_a_header_of_two_rows(top, lower, names, saved):
    assert cells(saved([["Our shops"], top, lower, *BODY])) == as_columns(names.split(), BODY)


@pytest.mark.parametrize("index", [None, "plot"])
def test_the_column_levels_of_pandas(index, tmp_path):
    levels = [("Soil", "ph"), ("Soil", "clay"), ("Sky", "rain"), ("Sky", "y")]
    rows = [[row[2], row[3], row[3] + 1, row[2] + 2] for row in BODY]
    frame = pandas.DataFrame(rows, [row[1] for row in BODY], pandas.MultiIndex.from_tuples(levels))
    frame.index.name = index
    frame.to_csv(tmp_path / "t.csv")
    frame.to_excel(tmp_path / "t.xlsx")
    expected = as_columns(map(".".join, levels), rows)
    for source in (frame, tmp_path / "t.csv", tmp_path / "t.xlsx"):
        found = cells(source, keep_empty=True)
        found.pop(index, None)
        assert found == expected
        table = open_table(source, ["y"], ReadOptions(target="y"))
        named = [table.names[n] for n in table.find_each("y,soil", "--drop")]
        assert named == ["Sky.y", "Soil.ph", "Soil.clay"]
