"""The shapes of JSON files, and which files of a folder make its table."""

import json

import pandas
import pytest

from mptrain.errors import InputError
from tests.data.making import write
from tests.data.tables.formats.reading import as_columns, cells

BODY = [[n * 7 % 5, f"k{n % 2}"] for n in range(6)]
FRAME = pandas.DataFrame(BODY, columns=["a", "y"])
RECORDS = FRAME.to_dict("records")
EXPECTED = as_columns(["a", "y"], BODY)
SHAPES = {
    "under a key": json.dumps({"count": 6, "items": RECORDS}),
    "under two keys": json.dumps({"answer": {"hits": RECORDS, "took": 3}}),
    "beside another array": json.dumps({"links": [{"next": None}], "items": RECORDS}),
    "in pages": "\n".join(json.dumps({"items": RECORDS[n : n + 3]}) for n in (0, 3)),
    "lists": json.dumps(FRAME.to_dict("list")),
    **{own: FRAME.to_json(orient=own) for own in ("columns", "index", "split")},
    "table": FRAME.to_json(orient="table", index=False),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_table_in_one_object(name, tmp_path):
    assert cells(write(tmp_path / "t.json", SHAPES[name])) == EXPECTED


def test_geojson(tmp_path):
    features = [{"properties": row, "geometry": {"coordinates": [3, 4]}} for row in RECORDS]
    found = cells(write(tmp_path / "t.json", json.dumps({"features": features})), "properties.y")
    assert found["properties.y"] == EXPECTED["y"]
    assert found["geometry.coordinates.1"] == ["4.0"] * 6


def test_several_arrays_of_rows_are_asked_about(tmp_path):
    path = write(tmp_path / "t.json", json.dumps({"train": RECORDS, "test": RECORDS[:2]}))
    with pytest.raises(InputError, match="'train', 'test': choose with --sheet train"):
        cells(path)
    assert cells(path, sheet="test") == as_columns(["a", "y"], BODY[:2])


def test_a_single_row_is_no_wrapper(tmp_path):
    path = write(tmp_path / "t.json", '{"y": 3, "items": [{"a": 1}, {"a": 2}]}')
    assert cells(path)["y"] == ["3"]


def test_null_and_an_empty_object_are_rows(tmp_path):
    assert cells(write(tmp_path / "t.jsonl", '{"y": 1}\nnull\n{}\n{"y": 2}\n')) == {
        "y": ["1", "", "", "2"]
    }


def test_a_numbered_json_file_is_a_part(tmp_path):
    write(tmp_path / "day-1.csv", "a,y\n1,2\n")
    write(tmp_path / "day-1.json", '{"rows": 1}')
    write(tmp_path / "day-2.json", '[{"a": 3, "y": 4}]')
    assert cells(tmp_path) == {"a": ["1", "3"], "y": ["2", "4"]}


def test_a_key_may_be_absent_from_a_part(tmp_path):
    write(tmp_path / "1.jsonl", '{"y": 1}\n')
    write(tmp_path / "2.jsonl", '{"y": 2, "a": 5}\n')
    write(tmp_path / "3.csv", "a,y\n6,3\n")
    assert cells(tmp_path) == {"y": ["1", "2", "3"], "a": ["", "5", "6"]}
    write(tmp_path / "4.jsonl", '{"other": 1}\n')
    with pytest.raises(InputError, match="lacks 'other'"):
        cells(tmp_path)


@pytest.mark.parametrize("pattern", ["", "**/*.csv", "**", "*/*.csv"])
def test_work_folders_are_passed_over_and_partitions_are_not(pattern, tmp_path):
    write(tmp_path / "_day=1" / "part.csv", "a,y\n1,2\n")
    write(tmp_path / "_temporary" / "part.csv", "a,y\n9,9\n")
    write(tmp_path / "_temporary" / "0" / "part.csv", "a,y\n9,9\n")
    assert cells(tmp_path / pattern) == {"a": ["1"], "y": ["2"], "_day": ["1"]}


@pytest.fixture
def delta(tmp_path):
    """A Delta Lake whose second commit replaces a file."""
    for name, value in (("old", 1), ("kept one", 2), ("new", 3)):
        (tmp_path / "a=1").mkdir(exist_ok=True)
        pandas.DataFrame({"y": [value]}).to_parquet(tmp_path / "a=1" / f"{name}.parquet")
    commits = [[("add", "old"), ("add", "kept%20one")], [("remove", "old"), ("add", "new")]]
    for version, actions in enumerate(commits):
        lines = (json.dumps({verb: {"path": f"a=1/{name}.parquet"}}) for verb, name in actions)
        write(tmp_path / "_delta_log" / f"{version:020}.json", "\n".join(lines))
    return tmp_path


@pytest.mark.parametrize("pattern", ["", "a=1", "**/*.parquet"])
def test_a_delta_lake_gives_its_current_rows(pattern, delta):
    assert cells(delta / pattern)["y"] == ["2", "3"]


def test_lakes_that_cannot_be_followed_are_refused(delta):
    vector = '{"add": {"path": "a=1/new.parquet", "deletionVector": {"cardinality": 1}}}'
    write(delta / "_delta_log" / f"{2:020}.json", vector)
    with pytest.raises(InputError, match="deletion vectors"):
        cells(delta)
    (delta / "_delta_log" / f"{0:020}.json").unlink()
    with pytest.raises(InputError, match="first commits are gone"):
        cells(delta)
    write(delta / "ice" / "data" / "1.csv", "a,y\n1,2\n")
    write(delta / "ice" / "metadata" / "v1.metadata.json", "{}")
    with pytest.raises(InputError, match="an Iceberg table"):
        cells(delta / "ice" / "data")
