"""Small data, and ways to run on it and to read what a run left."""

import csv

import numpy as np
from safetensors.numpy import load_file

from mptrain.api.run import run_training
from mptrain.api.settings import gather_settings
from mptrain.runtime.pool import WorkerPool
from mptrain.training.run import Hooks
from tests.processes import wait_until, workers_of

SAMPLES = 300
MLP = "dense:16 relu dense:3"
# It draws at random and keeps statistics: all that a resume or a rank could get wrong.
CONVNET = "conv:4:3 batchnorm relu maxpool:2 dropout:0.2 dense:3"
TIMES = ("seconds", "compute_seconds", "samples_per_second")


def blobs(count, seed, shape=(8, 8, 3), classes=3):
    """Noisy images around one pattern for each class."""
    patterns = np.random.default_rng(0).uniform(100, 156, (classes, *shape))
    random = np.random.default_rng(seed)
    labels = random.permutation(count) % classes
    images = patterns[labels] + random.normal(0, 50, (count, *shape))
    return {"x": images.clip(0, 255).astype(np.uint8), "y": labels}


def run(hooks=None, **settings):
    """A run in this thread, with no workers to wait for."""
    return run_training(gather_settings(settings), WorkerPool(), hooks=hooks and Hooks(**hooks))


def flags(**settings):
    words = []
    for key, value in settings.items():
        words += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])]
    return words


def rows(folder):
    """metrics.csv, with numbers as numbers."""
    with open(folder / "metrics.csv", newline="") as file:
        return [
            {key: float(cell) if cell and key != "action" else cell for key, cell in row.items()}
            for row in csv.DictReader(file)
        ]


def column(folder, key):
    return [row[key] for row in rows(folder)]


def untimed(values):
    return {key: value for key, value in values.items() if key not in TIMES}


def tensors(folder, name="last"):
    return load_file(folder / f"{name}.safetensors")


def bits(folder, name="last"):
    return {key: values.tobytes() for key, values in tensors(folder, name).items()}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_run(one, other):
    assert bits(one) == bits(other)
    assert (one / "best.safetensors").read_bytes() == (other / "best.safetensors").read_bytes()
    assert list(map(untimed, rows(one))) == list(map(untimed, rows(other)))


def assert_close_runs(one, other, tolerance=2e-4):
    np.testing.assert_allclose(column(one, "train_loss"), column(other, "train_loss"), tolerance)
    ours = tensors(one)
    theirs = tensors(other)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], tolerance, tolerance, err_msg=name)


def after_polls(count):
    """A hook that asks to stop from its `count`-th poll on."""
    polls = iter(range(1, 2**62))
    return {"interrupted": lambda: next(polls) >= count}


def under_way(process, folder):
    """Whether a run has saved block 0, and its workers are well into the next."""
    assert process.poll() is None, process.communicate()
    if not (folder / "last.safetensors").exists():
        return False
    worker = workers_of(process.pid)[0]
    spent = sum(worker.cpu_times()[:2])
    return wait_until(lambda: sum(worker.cpu_times()[:2]) > spent + 0.1)
