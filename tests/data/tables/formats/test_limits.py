"""A small file that describes a huge table gets a result, or a line that states the limit."""

import json

import duckdb
import openpyxl
import pytest
import scipy.sparse

from mptrain.data.tables.formats import json_values, parquet
from mptrain.errors import InputError
from mptrain.estimators.models import Regressor
from tests.data.making import write
from tests.data.tables.formats.reading import cells, rewritten, workbook

SPARSE = r"under 2% full is 5,000,000 cells"
SMALL = {"S": [["a", "y"], [1, 2], [3, 4]]}


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("".join(f'{{"k{n % 2000}": 1, "y": 2}}\n' for n in range(3000)), SPARSE),
        (json.dumps({f"k{n}": {str(n): 1} for n in range(3000)}), SPARSE),
        (json.dumps({"y": 1, "v": [0] * 9000}) + "\n{}" * 1000, SPARSE),
        (json.dumps({"y": 1, "v": [0] * 10_001}), "limit is 10,000"),
        (json.dumps({"y": 1, "v": "x" * 2_000_001}), "2,000,000 characters"),
        ('{"y": 1, "v": ' + "[" * 700 + "]" * 700 + "}", "limit is 32 levels"),
        ('{"y": 1, "v": ' + '{"a": ' * 700 + "1" + "}" * 701, "limit is 32 levels"),
        ('{"y": 1, "v": ' + '[{"a": ' * 300 + "1" + "}]" * 300 + "}", "limit is 32 levels"),
        (json.dumps({"y": 1, "k" * 2000: {"a": 1}}), "limit of 1,000 characters"),
    ],
    ids=range(9),
)
def test_json(content, limit, tmp_path):
    with pytest.raises(InputError, match=limit):
        cells(write(tmp_path / "t.jsonl", content))


def test_a_huge_object_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(json_values, "MAX_OBJECT_BYTES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        cells(write(tmp_path / "t.jsonl", '{"y": [' + "{}," * 10**6))


def sheet_of(path, filled, styled=()):
    book = openpyxl.Workbook()
    book.active.append(["a", "y"])
    for row, column, value in filled:
        book.active.cell(row + 1, column + 1, value)
    for row in styled:
        book.active.cell(row + 1, 16_384).number_format = "0.0"
    book.save(path)
    return path


def test_sparse_sheets(tmp_path):
    path = sheet_of(tmp_path / "t.xlsx", [(300 * n + 1, n, 1) for n in range(3000)])
    with pytest.raises(InputError, match=SPARSE):
        cells(path)
    path = sheet_of(path, [(1, 0, 1), (1, 1, 2), (10**6, 0, 3), (10**6, 1, 4)], range(500))
    assert cells(path) == {"a": ["1", "3"], "y": ["2", "4"]}


def test_a_merged_area_fills_no_empty_rows(tmp_path):
    area = b'</sheetData><mergeCells><mergeCell ref="B3:B1048576"/></mergeCells>'
    path = rewritten(workbook(tmp_path / "t.xlsx", SMALL), b"</sheetData>", area)
    assert cells(path)["y"] == ["2", "4"]


def test_a_workbook_that_unpacks_to_too_much(tmp_path):
    rows = b"<row/>" * 1_000_000 + b"</sheetData>"
    with pytest.raises(InputError, match=r"unpacks to 6,.* its limit is 4,194,304"):
        cells(rewritten(workbook(tmp_path / "t.xlsx", SMALL), b"</sheetData>", rows))


def test_parquet_with_more_cells_than_memory(tmp_path, monkeypatch):
    duckdb.sql("SELECT 1 AS y FROM range(100000)").write_parquet(str(tmp_path / "t.parquet"))
    monkeypatch.setattr(parquet, "usable_memory", lambda: 160_000)
    with pytest.raises(InputError, match="100,000 cells; this memory's limit is 10,000"):
        cells(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    ("shape", "limit"), [((10**5, 2**20), "limit is 10,000"), ((10**8, 9000), "when it is dense")]
)
def test_a_sparse_matrix_is_checked_before_it_is_made_dense(shape, limit):
    with pytest.raises(InputError, match=limit):
        Regressor().fit(scipy.sparse.coo_matrix(shape), [0, 1])
