import numpy as np

from tests.tasks.examples import Example
from tests.training.runs import blobs


def saving(**shapes):
    def write():
        random = np.random.default_rng(0)
        arrays = {name: random.random((24, *sides), np.float32) for name, sides in shapes.items()}
        np.savez("data.npz", **{"y": np.arange(24) % 2} | arrays)

    return write


def images():
    np.savez("data.npz", **blobs(24, 0))


SHORT = {"data": "data.npz", "epochs": 2, "batch_size": 8}
EXAMPLES = {
    "classify": Example(images, SHORT),
    "regress": Example(saving(x=(5,), y=(2,)), SHORT),
    "autoencode": Example(images, SHORT | {"task": "autoencode"}),
    "image-to-image": Example(saving(x=(8, 8, 1), y=(16, 16, 1)), SHORT),
    "classify-signals": Example(saving(x=(32, 2)), SHORT | {"signals": True}),
    "regress-signals": Example(saving(x=(32, 2), y=(1,)), SHORT | {"signals": True}),
}
