"""Which photos are near copies, and which only look alike."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from mptrain.data.dataset import Dataset
from mptrain.data.images.copies import neighbours
from mptrain.data.images.copies.search import NearCopies
from mptrain.data.preprocessing import Preprocessing
from tests.data.images.copies import drawing
from tests.data.images.copies.drawing import cropped, drawn

ALTERATIONS = (
    lambda photo: photo,
    lambda photo: photo.resize((60, 50)),
    drawing.recompressed,
    lambda photo: ImageEnhance.Brightness(photo).enhance(1.25),
    lambda photo: ImageEnhance.Brightness(photo).enhance(0.6),
    lambda photo: cropped(photo, (0.1, 0, 0, 0)),
    lambda photo: cropped(photo, (0, 0.1, 0.1, 0)),
    lambda photo: cropped(photo, (0.1, 0.1, 0.1, 0.1)),
    lambda photo: drawing.shot_again(photo, np.random.default_rng(0)),
)


def dataset(photos, fit="stretch"):
    sized = [ImageOps.fit(p, (64, 64)) if fit == "crop" else p.resize((64, 64)) for p in photos]
    pixels = np.stack(sized).reshape(len(photos), 64, 64, -1)
    return Dataset({"x": pixels}, Preprocessing(shapes={"x": pixels.shape[1:]}))


def numbers(photos, fit="stretch"):
    return NearCopies(dataset(photos, fit)).numbers().tolist()


@pytest.mark.parametrize(("fit", "mode"), [("crop", "RGB"), ("stretch", "RGB"), ("crop", "L")])
def test_each_kind_of_copy_is_found_and_nothing_else(fit, mode):
    photos = [drawn(n, (80 + 2 * n, 100)).convert(mode) for n in range(30)]
    copies = [alter(photos[3 * n]) for n, alter in enumerate(ALTERATIONS)]
    assert numbers(photos + copies, fit) == [*range(30), *range(0, 27, 3)]
    others = [drawn(n).convert(mode) for n in range(100, 105)]
    is_seen = NearCopies(dataset(photos, fit)).has(dataset(copies + others, fit))
    assert is_seen.tolist() == [True] * len(copies) + [False] * len(others)


def test_a_fixed_camera_gives_no_copies_but_real_ones():
    random = np.random.default_rng(0)
    photos = [drawing.with_thing(drawn(0), random) for _ in range(40)]
    assert numbers([*photos, photos[7].resize((80, 70))]) == [*range(40), 7]
    more = [drawing.with_thing(drawn(0), random) for _ in range(10)]
    assert not NearCopies(dataset(photos)).has(dataset(more)).any()


def test_copies_are_found_whose_plain_ground_has_become_white():
    random = np.random.default_rng(0)
    photos = [drawing.with_thing(Image.new("RGB", (64, 64), (235,) * 3), random) for _ in range(30)]
    found = numbers(photos + [ImageEnhance.Brightness(photo).enhance(1.2) for photo in photos])
    assert found[:30] == list(range(30)) and np.equal(found[:30], found[30:]).sum() >= 27


def test_like_things_on_a_plain_ground_are_no_copies():
    random = np.random.default_rng(0)
    ground = Image.new("RGB", (64, 64), "white")
    photos = [drawing.with_thing(ground, random, (200, 0, 0)) for _ in range(30)]
    photos += [Image.new("RGB", (64, 64), (level,) * 3) for level in (10, 11, 200)]
    assert numbers(photos) == list(range(33))


def test_photos_that_are_all_alike_are_no_copies():
    random = np.random.default_rng(0)
    assert numbers([drawing.noisy(drawn(0), random) for _ in range(30)]) == list(range(30))


def test_a_long_burst_is_one_group():
    random = np.random.default_rng(0)
    burst = [drawing.shot_again(drawn(0), random) for _ in range(32)]
    assert numbers(burst + [drawn(n) for n in range(1, 120)]) == [0] * 32 + list(range(1, 120))


def test_a_slow_pan_does_not_chain_into_one_group():
    view = np.concatenate([drawn(n) for n in range(4)], 1)
    frames = [Image.fromarray(view[:, left : left + 80]) for left in range(0, 240, 3)]
    sizes = np.bincount(numbers(frames))
    assert 5 <= sizes.max() <= 10


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_many_points_are_compared_only_within_buckets(monkeypatch, spread):
    monkeypatch.setattr(neighbours, "BUCKET_SIZE", 64)
    compared = []
    least = neighbours._least
    monkeypatch.setattr(neighbours, "_least", lambda t, n: compared.append(t.size) or least(t, n))
    random = np.random.default_rng(0)
    points = np.tile(random.normal(0, spread, (1000, 16)), (2, 1))
    points = (points + random.normal(0, spread / 20, points.shape)).astype(np.float32)
    everyone = np.ones(2000, bool)
    first, second = neighbours.nearest(points, everyone, everyone, np.arange(2000), 1).T
    assert sum(compared) <= 2000 * 64 * neighbours.DEALS and (first != second).all()
    assert not spread or (abs(first - second) == 1000).mean() > 0.99
