import gzip
import os
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError, RunError
from tests.data.making import cifar_bytes, idx_bytes, pixels, whole, write

IMAGES = pixels(6, 5, 4, 1)
LABELS = np.array([3, 1, 1, 7, 3, 7], np.uint8)
AUTOENCODE = ReadOptions(target_kind="none")


def test_raw_bytes(tmp_path):
    path = write(tmp_path / "images.raw", pixels(3, 5, 4, 3).tobytes())
    data = load_dataset(path, ReadOptions(shape=(5, 4, 3)))
    np.testing.assert_array_equal(whole(data), pixels(3, 5, 4, 3))
    assert data.preprocessing.target_kind == "none"
    with pytest.raises(InputError, match="give --shape"):
        load_dataset(path, ReadOptions())
    with pytest.raises(InputError, match="33 bytes are left over"):
        load_dataset(path, ReadOptions(shape=(7, 7, 3)))
    os.truncate(path, 70)
    with pytest.raises(RunError, match="became shorter"):
        whole(data)


def test_raw_file_past_4_gib(tmp_path):
    image = pixels(32, 32, 3)
    count = 2**32 // 3072 + 1000
    with open(tmp_path / "huge.raw", "wb") as file:
        file.seek((count - 1) * 3072)
        file.write(image.tobytes())
    data = load_dataset(tmp_path / "huge.raw", ReadOptions(shape=(32, 32, 3)))
    assert len(data) == count and not data.shared().resident
    first, last = data.take(np.array([0, count - 1], np.int32))["x"]
    assert not first.any() and (last == image).all()


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
        ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
        ("t10k-images.idx3-ubyte", "t10k-labels-idx1-ubyte.gz"),
        ("TRAIN-IMAGES.IDX3-UBYTE", "TRAIN-LABELS.IDX1-UBYTE"),
    ],
)
def test_idx_finds_its_labels(images, labels, tmp_path):
    write(tmp_path / "other-labels-idx1-ubyte", idx_bytes(LABELS[::-1]))
    write(tmp_path / labels, idx_bytes(LABELS, labels.endswith("gz")))
    path = write(tmp_path / images, idx_bytes(IMAGES[..., 0], images.endswith("gz")))
    data = load_dataset(path, ReadOptions())
    np.testing.assert_array_equal(whole(data), IMAGES)
    assert data.preprocessing.labels == {"y": (1, 3, 7)}
    assert whole(data, "y").tolist() == [1, 0, 0, 2, 1, 2]


def test_idx_of_floats_with_named_labels(tmp_path):
    values = np.linspace(-1, 1, 12, dtype=np.float32).reshape(6, 2)
    np.save(tmp_path / "names.npy", np.array(list("abcabc")))
    path = write(tmp_path / "features.idx", idx_bytes(values))
    data = load_dataset(path, ReadOptions(labels=str(tmp_path / "names.npy")))
    np.testing.assert_array_equal(whole(data)[:, 0, 0], values)
    assert data.preprocessing.labels == {"y": ("a", "b", "c")}


