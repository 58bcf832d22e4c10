"""Masks as people save them, and a segmentation from training to its scores."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter
from sklearn.metrics import f1_score, jaccard_score

from mptrain.data.images.mask_coding import class_numbers, learn_coding, read_mask
from tests.data.images.making import save, with_boxes

PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0] + [9, 9, 9] * 252 + [224, 224, 192]
RGB = np.array([(0, 0, 0), (0, 0, 255), (255, 200, 0)], np.uint8)


def blurred(pixels):
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(0.7)))


# The classes besides the background, a file's suffix, its pixels, and the classes' names.
FORMS = {
    "ones": (1, "png", lambda n: n, "0 1"),
    "white": (1, "png", lambda n: n * 255, "0 255"),
    "bits": (1, "png", lambda n: n > 0, "0 255"),
    "white in rgb": (1, "png", lambda n: np.dstack([n * 255] * 3), "0 255"),
    "16 bits": (1, "png", lambda n: n.astype(np.uint16) * 65535, "0 255"),
    "anti-aliased": (1, "png", lambda n: blurred(n * 255), "0 255"),
    "jpeg": (1, "jpg", lambda n: n * 255, "0 255"),
    "alpha": (1, "png", lambda n: np.dstack([n * 0 + 255] * 3 + [n * 255]), "0 255"),
    "numbers": (2, "png", lambda n: n, "0 1 2"),
    "levels": (2, "png", lambda n: np.array([0, 128, 255], np.uint8)[n], "0 128 255"),
    "colours": (2, "png", lambda n: RGB[n], "#000000 #0000ff #ffc800"),
    "smooth colours": (2, "png", lambda n: blurred(RGB[n]), "#000000 #0000ff #ffc800"),
}


def coded(paths):
    coding = learn_coding(map(read_mask, paths), "the test")
    return coding, [class_numbers(read_mask(path), coding, path) for path in paths]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_mask_gives_its_classes(tmp_path, form):
    classes, suffix, pixels, names = FORMS[form]
    truths = [with_boxes(seed, classes)[1] for seed in range(4)] + [np.zeros((9, 9), np.uint8)]
    paths = [f"{tmp_path}/{n}.{suffix}" for n in range(len(truths))]
    for path, numbers in zip(paths, truths, strict=True):
        save(path, pixels(numbers))
    coding, found = coded(paths)
    assert coding.names == names.split()
    assert max((a != b).mean() for a, b in zip(found, truths, strict=True)) < 0.005


@pytest.mark.parametrize("palette", [None, PALETTE])
def test_255_among_class_numbers_is_ignored(tmp_path, palette):
    numbers = with_boxes(0, 2)[1]
    numbers[:3] = 255
    save(tmp_path / "mask.png", numbers, palette)
    coding, [found] = coded([f"{tmp_path}/mask.png"])
    assert coding.values == (0, 1, 2) and np.array_equal(found, numbers)


def test_masks_of_one_set_may_be_written_differently(tmp_path):
    numbers = with_boxes(0)[1]
    save(tmp_path / "0.png", numbers)
    save(tmp_path / "1.png", numbers * 255)
    save(tmp_path / "2.png", 1 - numbers, [255, 255, 255, 0, 0, 0])
    coding, found = coded([f"{tmp_path}/{n}.png" for n in range(3)])
    assert coding.values == (0, 255) and all(np.array_equal(own, numbers) for own in found)


def write_set(folder, seeds, classes, palette=None):
    for seed in seeds:
        photo, numbers = with_boxes(seed, classes)
        save(f"photos/{folder}/{seed}.jpg", photo)
        save(f"masks/{folder}/{seed}.png", numbers if palette else numbers * 255, palette)


@pytest.mark.slow
def test_palette_masks_without_a_backbone(command):
    write_set("train", range(16), 2, PALETTE)
    write_set("val", range(20, 24), 2, PALETTE)
    flags = "--shape 32x32x3 --epochs 30 --lr 0.01"
    command.run(f"train --task segment --data photos --targets masks {flags} --out run")
    assert Image.open("run/preview.png").mode == "RGB"
    command.run("predict run --data photos/val --out made")
    made = [Image.open(f"made/{seed}.png") for seed in range(20, 24)]
    truths = [with_boxes(seed, 2)[1] for seed in range(20, 24)]
    assert [image.size[::-1] for image in made] == [own.shape for own in truths]
    assert made[0].getpalette() == PALETTE[:9]
    pair = [np.concatenate([np.ravel(own) for own in each]) for each in (truths, made)]
    facts = command.json("eval run --data photos/val --targets masks/val")
    assert facts["iou"] == pytest.approx(jaccard_score(*pair, labels=[1, 2], average="macro"))
    assert facts["dice"] == pytest.approx(f1_score(*pair, labels=[1, 2], average="macro"))
    assert facts["iou"] > 0.7


def test_binary_masks_with_a_backbone(command, backbone):
    write_set("all", range(16), 1)
    flags = f"--data photos/all --targets masks/all --backbone {backbone} --epochs 12 --lr 0.01"
    command.run(f"train --task segment {flags} --out run")
    assert command.json("eval run --data photos/all --targets masks/all")["iou"] > 0.7
    areas = []
    for threshold in (0.3, 0.7):
        command.run(f"predict run --data photos/all/0.jpg --out made --threshold {threshold}")
        mask = np.asarray(Image.open("made/0.png"))
        assert set(np.unique(mask)) == {0, 255}
        areas.append(mask.sum())
    assert areas[0] > areas[1]
    command.refuses("predict run --data photos/all --out masks/all", "masks/all")
    command.refuses("eval run --data photos/all", "masks in --targets")


def test_refusals(command):
    write_set("all", range(3), 1)
    train = "train --task segment --data photos/all --out run"
    command.refuses(train, "needs --targets")
    train += " --targets masks/all"
    save("masks/all/1.png", np.zeros((5, 5), np.uint8))
    command.refuses(train, "they must be of one size")
    Path("masks/all/1.png").unlink()
    command.refuses(train, "no masks named like 1.jpg")
    for n in range(3):
        save(f"masks/all/{n}.png", 0 * with_boxes(n)[1])
    command.refuses(train, "must show 2 to 255 classes")
