"""A damaged file is read or refused. Nothing else may happen."""

import io

import duckdb
import numpy as np
import pytest

from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from tests.data.making import (
    cifar_bytes,
    csv_text,
    damaged,
    idx_bytes,
    orders,
    pixels,
    save_image,
    whole,
    write,
)


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def parquet(folder):
    with duckdb.connect() as base:
        text = write(folder / "rows.csv", csv_text(orders(12)))
        base.read_csv(str(text)).write_parquet(str(folder / "rows.parquet"))
    return (folder / "rows.parquet").read_bytes()


IMAGES = pixels(3, 4, 5)
# How to make each file, and how many damaged copies to try.
FILES = {
    "a.idx": (lambda _: idx_bytes(IMAGES), 400),
    "floats.idx": (lambda _: idx_bytes(IMAGES.astype(np.float32)), 400),
    "a.idx.gz": (lambda _: idx_bytes(IMAGES, packed=True), 400),
    "a.bin": (lambda _: cifar_bytes(pixels(2, 32, 32, 3), [1, 2]), 200),
    "a.npy": (lambda _: saved(np.save, IMAGES), 400),
    "a.npz": (lambda _: saved(np.savez_compressed, x=IMAGES, y=["a", "b", "a"]), 400),
    "a.png": (lambda folder: save_image(folder / "b.png", IMAGES[0]).read_bytes(), 200),
    "a.csv": (lambda _: csv_text(orders(12)).encode(), 60),
    "a.parquet": (parquet, 30),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_damaged_files(name, tmp_path):
    make, count = FILES[name]
    content = make(tmp_path)
    random = np.random.default_rng(0)
    refused = 0
    read_options = ReadOptions(target="label" if name in ("a.csv", "a.parquet") else None)
    load_dataset(write(tmp_path / name, content), read_options)
    for _ in range(count):
        try:
            data = load_dataset(write(tmp_path / name, damaged(content, random)), read_options)
        except InputError:
            refused += 1
            continue
        assert np.isfinite(whole(data)).all()
        for array, labels in data.preprocessing.labels.items():
            assert set(whole(data, array)) <= set(range(len(labels)))
    assert refused > count / 10


CELLS = [
    "",
    " ",
    "NA",
    "-",
    "0",
    "1",
    "2",
    "1.5",
    "1,5",
    "1,234",
    "1.234",
    "1e400",
    "-inf",
    "1e29",
    "a",
    "A",
    "=a",
    "yes",
    "No",
    "3 kg",
    "1.5 kg",
    "2024-01-05",
    "01/02/2024",
    "13/02/2024",
    "0000-00-00",
    "2024-01-05 99:99",
    "5%",
    "9" * 30,
    "\0",
    '"',
    "1e-320",
    "nan",
    "Total",
]


def test_tables_of_odd_cells():
    random = np.random.default_rng(0)
    learnt = 0
    for _ in range(1500):
        table = {
            name: list(random.choice(random.choice(CELLS, random.integers(1, 5)), 12))
            for name in ("v", "w", "label")
        }
        target_kind = [None, None, "classes", "numbers"][random.integers(4)]
        try:
            data = load_dataset(table, ReadOptions(target="label", target_kind=target_kind))
        except InputError:
            continue
        learnt += 1
        assert np.isfinite(whole(data)).all() and np.isfinite(whole(data, "y")).all()
    assert 100 < learnt < 1400
