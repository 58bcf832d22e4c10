"""Labels from a table, and subfolders that are the parts of a data set."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import mptrain
from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import ReadOptions
from tests.data.images.making import COLOURS, noisy, save, write_classes

TRAIN = "train --shape 4x4x3 --lr 0.05 --batch-size 4 --epochs 40 --block-size 300 --out run"


@pytest.fixture
def loaded(command):
    for n in (1, 2, 3):
        save(f"photos/{n}.png", noisy(80 * n, (4, 4), n))

    def load(text, **options):
        Path("labels.csv").write_bytes(text.encode())
        return load_dataset("photos", ReadOptions(labels="labels.csv", **options))

    return load


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n1.png,sea lion\n2.png,cat\n3.png,sea lion\n",
        "\ufeffSpecies;Photo\r\ncat;2.PNG\r\nsea lion;1.PNG\r\n sea lion ;3.png\r\n;\r\n",
        "id,breed\n3,sea lion\n2,cat\n1,sea lion\n4,dog\n",
        ",path,size,class\n1,C:\\photos\\2.png,5,cat\n2,./1.png,5,sea lion\n3,a/3.jpg,6,sea lion\n",
    ],
)
def test_one_label_for_each(loaded, text):
    data = loaded(text)
    assert data.preprocessing.labels["y"] == ("cat", "sea lion")
    assert data.files == ["1.png", "2.png", "3.png"] and data.arrays["y"].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "target_kind"),
    [
        ("file,tags\n1.png,a;b\n2.png,b\n3.png,\n", None),
        ('file,tags\n1.png,"b, a"\n2.png,b\n3.png,\n', None),
        ("file,tags\n1.png,a\n2.png,b\n1.png,b\n3.png,\n", None),
        ("file,a,b\n1.png,1,1\n2.png,0,1\n3.png,0,0\n", None),
        ("file,tags\n1.png,a b\n2.png,b\n3.png,\n", "label_sets"),
    ],
)
def test_several_labels_for_each(loaded, text, target_kind):
    data = loaded(text, target_kind=target_kind)
    assert data.preprocessing.target_kind == "label_sets" and data.preprocessing.label_names == (
        "a",
        "b",
    )
    assert data.arrays["y"][:, 0, 0].tolist() == [[1, 1], [0, 1], [0, 0]]


def test_numbers_and_a_chosen_column(loaded):
    text = "file,age,kind\n1.png,1.5,a\n2.png,20,b\n3.png,-3,a\n"
    assert loaded(text, target="age", target_kind="numbers").arrays["y"].ravel().tolist() == [
        1.5,
        20,
        -3,
    ]
    assert loaded(text, target="kind").preprocessing.labels["y"] == ("a", "b")


@pytest.mark.parametrize(
    "text",
    [
        "file,price\n1.png,1200.5\n2.png,20\n3.png,-3\n",
        'file,price\n,$\n1.png,"$1,200.50"\n2.png,$20\n3.png,($3)\n',
        "file;price\n1.png;1.200,5\n2.png;20,0\n3.png;-3\n",
        "file\tprice\n1.png\t1 200.5\n2.png\t２０\n3.png\t−3\n",
    ],
)
@pytest.mark.parametrize("target_kind", [None, "numbers"])
def test_quantities_are_read_as_in_any_table(loaded, text, target_kind):
    data = loaded(text, target_kind=target_kind)
    assert data.preprocessing.target_kind == "numbers"
    assert data.arrays["y"].ravel().tolist() == [1200.5, 20, -3]


def test_several_columns_of_numbers_are_quantities(loaded):
    data = loaded("file,x,y\n1.png,4,5\n2.png,6,7\n3.png,8,9\n", target="x,y")
    assert data.arrays["y"][:, 0, 0].tolist() == [[4, 5], [6, 7], [8, 9]]


@pytest.mark.parametrize(
    ("cells", "options", "target_kind", "kept", "notice"),
    [
        (("7", "30", "7"), {}, "classes", 3, "--task regress overrides it"),
        (("1.5", "n/a", "2"), {}, "numbers", 2, "left out 1 of 3 images"),
        (
            ("4", "-1", "2"),
            {"target_kind": "numbers", "missing": "-1"},
            "numbers",
            2,
            "such as '2.png'",
        ),
        (("EU", "NA", "AS"), {}, "classes", 3, ""),
        (("cat", "n/a", "dog"), {}, "classes", 2, "left out 1 of 3 images"),
        (("cat", "?", "dog"), {"missing": "?"}, "classes", 2, "left out 1 of 3 images"),
    ],
)
def test_a_guess_or_a_missing_label_is_said(
    loaded, cells, options, target_kind, kept, notice, caplog
):
    caplog.set_level("INFO", "mptrain")
    data = loaded("file,label\n1.png,{}\n2.png,{}\n3.png,{}\n".format(*cells), **options)
    assert (
        data.preprocessing.target_kind == target_kind
        and len(data) == kept
        and notice in caplog.text
    )


def test_a_cell_that_is_no_number_is_named(loaded):
    with pytest.raises(mptrain.InputError, match="'very old' in data row 3"):
        loaded("file,age\n9.png,1\n1.png,1\n2.png,very old\n3.png,4\n", target_kind="numbers")


def test_a_photo_without_a_row_is_left_out(loaded):
    assert loaded("file,label\n1.png,a\n3.png,b\n").files == ["1.png", "3.png"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,age,kind\n1.png,1,a\n2.png,2,b\n", "--target must name the column"),
        ("file,label\n7.png,a\n8.png,b\n", "no column of labels.csv names the images"),
        ("file,label\n1.png,a\n2.png,\n3.png,b\n", "gives 2.png no labels"),
        ("file;age\n1.png;1,5\n2.png;2\n", "--task regress or --task multilabel"),
        ("1.png,a\n2.png,b\n3.png,c\n", "seems to have no header"),
    ],
)
def test_refusals(loaded, text, cause):
    with pytest.raises(mptrain.InputError, match=cause):
        loaded(text)


def test_several_labels_from_training_to_scores(command):
    truths = np.random.default_rng(0).random((40, 3)) < 0.5
    lines = ["file,tags"]
    for n, row in enumerate(truths):
        save(f"set/{'train' if n < 30 else 'test'}/{n}.png", noisy(60 + 130 * row, (4, 4), n))
        lines.append(f"{n}.png,{'|'.join(np.array(list(COLOURS))[row])}")
    Path("tags.csv").write_text("\n".join(lines))
    assert command.json(f"{TRAIN} --data set --labels tags.csv --net dense:3")["test_error"] == 0
    rows = command.rows("predict run --data set/test")
    for row, truth in zip(rows, truths[30:], strict=True):
        assert row["prediction"] == ";".join(sorted(np.array(list(COLOURS))[truth]))
    facts = command.json("eval run --data set/test --labels tags.csv")
    reds = [float(row["probability_red"]) for row in rows]
    assert facts["per_class"]["red"]["auc"] == roc_auc_score(truths[30:, 0], reds)
    assert facts["all_right"] == 1


def test_subfolders_are_the_splits(command):
    for count, part in enumerate(("Test", "valid", "train"), start=1):
        write_classes(f"set/{part}", count, seed=10 * count)
    assert command.json(f"{TRAIN} --data set --net dense:3")["test_error"] == 0
    assert "9 training, 6 validation, 3 test" in command.log
    command.run(f"{TRAIN} --data set --net dense:3 --resume")
    assert "done already" in command.log
    command.run(f"{TRAIN} --data set --net dense:3 --val-split 0.34 --overwrite")
    assert "6 training, 3 validation, 3 test" in command.log
