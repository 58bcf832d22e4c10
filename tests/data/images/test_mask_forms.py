"""Masks that number their objects, and the masks and targets of photos with an orientation tag."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from tests.data.making import save_image, whole

COLOURS = np.random.default_rng(0).integers(40, 256, (400, 3)).astype(np.uint8)


def scene(seed, count, size=(32, 32)):
    """Return a mask with `count` squares, numbered from 1 and at random places."""
    random = np.random.default_rng(seed)
    numbers = np.zeros(size, np.uint8)
    columns = size[1] // 8
    for number, cell in enumerate(random.permutation(size[0] // 8 * columns)[:count], start=1):
        top, left = 8 * (cell // columns) + 1, 8 * (cell % columns) + 1
        side = random.integers(4, 7)
        numbers[top : top + side, left : left + side] = number
    return numbers


def load(folder, **options):
    options = {"target_kind": "masks", "targets": str(folder / "masks")} | options
    return load_dataset(folder / "photos", ReadOptions(**options))


def write_scenes(folder, counts, mask_of, photo_of=lambda numbers: (numbers > 0) * np.uint8(200)):
    scenes = [scene(seed, count) for seed, count in enumerate(counts)]
    for seed, numbers in enumerate(scenes):
        save_image(folder / f"photos/{seed:02}.png", photo_of(numbers))
        save_image(folder / f"masks/{seed:02}.png", mask_of(numbers, seed))
    return np.array(scenes)


@pytest.mark.parametrize("most", [4, 9])
@pytest.mark.parametrize(
    "mask_of",
    [
        lambda numbers, seed: numbers,
        lambda numbers, seed: numbers * np.uint8(20),
        lambda numbers, seed: (numbers > 0) * (numbers + np.uint16(40 * seed)),
        lambda numbers, seed: COLOURS[numbers] * (numbers > 0)[..., None],
        lambda numbers, seed: COLOURS[numbers + np.int32(10 * seed)] * (numbers > 0)[..., None],
    ],
)
def test_numbered_objects_are_one_class(tmp_path, mask_of, most):
    scenes = write_scenes(tmp_path, [1 + n % most for n in range(18)], mask_of)
    data = load(tmp_path)
    np.testing.assert_array_equal(whole(data, "y")[..., 1] > 0, scenes > 0)
    later = write_scenes(tmp_path / "later", [14], mask_of)
    read_options = ReadOptions(targets=str(tmp_path / "later/masks"))
    again = load_like(tmp_path / "later/photos", data.preprocessing, read_options)
    np.testing.assert_array_equal(whole(again, "y")[..., 1] > 0, later > 0)


@pytest.mark.parametrize("counts", [[3] * 12, [1, 2, 3] * 4])
def test_classes_that_look_different_stay(tmp_path, counts):
    scenes = write_scenes(tmp_path, counts, lambda numbers, _: numbers, COLOURS.__getitem__)
    np.testing.assert_array_equal(whole(load(tmp_path), "y").argmax(3), scenes)


def test_classes_of_several_objects_stay(tmp_path):
    write_scenes(tmp_path, range(5, 15), lambda numbers, _: (numbers > 0) * (numbers % 3 + 1))
    assert load(tmp_path).preprocessing.masks.values == (0, 1, 2, 3)


def test_as_many_like_objects_in_each_mask_need_the_flag(tmp_path):
    write_scenes(tmp_path, [4] * 12, lambda numbers, _: numbers)
    with pytest.raises(InputError, match="--mask-values objects"):
        load(tmp_path)
    assert len(load(tmp_path, mask_values="objects").preprocessing.masks.values) == 2
    assert len(load(tmp_path, mask_values="classes").preprocessing.masks.values) == 5


def write_turned(folder, size, on_stored, contrast=150):
    """Write a photo in each orientation, and return the masks as Pillow turns them."""
    upright = []
    for tag in range(1, 9):
        marked = scene(tag, 4, size) > 0
        noise = np.random.default_rng(tag).integers(60, size=size) if contrast else 0
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = tag
        save_image(folder / f"photos/{tag}.jpg", np.uint8(marked * contrast + noise), exif=exif)
        with Image.open(save_image(folder / "tagged.png", marked, exif=exif)) as tagged:
            upright.append(np.asarray(ImageOps.exif_transpose(tagged)))
        save_image(folder / f"masks/{tag}.png", marked if on_stored else upright[-1])
    resized = (Image.fromarray(own).resize((32, 32), Image.Resampling.NEAREST) for own in upright)
    return np.array([np.asarray(own) for own in resized])


@pytest.mark.parametrize("on_stored", [True, False])
@pytest.mark.parametrize("size", [(32, 32), (32, 48)])
@pytest.mark.parametrize("target_kind", ["masks", "numbers"])
def test_targets_of_turned_photos(tmp_path, size, on_stored, target_kind):
    upright = write_turned(tmp_path, size, on_stored)
    data = load(tmp_path, target_kind=target_kind, shape=(32, 32), fit="stretch")
    assert ((whole(data, "y")[..., -1] > 127) != upright).mean((1, 2)).max() < 0.02


def test_photos_without_edges_need_the_flag_unless_proportions_tell(tmp_path):
    upright = write_turned(tmp_path, (32, 32), True, contrast=0)
    with pytest.raises(InputError, match=r"orientation tag.*--target-orientation stored"):
        load(tmp_path)
    found = whole(load(tmp_path, target_orientation="stored"), "y")
    np.testing.assert_array_equal(found[..., 1] > 0, upright)
    upright = write_turned(tmp_path, (32, 48), True, contrast=0)
    found = whole(load(tmp_path, shape=(32, 32), fit="stretch"), "y")
    np.testing.assert_array_equal(found[..., 1] > 0, upright)
