"""Arrays with their channels first, and later arrays of another type than training's."""

import numpy as np
import pytest

from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from tests.data.making import pixels, whole

IMAGES = pixels(6, 8, 8, 3)


def seen(data):
    """Return the inputs as a data layer sees them."""
    values = whole(data)
    return values / 255 if values.dtype == np.uint8 else values


@pytest.mark.parametrize("shape", [(8, 8, 3), (8, 8, 1), (8, 12, 3), (8, 8, 13)])
@pytest.mark.parametrize("in_file", [True, False])
def test_channels_may_come_first(shape, in_file, tmp_path):
    images = pixels(6, *shape)
    source = images.transpose(0, 3, 1, 2).copy()
    if in_file:
        np.save(tmp_path / "x.npy", source)
        source = tmp_path / "x.npy"
    data = load_dataset(source, ReadOptions(target_kind="none"))
    np.testing.assert_array_equal(whole(data), images)
    for later in (source, images):
        again = load_like(later, data.preprocessing, ReadOptions())
        np.testing.assert_array_equal(whole(again), images)


def test_shape_settles_where_the_channels_are():
    grey = pixels(6, 1, 20, 30)
    with pytest.raises(InputError, match="--shape 20x30x1 or --signals"):
        load_dataset(grey, ReadOptions(target_kind="none"))
    for shape, read in (((20, 30), (20, 30, 1)), ((1, 20, 30), (1, 20, 30))):
        data = load_dataset(grey, ReadOptions(target_kind="none", shape=shape))
        assert data.preprocessing.shapes["x"] == read


@pytest.mark.parametrize("first", [IMAGES, IMAGES / 255, IMAGES * 1.0, IMAGES.astype(int)])
@pytest.mark.parametrize("later", [IMAGES, IMAGES * 1.0, IMAGES.astype(int)])
def test_levels_mean_the_same_in_any_type(first, later):
    data = load_dataset(first, ReadOptions(target_kind="none"))
    again = load_like(later, data.preprocessing, ReadOptions())
    np.testing.assert_allclose(seen(again), seen(data), rtol=1e-6)


def test_fractions_and_flags():
    for first, later in ((IMAGES, IMAGES / 255), (IMAGES % 2, IMAGES % 2 * 1.0)):
        data = load_dataset(first, ReadOptions(target_kind="none"))
        again = load_like(later, data.preprocessing, ReadOptions())
        np.testing.assert_allclose(seen(again), seen(data), rtol=1e-6)


@pytest.mark.parametrize(
    ("first", "later"), [(IMAGES, IMAGES - 128.0), (IMAGES * 1.0, IMAGES / 255)]
)
def test_values_on_another_scale_are_refused(first, later):
    preprocessing = load_dataset(first, ReadOptions(target_kind="none")).preprocessing
    with pytest.raises(InputError, match="but the model learnt from"):
        load_like(later, preprocessing, ReadOptions())
