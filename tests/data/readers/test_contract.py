"""What every reader must do. A new one is found by itself, and fails until it has an example."""

import importlib
import os

import msgspec
import numpy as np
import pytest

from mptrain.data.load import load_dataset, load_like, load_own_size
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.sources import all_readers, files_of, reader_of
from mptrain.errors import InputError
from tests.data.making import whole
from tests.data.readers import examples
from tests.processes import run_python

# The reader of sound only refuses.
NAMES = sorted(all_readers().keys() - {"sound"})


@pytest.fixture(params=NAMES)
def example(request, tmp_path):
    name = request.param
    write = getattr(examples, name, None)
    write = write or importlib.import_module(f"tests.data.readers.example_{name}").example
    source, options, inputs = write(tmp_path)
    return all_readers()[name], source, ReadOptions(**options), inputs


def test_it_alone_fits_its_example_best(example):
    reader, source, read_options, _ = example
    assert reader_of(source, read_options) is reader
    others = (other for other in all_readers().values() if other is not reader)
    best_other = max(other.matches(source, read_options) for other in others)
    assert reader.matches(source, read_options) > best_other


def test_a_stored_model_reads_it_as_training_did(example):
    _, source, read_options, inputs = example
    data = load_dataset(source, read_options)
    if inputs is not None:
        np.testing.assert_array_equal(whole(data).ravel(), inputs.ravel())
    stored = msgspec.json.decode(msgspec.json.encode(data.preprocessing), type=Preprocessing)
    for again in (
        load_like(source, stored, ReadOptions()),
        *load_own_size(source, stored, ReadOptions()),
    ):
        for name in data.arrays:
            np.testing.assert_array_equal(whole(again, name), whole(data, name))


def test_each_array_has_the_form_of_its_kind(example):
    _, source, read_options, _ = example
    data = load_dataset(source, read_options)
    for name, array in data.arrays.items():
        kind = data.preprocessing.kind_of(name)
        if kind == "labels":
            assert array.dtype == np.int32 and array.shape == (len(data),)
        else:
            sides_of_one = {"image": 0, "sequence": 1, "vector": 2}[kind]
            assert array.dtype in (np.uint8, np.float32) and len(array.shape) == 4
            assert array.shape[1 : 1 + sides_of_one] == (1,) * sides_of_one


def test_it_names_its_files_and_refuses_them_when_emptied(example, tmp_path):
    _, source, read_options, _ = example
    written = {path for path in tmp_path.rglob("*") if path.is_file()}
    if not isinstance(source, os.PathLike):
        assert not written
        return
    assert set(map(str, written)) <= {str(file) for _, file in files_of("--data", source)}
    for path in written:
        path.write_bytes(b"")
    with pytest.raises(InputError):
        load_dataset(source, read_options)


def test_finding_the_readers_loads_nothing_heavy():
    script = "import sys, mptrain.data.sources as s; s.all_readers(); print(*sys.modules)"
    loaded = set(run_python("-c", script).stdout.split())
    assert "mptrain.data.readers.photos" in loaded
    assert not loaded & {"PIL", "duckdb", "openpyxl", "pandas", "mptrain.data.tables.read"}
