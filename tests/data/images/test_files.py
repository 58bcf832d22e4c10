"""Pages, the cache of decoded images, and the boxes and sound that no task learns."""

import json
import os
import shutil
import stat
import wave

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from mptrain.data.images import decoded
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from tests.data.making import pixels, save_image, whole, write

PAGES = pixels(3, 16, 24)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_a_page_must_be_chosen(suffix, tmp_path):
    first, *others = map(Image.fromarray, PAGES)
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=others, lossless=True)
    with pytest.raises(InputError, match="3 pages or frames: choose one with --page"):
        load_dataset(tmp_path, ReadOptions())
    with pytest.raises(InputError, match="only 3 pages"):
        load_dataset(tmp_path, ReadOptions(page=4))
    data = load_dataset(tmp_path, ReadOptions(page=2))
    for each in (data, load_like(tmp_path, data.preprocessing, ReadOptions())):
        np.testing.assert_array_equal(whole(each)[0, :, :, 0], PAGES[1])


@pytest.mark.parametrize(("marked", "comes_first"), [(True, True), (True, False), (False, False)])
def test_a_thumbnail_is_no_page(marked, comes_first, tmp_path):
    photo = Image.fromarray(PAGES[0])
    frames = [(photo, 0), (photo.resize((16, 16) if marked else (6, 4)), int(marked))]
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for frame, subfile_type in reversed(frames) if comes_first else frames:
            frame.save(file, "TIFF", tiffinfo={254: subfile_type})
            file.newFrame()
    photo.save(tmp_path / "b.jpg", "MPO", save_all=True, append_images=[photo])
    np.testing.assert_array_equal(whole(load_dataset(tmp_path, ReadOptions()))[0, ..., 0], PAGES[0])


def test_a_shape_of_two_numbers_keeps_the_channels(tmp_path):
    for channels in (1, 3):
        save_image(tmp_path / f"{channels}.png", pixels(9, 9, channels))
        assert whole(load_dataset(tmp_path, ReadOptions(shape=(4, 6)))).shape[1:] == (
            4,
            6,
            channels,
        )