HUGE = struct.pack(">4I", 0x803, 2**31, 2**15, 2**15)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<!DOCTYPE html><html>404", "HTML page"),
        (b"\r\n\r\n\n  <html>404", "HTML page"),
        (b"", "not an IDX file"),
        (idx_bytes(IMAGES)[:9], "inside its header"),
        (idx_bytes(IMAGES)[:-1], "does not hold the 120 bytes"),
        (idx_bytes(IMAGES, packed=True)[:-12], "damaged gzip"),
        (gzip.compress(idx_bytes(IMAGES) + bytes(2**26), 1), "does not hold"),
        (HUGE, "does not hold"),
        (gzip.compress(HUGE + bytes(1000)), "does not hold"),
    ],
    ids=range(9),
)
def test_idx_is_refused_before_its_size_is_allocated(content, cause, tmp_path):
    path = write(tmp_path / "train-images-idx3-ubyte.gz", content)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            load_dataset(path, ReadOptions())
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_cifar_10_and_100(tmp_path):
    images = pixels(6, 32, 32, 3)
    for number, part in ((1, slice(4)), (2, slice(4, 6))):
        write(tmp_path / f"data_batch_{number}.bin", cifar_bytes(images[part], LABELS[part]))
    write(tmp_path / "test_batch.bin", cifar_bytes(images[:1], LABELS[:1]))
    write(tmp_path / "train.bin", cifar_bytes(images, LABELS * 0, LABELS * 10))
    for path, labels in ((tmp_path, (1, 3, 7)), (tmp_path / "train.bin", (10, 30, 70))):
        data = load_dataset(path, ReadOptions())
        np.testing.assert_array_equal(whole(data), images)
        assert data.preprocessing.labels == {"y": labels}
    with pytest.raises(InputError, match="has the label 70"):
        load_dataset(write(tmp_path / "a.bin", cifar_bytes(images, LABELS * 10)), ReadOptions())
    with pytest.raises(InputError, match="whole number of CIFAR records"):
        load_dataset(write(tmp_path / "a.bin", bytes(5000)), ReadOptions())


@pytest.mark.parametrize("kind", ["<f4", ">f4", "<f8", "<f2", "<i8", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_numpy_files_of_any_type_and_order(kind, order, tmp_path):
    values = np.asarray(pixels(6, 3, 2, 2), kind, order=order)
    np.save(tmp_path / "x.npy", values)
    np.savez_compressed(tmp_path / "all.npz", X=values, y=LABELS / 2)
    for name, target_kind in (("x.npy", "none"), ("all.npz", "numbers")):
        data = load_dataset(tmp_path / name, ReadOptions())
        np.testing.assert_array_equal(whole(data), values)
        assert data.preprocessing.target_kind == target_kind
        assert whole(data).dtype == (np.uint8 if kind == "u1" else np.float32)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [[1.0], [np.nan]]}, "NaN or infinite value, in row 1"),
        ({"x": [[1e300]]}, "NaN or infinite"),
        ({"x": np.ones((3, 2)), "y": [0, 1]}, "3 of x and 2 of y"),
        ({"x": np.ones((3, 2)), "y": [4, 4, 4]}, "2 to 65,536 classes, not 1"),
        ({"x": np.ones((0, 2))}, "no samples"),
        ({"x": np.ones((1,) * 5)}, "must be N×features"),
        ({"x": [["a"]]}, "must hold numbers"),
        ({"x": np.array([[{}]])}, "Python objects"),
        ({"images": [[1]]}, "no array named x, only: images"),
    ],
)
def test_bad_arrays(arrays, cause, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        load_dataset(tmp_path / "bad.npz", ReadOptions())


def test_a_numpy_header_cannot_ask_for_memory(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (2**40, 8)}
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    for name in ("x.npy", "x.npz"):
        with pytest.raises(InputError, match="shorter than its header declares"):
            load_dataset(tmp_path / name, AUTOENCODE)


def test_other_data_is_matched_to_the_training_data():
    record = load_dataset((IMAGES, LABELS), ReadOptions()).preprocessing
    assert whole(load_like((IMAGES[:2], [7.0, 3.0]), record, ReadOptions()), "y").tolist() == [2, 1]
    with pytest.raises(InputError, match="the class 2, which the training data lacks"):
        load_like((IMAGES[:2], [1, 2]), record, ReadOptions())
    with pytest.raises(InputError, match="are 4x4x1, but the model's are 5x4x1"):
        load_like((IMAGES[:, 1:], LABELS), record, ReadOptions())


def test_what_is_no_data(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    for name, cause in [
        ("absent.npz", "does not exist"),
        ("pipe.csv", "not a file"),
        (write(tmp_path / "book.ods", b"PK").name, "save it as .xlsx"),
        (write(tmp_path / "t.csv", "a,b\n1,2\n").name, "--target must name.*'a', 'b'"),
        (write(tmp_path / "notes" / "a.txt", "").parent.name, "holds no images"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_dataset(tmp_path / name, ReadOptions())
