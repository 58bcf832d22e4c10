import io

import numpy as np
import safetensors.numpy

from mptrain.net.tensor_file import write_tensors


def test_it_writes_the_bytes_that_the_library_does():
    values = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
    tensors = {"b.w": values, "a": values.T, "none": values[:0], "z": np.arange(3), "B": values[0]}
    for length in range(8):
        notes = {"key": '{"é": 1}'.encode("unicode_escape").decode() + "x" * length}
        write_tensors(file := io.BytesIO(), tensors, notes)
        plain = {name: np.ascontiguousarray(each) for name, each in tensors.items()}
        assert file.getvalue() == safetensors.numpy.save(plain, notes)