def test_the_cache_is_private_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("MPTRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(decoded, "MIN_KEPT_BYTES", 0)
    monkeypatch.setattr(decoded, "MAX_CACHE_BYTES", 25_000)
    cache = tmp_path / "cache/data"

    def use(name, side=100):
        if not (tmp_path / name).exists():
            save_image(tmp_path / name / "1.png", pixels(side, side))
        for folder in cache.glob("*"):  # So that a coarse clock tells the uses apart.
            os.utime(folder, (folder.stat().st_mtime - 10,) * 2)
        data = load_dataset(tmp_path / name, ReadOptions())
        np.testing.assert_array_equal(whole(data)[0, ..., 0], pixels(side, side))
        return sorted(os.path.basename(note.read_text()) for note in cache.glob("*/source"))

    assert [use(name) for name in "abac"] == [["a"], ["a", "b"], ["a", "b"], ["a", "c"]]
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert use("large", side=200) == ["a", "c"]
    shutil.rmtree(tmp_path / "a")
    assert use("c") == ["c"]
    for folder in cache.iterdir():
        os.utime(folder, (0, 0))
    assert use("b") == ["b"] and len(list(cache.iterdir())) == 1


YOLO = "0 0.5 0.5 0.2 0.25\n3 0.1 0.9 0.1 0.1\n"
VOC = "<annotation><object><bndbox><xmin>1</xmin></bndbox></object></annotation>"
COCO = json.dumps({"images": [{"file_name": "1.png"}], "annotations": [{"bbox": [1, 2, 3, 4]}]})


@pytest.mark.parametrize(
    ("photo", "annotation", "text", "data", "options"),
    [
        ("images/1.png", "labels/1.txt", YOLO, ".", {}),
        ("images/train/1.png", "labels/train/1.txt", YOLO, "images/train", {}),
        ("train/images/1.png", "train/labels/1.txt", YOLO, "train", {}),
        ("p/1.png", "p/1.txt", YOLO, "p", {}),
        ("p/1.png", "q/1.txt", YOLO, "p", {"labels": "q"}),
        ("p/1.png", "q/1.txt", YOLO, "p", {"targets": "q", "target_kind": "masks"}),
        ("p/1.png", "data.yaml", "train: p\nnames: [cat]\n", "data.yaml", {}),
        ("JPEGImages/1.png", "Annotations/1.xml", VOC, ".", {}),
        ("JPEGImages/1.png", "Annotations/1.xml", VOC, "JPEGImages", {}),
        ("train2017/1.png", "annotations/instances.json", COCO, "train2017", {}),
        ("p/1.png", "p/_annotations.coco.json", COCO, "p", {}),
        ("p/1.png", "coco.json", COCO, "p", {"labels": "coco.json"}),
        ("p/1.png", "coco.json", COCO, "coco.json", {}),
        ("p/1.png", "b.csv", "file,class,xmin,ymin,xmax,ymax\n1.png,a,1,1,2,2", "p", None),
        ("p/1.png", "b.csv", "label,bbox_x,bbox_y,bbox_w,bbox_h,image\na,1,1,2,2,1.png", "p", None),
        ("p/1.png", "b.csv", 'image,bbox,label\n1.png,"[1, 1, 2, 2]",a', "p", None),
    ],
)
def test_boxes_are_refused(photo, annotation, text, data, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(tmp_path / photo, pixels(4, 4))
    write(tmp_path / annotation, text)
    options = {"labels": annotation} if options is None else options
    with pytest.raises(InputError, match=r"boxes \(object detection\) are not supported"):
        load_dataset(data, ReadOptions(**options))


def test_classes_may_have_boxes_beside_them(tmp_path):
    for name in ("cat", "dog"):
        save_image(tmp_path / name / "1.png", pixels(4, 4))
        write(tmp_path / name / "1.xml", VOC)
    assert load_dataset(tmp_path, ReadOptions()).preprocessing.labels["y"] == ("cat", "dog")


@pytest.mark.parametrize("data", [".", "dog", "dog/1.WAV", "*/*.wav"])
@pytest.mark.parametrize("shape", [None, (2, 2, 1)])
def test_sound_is_refused(data, shape, tmp_path):
    write(tmp_path / "meta.csv", "file,label\n1.WAV,dog\n")
    (tmp_path / "dog").mkdir()
    with wave.open(str(tmp_path / "dog/1.WAV"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(400))
    with pytest.raises(InputError, match="sound, which is not supported"):
        load_dataset(tmp_path / data, ReadOptions(shape=shape))


def test_a_table_among_the_photos_is_not_passed_over(tmp_path):
    save_image(tmp_path / "1.png", pixels(4, 4))
    write(tmp_path / "_classes.csv", "filename,label\n1.png,cat\n")
    with pytest.raises(InputError, match="give it as --labels"):
        load_dataset(tmp_path, ReadOptions())
    write(tmp_path / "_classes.csv", "filename,class,xmin,ymin,xmax,ymax\n1.png,cat,0,0,1,1\n")
    with pytest.raises(InputError, match="table of boxes"):
        load_dataset(tmp_path, ReadOptions())
    assert len(load_dataset(tmp_path, ReadOptions(target_kind="none"))) == 1


def test_dim_photos_are_stretched_for_a_classifier(tmp_path):
    for name in ("a", "b"):
        save_image(tmp_path / name / "1.png", pixels(8, 8) % 9)
    data = load_dataset(tmp_path, ReadOptions())
    np.testing.assert_allclose(whole(data)[0, ..., 0], pixels(8, 8) % 9 / 12 * 255, atol=0.51)
    again = load_like(tmp_path, data.preprocessing, ReadOptions())
    np.testing.assert_array_equal(whole(again), whole(data))


@pytest.mark.parametrize(("trained_top", "new_top"), [(16, 257), (257, 1)])
def test_images_of_another_depth_are_refused(trained_top, new_top, tmp_path):
    for name, top in (("train", trained_top), ("new", new_top)):
        for seed in range(3):
            save_image(tmp_path / name / f"{seed}.png", pixels(8, 8, seed=seed) * np.uint16(top))
    preprocessing = load_dataset(tmp_path / "train", ReadOptions()).preprocessing
    assert len(load_like(tmp_path / "train", preprocessing, ReadOptions())) == 3
    with pytest.raises(InputError, match="another range of values"):
        load_like(tmp_path / "new", preprocessing, ReadOptions())
    assert len(load_like(tmp_path / "new", preprocessing, ReadOptions(allow_drift=True))) == 3
