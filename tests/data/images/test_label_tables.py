"""Lists of labels however they are written, counts, and one table for several folders."""

import csv
import itertools
import json

import numpy as np
import pytest

from mptrain.data.images.labels.lists import split_cells, split_like
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from tests.data.making import pixels, save_image, whole

SETS = [["dry"], ["wet"], ["torn"], ["plain"], ["dry", "torn"], ["wet", "torn"]]
JOINERS = [" ", ",", ", ", ";", "; ", "|", " | ", "/", " / ", "+", " + ", " & ", " and ", "、"]
WRITERS = [joiner.join for joiner in JOINERS] + [
    json.dumps,
    repr,
    lambda own: repr(tuple(own)),
    lambda own: str(np.array(own)),
    lambda own: "{" + ",".join(own) + "}",
    lambda own: "[" + ", ".join(own) + "]",
]


@pytest.mark.parametrize("write", WRITERS)
def test_every_way_to_write_a_list(write):
    found = split_cells(map(write, SETS), False, "the test")
    assert [found[write(own)] for own in SETS] == SETS
    known = {label for own in SETS for label in own}
    assert split_like(write(["plain", "wet"]), known) == ["plain", "wet"]


@pytest.mark.parametrize(
    "names",
    [
        ["sea lion", "lion", "sea otter", "cat"],
        ["oak", "red oak", "maple", "red maple"],
        ["red car", "blue car", "green car", "red van", "blue van", "green van"],
        ["Lyon, France", "Nice, France", "Bern, Switzerland"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "ostrich"],
        ["AC/DC", "T-shirt/top", "C++", "salt and pepper", "R&B", "(none)", "A+", "A"],
    ],
)
def test_names_stay_whole(names):
    assert split_cells(names, False, "the test") == {name: [name] for name in names}


def test_names_within_lists_stay_whole():
    sets = [["sea lion"], ["Lyon, France"], ["sea lion", "Lyon, France"], ["crème", "sea lion"]]
    for write in ("; ".join, json.dumps, repr):
        found = split_cells(map(write, sets), False, "the test")
        assert [found[write(own)] for own in sets] == sets


def test_labels_that_never_occur_alone():
    cells = [
        " ".join([weather, *others])
        for weather in ("clear", "haze")
        for count in (1, 2, 3)
        for others in itertools.combinations(("road", "water", "farm"), count)
    ]
    assert split_cells(cells, False, "the test")["haze road farm"] == ["haze", "road", "farm"]


def test_a_name_that_may_be_a_list_is_refused():
    cells = ["hot", "dog", "hot dog"]
    with pytest.raises(InputError, match="--task classify or --task multilabel"):
        split_cells(cells, False, "the test")
    assert split_cells(cells, True, "the test")["hot dog"] == ["hot", "dog"]


def write_table(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return ReadOptions(labels=str(path))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(120):
        save_image(folder / f"{number:03}.png", pixels(2, 2, seed=number))
    return folder


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("count", np.arange(120) % 6, "numbers"),
        ("apples", np.random.default_rng(0).poisson(1.5, 120), "numbers"),
        ("age", np.arange(120) % 60, "numbers"),
        ("y", np.arange(120) * 7 + 100, "numbers"),
        ("digit", np.arange(120) % 10, "classes"),
        ("breed", np.arange(120) % 40, "classes"),
        ("group", np.array(["0-9", "10-19", "over 20"])[np.arange(120) % 3], "classes"),
        ("Target", np.array(["0", "4", "12", "0 4", "12 4", "0 12"] * 20), "label_sets"),
        ("label", np.array(["['a']", "['b']"] * 60), "classes"),
    ],
)
def test_the_task_of_a_column(photos, tmp_path, name, values, kind):
    # The names have lost their zeros, as in a spreadsheet.
    read_options = write_table(tmp_path / "labels.csv", ["id", name], enumerate(values))
    data = load_dataset(photos, read_options)
    assert (data.preprocessing.target_kind, len(data)) == (kind, 120)
    again = load_like(photos, data.preprocessing, read_options)
    np.testing.assert_array_equal(whole(again, "y"), whole(data, "y"))


def test_targets_are_matched_by_name(photos, tmp_path):
    rows = [(f"{number:03}.png", number + 0.5, -number) for number in range(120)]
    write_table(tmp_path / "a.csv", ["file", "u", "v"], rows)
    data = load_dataset(photos, ReadOptions(labels=str(tmp_path / "a.csv"), target="u,v"))
    swapped = write_table(tmp_path / "b.csv", ["v", "u", "file"], [row[::-1] for row in rows])
    again = load_like(photos, data.preprocessing, swapped)
    np.testing.assert_array_equal(whole(again, "y"), whole(data, "y"))


@pytest.mark.parametrize("by_path", [True, False])
def test_one_table_for_folders_whose_photos_share_names(tmp_path, by_path, caplog):
    labels = {"train": ["cat", "dog", "Cat.", "cat"], "val": ["ｄｏｇ", "cat"]}
    rows = []
    for part, own in labels.items():
        for number, label in enumerate(own):
            save_image(tmp_path / part / f"{number}.png", pixels(2, 2))
            rows.append((f"{part}/{number}.png" if by_path else f"{number}.png", part, label))
    read_options = write_table(tmp_path / "labels.csv", ["file", "split", "animal"], rows)
    caplog.set_level("INFO", "mptrain")
    train = load_dataset(tmp_path / "train", read_options)
    val = load_like(tmp_path / "val", train.preprocessing, read_options)
    assert train.preprocessing.labels["y"] == ("cat", "dog")
    assert whole(train, "y").tolist() == [0, 1, 0, 0] and whole(val, "y").tolist() == [1, 0]
    assert not caplog.text
