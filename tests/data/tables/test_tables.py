import gzip
import logging

import duckdb
import numpy as np
import pytest
from msgspec.structs import replace

from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from tests.data.making import FORMS, HEADER, csv_text, orders, whole, write

ROWS = orders()


@pytest.fixture
def learn(tmp_path):
    def learn(content, name="table.csv", target="label", **options):
        return load_dataset(write(tmp_path / name, content), ReadOptions(target=target, **options))

    return learn


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = write(tmp_path_factory.mktemp("clean") / "clean.csv", csv_text(ROWS))
    return load_dataset(path, ReadOptions(target="label"))


def without_spellings(record):
    """A model remembers how its file was spelt, and nothing else may differ."""
    columns = tuple(replace(column, spelling=None) for column in record.table.columns)
    return replace(record, table=replace(record.table, columns=columns))


def assert_same(found, clean):
    assert without_spellings(found.preprocessing) == without_spellings(clean.preprocessing)
    for name in "xy":
        np.testing.assert_array_equal(whole(found, name), whole(clean, name))


def column_of(cells, separator=","):
    """A table with those cells as `v`, and a label."""
    rows = [[cell, "ab"[row % 2]] for row, cell in enumerate(cells)]
    return csv_text(rows, ["v", "label"], delimiter=separator)


def test_columns_are_measured_on_the_training_rows_alone(clean):
    train, _ = clean.split(0.2, 0)
    kind, day, amount, count = clean.preprocessing.table.columns
    assert (kind.categories, day.kind) == (("bleu clair é", "dark green", "red"), "date")
    amounts = np.array([row[3] for row in ROWS])
    assert (amount.mean, amount.deviation) == (
        amounts[train.subset].mean(),
        amounts[train.subset].std(),
    )
    features = whole(clean)[:, 0, 0]
    np.testing.assert_array_equal(features[:, 2], [row[1] == "red" for row in ROWS])
    np.testing.assert_allclose(features[:, 4], (amounts - amount.mean) / amount.deviation, 1e-6)
    np.testing.assert_array_equal(features[:, 6], [row[4] == "" for row in ROWS])
    assert count.marked and not features[3, 5]


def test_validation_rows_leave_no_trace(clean, learn):
    rows = [list(row) for row in ROWS]
    for row in clean.split(0.2, 0)[1].subset:
        rows[row][1] = "purple"
        rows[row][3] = "" if row % 2 else 1e6
    # The profiles describe all rows, but no feature is made from them.
    tables = (data.preprocessing.table for data in (learn(csv_text(rows)), clean))
    changed, unchanged = ([replace(own, profile=None) for own in each.columns] for each in tables)
    assert changed == unchanged


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_as_the_clean_file(form, clean, learn, tmp_path):
    assert_same(learn(FORMS[form](ROWS)), clean)
    assert_same(load_like(tmp_path / "table.csv", clean.preprocessing, ReadOptions()), clean)


@pytest.mark.parametrize("name", ["A [1]*.CSV", "it's.tsv", "table.txt", "table.csv.gz"])
def test_any_file_name(name, clean, learn):
    content = csv_text(ROWS).encode()
    assert_same(learn(gzip.compress(content) if name.endswith("gz") else content, name), clean)


def test_parquet_and_columns_in_memory(clean, tmp_path):
    text = write(tmp_path / "t.csv", csv_text(ROWS))
    path = tmp_path / "a=1" / "[t].parquet"
    path.parent.mkdir()
    with duckdb.connect() as base:
        base.read_csv(str(text)).write_parquet(str(path))
    columns = dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))
    columns["count"] = np.array([np.nan if cell == "" else cell for cell in columns["count"]])
    for source in (path, columns):
        assert_same(load_dataset(source, ReadOptions(target="label")), clean)
        assert_same(load_like(source, clean.preprocessing, ReadOptions()), clean)


