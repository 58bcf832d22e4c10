import json
import zlib

import numpy as np
import pytest
import safetensors.numpy

from mptrain.errors import InputError
from mptrain.net import tensor_file
from mptrain.net.model import read_model, write_model
from mptrain.net.tensor_file import verify_checksum, write_tensors
from mptrain.online.model.storage import decode_model, encode_model
from tests.processes import ROOT

STORED = ROOT / "tests" / "stored"
VALUES = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
TENSORS = {"b.w": VALUES, "a": VALUES.T, "none": VALUES[:0], "z": np.arange(3), "B": VALUES[0]}


def written(path, notes):
    with open(path, "wb") as file:
        write_tensors(file, TENSORS, notes)
    with safetensors.safe_open(path, "np") as stored:
        return stored.metadata()


@pytest.mark.parametrize("length", range(8))
def test_the_library_reads_what_was_written(length, tmp_path):
    notes = {"key": '{"é": 1}' + "x" * length}
    assert written(tmp_path / "file", notes)["key"] == notes["key"]
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "file"), TENSORS)
    assert (tmp_path / "file").read_bytes()[0] % 8 == 0


def test_the_checksum_is_as_the_manual_defines_it(tmp_path):
    tensors = {
        name: ("I64" if name == "z" else "F32", tensor.shape, zlib.crc32(tensor.tobytes()))
        for name, tensor in TENSORS.items()
    }
    expected = zlib.crc32(json.dumps([{"key": "é"}, tensors], sort_keys=True).encode())
    assert int(written(tmp_path / "file", {"key": "é"})["checksum"], 16) == expected


def test_the_library_may_rewrite_a_file_but_not_change_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_file, "READ_BYTES", 7)
    path = tmp_path / "file"
    notes = written(path, {"key": "1"})
    tensors = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(tensors, path, notes)
    verify_checksum(path)
    for changed in (
        (tensors, notes | {"key": "2"}),
        (tensors | {"b.w": VALUES.reshape(5, 3)}, notes),
        (tensors | {"b.w": VALUES.view(np.int32)}, notes),
        (tensors | {"b.w": -VALUES}, notes),
    ):
        path.write_bytes(safetensors.numpy.save(*changed))
        with pytest.raises(ValueError, match="checksum"):
            verify_checksum(path)


def flips(content):
    """Yield copies with one bit changed, anywhere but in the name of the checksum's key."""
    key = content.index(b'"checksum"')
    for position in np.random.default_rng(0).integers(len(content), size=100):
        if not key < position <= key + len("checksum"):
            copy = bytearray(content)
            copy[position] ^= 1
            yield bytes(copy)


@pytest.mark.parametrize("name", ["model-1/amounts.safetensors", "checkpoint-1/last.safetensors"])
def test_a_network_with_a_changed_bit_is_refused(name, tmp_path):
    path = tmp_path / "model"
    write_model(path, read_model(STORED / name))
    read_model(path)
    for content in flips(path.read_bytes()):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"damaged|not a model"):
            read_model(path)


@pytest.mark.parametrize("name", ["online-model-1", "online-model-2"])
def test_a_sparse_model_with_a_changed_bit_is_refused(name):
    good = encode_model(decode_model((STORED / name / "model.safetensors").read_bytes()))
    assert encode_model(decode_model(good)) == good
    for content in flips(good):
        with pytest.raises(InputError, match="damaged"):
            decode_model(content)
