"""Folders as people lay them out, and arrays that float32 or a writer could spoil."""

import logging
import os

import numpy as np
import pytest

from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError, RunError
from tests.data.making import pixels, save_image, whole, write


@pytest.fixture
def folder(tmp_path):
    """Makes those files, separated by spaces, in a folder whose own name looks like a pattern."""
    root = tmp_path / "set [1]"

    def make(names):
        for seed, name in enumerate(names.split()):
            if name.lower().endswith((".png", ".jpg")):
                save_image(root / name, pixels(4, 4, 3, seed=seed))
            else:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                write(root / name, "not an image")
        return root

    return make


def test_every_file_is_accounted_for(folder, caplog):
    caplog.set_level(logging.INFO, "mptrain")
    root = folder("a/1.png a/1.xml a/2.XML b/1.jpg b/1.NEF b/README .DS_Store notes/x.txt")
    assert len(load_dataset(root, ReadOptions())) == 2
    for words in ("2 .xml", "1 .nef", "1 without a suffix", "1 hidden", "1 .png, 1 .jpg"):
        assert words in caplog.text
    assert "'notes'" in caplog.text and "not a class" in caplog.text


@pytest.mark.parametrize("suffix", ["HEIC", "jxl", "dcm"])
def test_photos_in_other_formats_stop_the_run(suffix, folder, caplog):
    root = folder(f"a/1.png b/1.png b/2.{suffix} c/1.{suffix}")
    with pytest.raises(InputError, match=rf"\(2 \.{suffix.lower()}\), and 'c' has no.*--skip-bad"):
        load_dataset(root, ReadOptions())
    assert len(load_dataset(root, ReadOptions(skip_bad=True))) == 2
    assert f"2 .{suffix.lower()}" in caplog.text


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        ("train/a/1.png valid/a/1.png test/a/1.png", "--data .*train --val .*valid --test .*test$"),
        ("Training/1.png Testing/1.png", "--data .*Training --test .*Testing$"),
        ("seg_train/a/1.png seg_test/a/1.png seg_pred/1.png", "--data .*seg_train --test"),
        ("all/a/1.png all/b/1.png", "only one subfolder, 'all'.*--data .*all .*--task autoencode"),
    ],
)
def test_subfolders_that_are_not_classes(names, advice, folder):
    root = folder(names)
    with pytest.raises(InputError, match=advice):
        load_dataset(root, ReadOptions())
    assert len(load_dataset(root, ReadOptions(target_kind="none"))) == len(names.split())


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("Images/1.jpg Masks/1.png", "--task segment --data .*Images --targets .*Masks"),
        ("nut/good/1.png nut/bad/1.png bolt/good/1.png bolt/bad/1.png", "'bad' and 'good'"),
        ("a/1.png a/1_mask.png b/1.png b/1_mask.png", "files that end in _mask.png"),
    ],
)
def test_subfolders_that_may_not_be_classes(names, cause, folder):
    root = folder(names)
    with pytest.raises(InputError, match=cause):
        load_dataset(root, ReadOptions())
    assert len(load_dataset(root / "**", ReadOptions())) == len(names.split())


@pytest.mark.parametrize(
    "names",
    [
        "fold1/ant/1.png fold1/bee/1.png fold2/ant/1.png fold2/bee/1.png",
        "2024-05-01/ant/1.png 2024-05-01/bee/1.png 2024-05-02/bee/1.png",
        "ant/may/1.png ant/june/1.png bee/may/1.png",
        "ant/day1/1.png ant/day2/1.png bee/day1/1.png bee/day2/1.png",
    ],
)
def test_batches_above_or_below_the_classes(names, folder):
    root = folder(names)
    preprocessing = load_dataset(root, ReadOptions()).preprocessing
    assert preprocessing.labels["y"] == ("ant", "bee")
    again = load_like(root, preprocessing, ReadOptions())
    assert whole(again, "y").tolist() == ["bee" in name for name in again.files]


def test_a_train_can_be_a_class(folder):
    data = load_dataset(folder("train/1.png test_tube/1.png bus/1.png"), ReadOptions())
    assert data.preprocessing.labels["y"] == ("bus", "test_tube", "train")


def test_patterns_part_photos_from_their_masks(folder):
    root = folder("1.jpg 1.png 2.JPG 2.png")
    with pytest.raises(InputError, match=r"masks or copies.*give a pattern"):
        load_dataset(root, ReadOptions())
    assert len(load_dataset(root / "**", ReadOptions())) == 4
    for targets in (root / "*.png", root):
        data = load_dataset(
            root / "*.jpg", ReadOptions(target_kind="numbers", targets=str(targets))
        )
        assert data.files == ["1.jpg", "2.JPG"]
        np.testing.assert_array_equal(whole(data, "y")[1], pixels(4, 4, 3, seed=3))
    (root.parent / "link").symlink_to(root)
    with pytest.raises(InputError, match="--data and --targets name the same files"):
        load_dataset(root, ReadOptions(target_kind="numbers", targets=str(root.parent / "link")))
    with pytest.raises(InputError, match="holds no images"):
        load_dataset(root / "*.bmp", ReadOptions())
    with pytest.raises(InputError, match="a pattern can only name images"):
        load_dataset(root / "*.npy", ReadOptions())


@pytest.mark.parametrize("pattern", ["**/*.jpg", "*/*.jpg", "[ab]/?.jpg"])
def test_a_pattern_keeps_the_classes(pattern, folder):
    data = load_dataset(folder("a/1.jpg a/1.png b/1.jpg") / pattern, ReadOptions())
    assert (data.files, whole(data, "y").tolist()) == (["a/1.jpg", "b/1.jpg"], [0, 1])


@pytest.mark.parametrize("offset", [1.7e9, -4e12, 1_700_000_000])
def test_values_that_float32_would_flatten(offset, caplog):
    small = np.arange(20) % 7
    regress = ReadOptions(target_kind="numbers")
    for targets in (offset + small, np.column_stack([small, offset + small])):
        with pytest.raises(InputError, match="subtract their mean"):
            load_dataset((small, targets), regress)
    for targets in (offset + 1e8 * small, np.full(20, offset), 16_000_000 + small):
        load_dataset((small, targets), regress)
    assert not caplog.text
    with pytest.raises(InputError, match="float32 can hardly tell apart"):
        load_dataset((offset + small, small), regress)


def test_a_file_that_is_rewritten_while_it_is_streamed(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, pixels(9, 4))
    os.utime(path, (1, 1))
    data = load_dataset(path, ReadOptions())
    moved = path.rename(tmp_path / "moved.npy")
    np.testing.assert_array_equal(whole(data)[:, 0, 0], pixels(9, 4))
    np.save(moved, pixels(9, 4, seed=1))
    with pytest.raises(RunError, match=r"x\.npy was changed while it was being read"):
        whole(data)
