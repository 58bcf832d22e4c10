import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mptrain.data import prefetcher
from mptrain.data.arrays.access import take
from mptrain.data.load import load_dataset
from mptrain.data.order import shuffled
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.splits import held_out
from mptrain.errors import InputError
from tests.data.making import pixels, save_image, whole, write


@given(st.integers(1, 3000), st.integers(0, 2**40), st.integers(0, 50))
def test_an_epoch_has_every_sample_once_however_it_is_cut(count, seed, epoch):
    order = shuffled(np.arange(count), count, seed, epoch)
    assert sorted(order) == list(range(count))
    assert (shuffled(np.arange(count // 2, count), count, seed, epoch) == order[count // 2 :]).all()


def test_sorted_classes_are_mixed_as_by_a_true_shuffle():
    for epoch in range(3):
        classes = shuffled(np.arange(50_000), 50_000, 0, epoch) // 5000
        assert (np.diff(classes) == 0).mean() == pytest.approx(0.1, abs=0.01)
        assert classes.reshape(-1, 100).mean(1).std() == pytest.approx(0.287, rel=0.15)


@given(
    st.lists(st.integers(1, 60), min_size=2, max_size=6), st.floats(0.05, 0.4), st.integers(0, 9)
)
def test_a_split_is_stratified_and_leaves_every_class_to_train_on(sizes, share, seed):
    classes = np.random.default_rng(seed).permutation(
        np.repeat(range(len(sizes) + 1), [*sizes, 40])
    )
    held = held_out(len(classes), classes, share, seed)
    assert held.sum() == round(share * len(classes))
    for number, size in enumerate(sizes):
        assert abs(held[classes == number].sum() - share * size) <= 2
        assert not held[classes == number].all()


def test_a_split_keeps_a_photograph_on_one_side(tmp_path):
    for seed in range(4):
        save_image(tmp_path / f"{seed}.png", np.full((8, 8, 1), seed, np.uint8))
    parts = load_dataset(tmp_path, ReadOptions(patch=(4, 4))).split(0.25, 0)
    train, val = (set(part.take(np.arange(len(part)))["x"].ravel()) for part in parts)
    assert (len(train), len(val), train & val) == (3, 1, set())
    with pytest.raises(InputError, match="too little to train on"):
        held_out(4, None, 0.9, 0)


@pytest.mark.parametrize("shared", [False, True])
def test_streamed_loads_hold_what_was_asked_for(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(prefetcher, "WORKING_SET_BYTES", 7 * 12)
    images = pixels(50, 2, 2, 3)
    data = load_dataset(write(tmp_path / "a.raw", images.tobytes()), ReadOptions(shape=(2, 2, 3)))
    streamed = prefetcher.Prefetcher(data, shared, 1, 50)
    requests = [np.random.default_rng(seed).integers(150, size=7) for seed in range(5)]
    assert streamed.capacity == 7 and data.fingerprint == data.shared().fingerprint
    for (arrays, rows), ids in zip(streamed.loads(requests), requests, strict=True):
        np.testing.assert_array_equal(arrays["x"][rows], images[ids % 50])
    found = [arrays["x"][rows] for arrays, rows in streamed.in_order()]
    np.testing.assert_array_equal(np.concatenate(found), images)


def test_statistics_are_those_of_the_training_rows():
    values = (pixels(40, 3, 2, 2) + np.array([1e5, 0])).astype(np.float32)
    train, _ = load_dataset(values, ReadOptions()).split(0.25, 0)
    kept = values[train.subset].astype(np.float64)
    np.testing.assert_allclose(train.statistics("x", False)[0], kept.mean(0).transpose(2, 0, 1))
    mean, deviation = train.statistics("x", by_channel=True)
    np.testing.assert_allclose(mean.ravel(), kept.mean((0, 1, 2)))
    np.testing.assert_allclose(deviation.ravel(), kept.std((0, 1, 2)))


def test_noise_has_its_deviation_and_depends_on_the_sample_and_epoch_alone():
    grey = np.full((4, 64, 64, 3), 128, np.uint8)
    data = load_dataset(grey, ReadOptions(target_kind="numbers", degrade="noise:0.1"))
    noise = (take(data.arrays["x"], np.arange(8)) - 128.0).reshape(8, -1) / 255
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.1), abs=0.001)
    assert abs(np.corrcoef(noise) - np.eye(8)).max() < 0.04
    again = take(pickle.loads(pickle.dumps(data)).arrays["x"], np.array([5]))
    np.testing.assert_array_equal((again.ravel() - 128.0) / 255, noise[5])
    np.testing.assert_array_equal(whole(data, "y"), grey)


def test_downscaling_averages_squares():
    small = pixels(3, 4, 5, 3) // 2
    large = small.repeat(2, 1).repeat(2, 2) + np.tile([[[0]], [[2]]], (4, 10, 3)).astype(np.uint8)
    data = load_dataset(large, ReadOptions(target_kind="numbers", degrade="downscale:2"))
    np.testing.assert_array_equal(whole(data), small + 1)
    with pytest.raises(InputError, match="downscale:4 does not divide images of 8x10"):
        load_dataset(large, ReadOptions(target_kind="numbers", degrade="downscale:4"))