def test_columns_are_matched_by_name(clean, tmp_path):
    header = ["extra", *(f" {name.upper()}" for name in reversed(HEADER))]
    path = write(tmp_path / "t.csv", csv_text([["?!", *reversed(row)] for row in ROWS], header))
    assert_same(load_like(path, clean.preprocessing, ReadOptions()), clean)


@pytest.mark.parametrize(
    ("cells", "separator", "flag", "means"),
    [
        (["1,234", "2,500"], ",", "decimal", {"point": 1867, "comma": 1.867}),
        (["1.234", "2.500"], ";", "decimal", {"point": 1.867, "comma": 1867}),
        (["01/02/1970", "01/04/1970"], ",", "date_order", {"mdy": 2, "dmy": 60.5}),
    ],
)
def test_an_ambiguous_column_names_its_flag(cells, separator, flag, means, learn):
    content = column_of(cells * 2, separator)
    with pytest.raises(InputError, match=f"'v'.*{cells[0]}.*row 1.*--{flag.replace('_', '-')}"):
        learn(content, val_split=0)
    for way, mean in means.items():
        table = learn(content, val_split=0, **{flag: way}).preprocessing.table
        assert table.columns[0].mean == pytest.approx(mean)


def test_a_point_in_a_file_of_commas_is_a_decimal_point(learn):
    table = learn(column_of(["1.234", "2.500"] * 2), val_split=0).preprocessing.table
    assert table.columns[0].mean == pytest.approx(1.867)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1,5", "2,25"], "number"),
        (["1.5", "-", "2", "#DIV/0!"], "number"),
        (["1", "2", "3+"], "category"),
        (["None", "Some"], "category"),
        (["1.2.3", "1.2.4"], "category"),
    ],
)
def test_kinds(cells, kind, learn):
    assert learn(column_of(cells * 6)).preprocessing.table.columns[0].kind == kind


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("v,label\n", "no rows"),
        ("v,lable\n1,a\n", "no column 'label'.*is it 'lable'"),
        ("v,v,label\n" + "1,2,a\n2,3,b\n" * 5, "2 columns named 'v'"),
        ("Title\nv,label\n1,a\n\n1,5,b\n", "line 5 has more cells"),
        ("v,w,label\n1,2,a\n1,2", "line 3 has fewer cells"),
        ('v,label\n1,"a\n2,b\n', "line 2 has a quote"),
        ("v,label\né,a\n".encode("latin-1"), "not UTF-8"),
        ("v,label\n1,a\n".encode("utf-16"), "not UTF-8"),
        (column_of([1.5, 2.5, "3.5x", 4]), r"'3\.5x' in data row 3.*--missing.*--categorical"),
        (column_of([1.5, "2,5", 3.5, 4]), "'2,5' in data row 2"),
        (column_of([1, 2, "inf", 4]), "'inf' in data row 3"),
        (column_of([1, 2, "NA", "-inf", 4, 5]), "'-inf' in data row 4"),
        (column_of(["1.5 kg", "2 kg", "3"] * 3), "with a unit"),
        (column_of(["2024-01-05", "2024-01-06", "soon"] * 2), "'soon'.*not a date"),
        (column_of([7] * 10), "no column to learn from.*'v' is the same"),
        ("v,label\n1,\n2,NA\n", "empty in every row"),
        ("v,label\n1,5\n2,5\n", "same in every row"),
        ("v,label\n" + "".join(f"{n % 3},name{n}\n" for n in range(30)), "30 different texts"),
        (",".join(["label", *map(str, range(10_000))]), "limit is 10,000"),
        ("x" * 2_000_001, "line of over"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(content, cause, learn):
    with pytest.raises(InputError, match=cause):
        learn(content)


def test_what_is_left_out_is_named(learn, caplog):
    header = ["", "row number", "customer_id", "name", "same", "air index", "a, b", "label"]
    rows = [[n, n + 1, n * 7 % 31, f"n{n}x", 1, 1990 + n, n % 3, "ab"[n % 2]] for n in range(30)]

    def used(**options):
        table = learn(csv_text(rows, header), **options).preprocessing.table
        return [column.name for column in table.columns]

    assert used() == ["air index", "a, b"]
    assert "'row number', 'customer_id', 'name': each looks like an identifier" in caplog.text
    assert "'same': it is the same" in caplog.text and "column 1: it has no name" in caplog.text
    assert used(keep="Customer ID", drop="a, b,AIR_INDEX") == ["customer_id"]
    with pytest.raises(InputError, match="no column 'nme' for --drop"):
        used(drop="nme")


@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_order_of_the_rows_does_not_make_an_identifier_a_giveaway(learn, is_sorted):
    random = np.random.default_rng(0)
    users, patients = random.integers(20, size=(2, 2000))
    labels = patients % 2
    rows = np.column_stack([users, patients, random.integers(5, size=2000), labels])
    if is_sorted:
        rows = rows[np.argsort(labels, kind="stable")]
    data = learn(csv_text(rows.tolist(), ["user_id", "patient_id", "size", "label"]))
    assert [column.name for column in data.preprocessing.table.columns] == ["user_id", "size"]


@pytest.mark.parametrize(
    ("targets", "options", "target_kind", "labels"),
    [
        (["1", "2", "10"], {}, "classes", (1, 2, 10)),
        (["1.0", "0.0"], {}, "classes", (0, 1)),
        (["1", "2", "10"], {"target_kind": "numbers"}, "numbers", None),
        (["0.5", "1"], {}, "numbers", None),
        (["0.5", "1"], {"target_kind": "classes"}, "classes", ("0.5", "1")),
        (["01", "02"], {"categorical": "label"}, "classes", ("01", "02")),
        (["AA", "Aa", "None"], {}, "classes", ("AA", "Aa", "None")),
        (["Yes", "No", "No", "Yes", "yes", "NO"], {}, "classes", ("No", "Yes")),
        (["Yes", "yes"], {"categorical": "label"}, "classes", ("Yes", "yes")),
        (list(map(str, range(30))), {}, "numbers", None),
    ],
)
def test_the_kind_follows_from_the_target(targets, options, target_kind, labels, learn, tmp_path):
    rows = [[n % 7, targets[n % len(targets)]] for n in range(120)]
    data = learn(csv_text(rows, ["v", "label"]), **options)
    assert (data.preprocessing.target_kind, data.preprocessing.labels.get("y")) == (
        target_kind,
        labels,
    )
    assert_same(load_like(tmp_path / "table.csv", data.preprocessing, ReadOptions()), data)


def test_rows_without_a_target_are_counted_and_only_predicted(learn, tmp_path, caplog):
    rows = [[*row[:-1], "" if number < 2 else row[-1]] for number, row in enumerate(ROWS)]
    data = learn(csv_text(rows))
    assert len(data) == 58 and "left out 2 of the 60 rows" in caplog.text
    assert (
        len(load_like(tmp_path / "table.csv", data.preprocessing, ReadOptions(arrays=("x",)))) == 60
    )


def test_the_model_remembers_what_stands_for_missing(learn, caplog):
    caplog.set_level(logging.INFO, "mptrain")
    record = learn(column_of([1, 3, -999] * 4), missing="-999", val_split=0).preprocessing
    assert record.table.columns[0].mean == 2 and "filled 4 missing cells in 'v'" in caplog.text
    found = load_like({"v": np.array([-999, 1e9])}, record, ReadOptions(arrays=("x",)))
    assert whole(found)[:, 0, 0].tolist() == [[0, 1], [10, 0]]


def test_only_the_commonest_categories_are_kept(learn, caplog):
    cells = [f"c{n:03}x" for n in range(300) for _ in range(3 if n >= 44 else 2)]
    column = learn(column_of(cells), val_split=0).preprocessing.table.columns[0]
    assert column.categories == tuple(f"c{n:03}x" for n in range(44, 300))
    assert "300 categories" in caplog.text
