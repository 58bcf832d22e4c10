"""A model among threads and processes, and inputs that are too large for it."""

import copy
import gc
import multiprocessing
import os
import pickle
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mptrain
from mptrain.api.predictor import predict
from mptrain.api.settings import graph_of
from mptrain.cli.array_writer import write_array
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.inference import forks, session
from mptrain.inference.requests import Request
from mptrain.net.model import Model, write_model
from mptrain.settings.settings import Settings
from tests.data.making import pixels, save_image
from tests.processes import PATIENCE_SECONDS, run_python
from tests.tasks.restore.test_photos import untrained

SAMPLES = pixels(12, 4, 4, 3)


@pytest.fixture
def model(tmp_path):
    write_model(tmp_path / "model", untrained("conv:4:3 relu conv:3:3", (4, 4)))
    return mptrain.load(tmp_path / "model")


def test_each_thread_gets_its_own_answer(model):
    inputs = [pixels(1, 4, 4 + seed % 2, 3, seed=seed) for seed in range(60)]
    expected = [model.predict(image) for image in inputs]
    with ThreadPoolExecutor(4) as threads:
        for found, wanted in zip(threads.map(model.predict, inputs), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


def worker_threads():
    return {thread for thread in threading.enumerate() if thread.name == "mptrain worker"}


@pytest.mark.slow
def test_threads_change_no_bit_and_stay_until_the_model_is_closed_or_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "usable_cores", lambda: 3)
    record = Preprocessing(task="classify", shapes={"x": (24, 24, 3), "y": (1, 1, 4)})
    net = "conv:64:3 batchnorm relu conv:64:3 relu maxpool:2 dense:4"
    graph = graph_of(Settings(net=net), record)
    write_model(tmp_path / "model", Model(graph, record, graph.initial_tensors(0)))
    images = pixels(9, 24, 24, 3)
    with mptrain.load(tmp_path / "model", workers=1) as alone:
        expected = alone.predict(images)
    gc.collect()
    others = worker_threads()
    descriptors = len(os.listdir("/dev/fd"))

    def threads_after_calls():
        np.testing.assert_array_equal(model.predict(images), expected)
        time.sleep(0.01)  # They go to sleep, and have to be woken.
        singles = [model.predict(images[n : n + 1]) for n in range(9)]
        np.testing.assert_array_equal(np.concatenate(singles), expected)
        return worker_threads() - others

    with mptrain.load(tmp_path / "model") as model:
        first = threads_after_calls()
        if not (child := os.fork()):
            os._exit(0 if (model.predict(images) == expected).all() and not model.close() else 1)
        assert os.waitpid(child, 0)[1] == 0
        images[:] = images[::-1].copy()
        expected = expected[::-1]
        assert len(first) == 2 and threads_after_calls() == first
    assert worker_threads() <= others
    assert len(threads_after_calls()) == 2
    model = None
    gc.collect()
    assert worker_threads() <= others and len(os.listdir("/dev/fd")) <= descriptors
    program = f"import mptrain, numpy as np; m = mptrain.load({str(tmp_path / 'model')!r})"
    done = run_python("-c", f"{program}; print(m.predict(np.ones((9, 24, 24, 3), 'B')).shape)")
    assert (done.returncode, done.stdout, done.stderr) == (0, "(9, 4)\n", "")


@pytest.mark.parametrize("sides", [(4, 4), (300, 9)])
def test_an_array_is_written_piece_by_piece(sides, model, tmp_path):
    images = pixels(2, *sides, 3)
    assert (
        write_array(tmp_path / "a.npy", predict(model._session, Request(images, ReadOptions())))
        == 2
    )
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), model.predict(images))


def test_a_used_model_can_be_pickled_and_copied(model, tmp_path):
    expected = model.predict(SAMPLES)
    (tmp_path / "model").unlink()
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        np.testing.assert_array_equal(twin.predict(SAMPLES), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_predicts(model, monkeypatch):
    expected = model.predict(SAMPLES)
    inside = threading.Event()
    forked = threading.Event()
    infer = CpuEngine.infer
    monkeypatch.setattr(forks, "MAX_WAIT_SECONDS", 0.01)

    def pausing(*arguments, **options):
        if not inside.is_set():
            inside.set()
            forked.wait()
        return infer(*arguments, **options)

    monkeypatch.setattr(CpuEngine, "infer", pausing)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(model.predict(SAMPLES), expected)
    )
    with ThreadPoolExecutor(1) as threads:
        threads.submit(model.predict, SAMPLES)
        inside.wait()
        child.start()
        forked.set()
    child.join(PATIENCE_SECONDS)
    child.kill()
    assert child.exitcode == 0


FORKS_DURING_FIRST_PREDICTION = """
import faulthandler, os, sys, threading, time
import numpy as np, mptrain
model = mptrain.load(sys.argv[1])
samples = np.zeros((2, 4, 4, 3), np.uint8)
thread = threading.Thread(target=model.predict, args=(samples,))
thread.start()
while "mptrain.engines.cpu" not in sys.modules:
    time.sleep(0.0001)
if not os.fork():
    faulthandler.dump_traceback_later(60, exit=True)
    model.predict(samples)
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_fork_while_another_thread_loads_the_engine(model, tmp_path):
    model.predict(SAMPLES)  # So that no kernel remains to be compiled.
    done = run_python("-c", FORKS_DURING_FIRST_PREDICTION, tmp_path / "model")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("layer", [None, "conv2"])
def test_a_refusal_leaves_the_model_free(layer, model):
    model._session.model.tensors["conv1.weight"][...] = 1
    with pytest.raises(mptrain.InputError, match="NaN or infinite") as kept:
        model.predict(np.full((1, 4, 4, 3), 3e38), layer=layer)
    assert kept.traceback and not model._session._lock.locked()


@pytest.mark.parametrize("kind", ["classes", "values", "autoencoder", "images"])
def test_no_nan_without_a_word(kind, command):
    x = np.random.default_rng(0).normal(size=(8, 4, 4, 3)).astype(np.float32)
    targets = {"classes": {"y": np.arange(8) % 2}, "values": {"y": x[:, 0, 0, :2]}}.get(kind, {})
    net = "dense:64 dense:2" if targets else "conv:8:3 conv:3:3"
    np.savez("good.npz", x=x, **targets)
    command.run(f"train --data good.npz --net '{net}' --lr 3 --epochs 1 --out run")
    Path("run/last.safetensors").replace("run/best.safetensors")
    if kind == "images":
        x = x.repeat(2, 1)
    x[5] = np.sign(x[5]) * 3e38
    np.savez("huge.npz", x=x, **targets)
    command.refuses("predict run --data huge.npz --out made.csv", "sample 6 is NaN or infinite")
    command.refuses("eval run --data huge.npz", "NaN or infinite")
    assert not Path("made.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["upscaler", "autoencoder"])
def test_a_photo_is_never_held_as_floats(kind, command):
    if kind == "upscaler":
        model = untrained("deconv:3:2:2", (4, 4), 2)
        flags = ""
    else:
        record = Preprocessing(task="autoencode", shapes={"x": (4, 4, 3)})
        graph = graph_of(Settings(net="conv:3:1"), record)
        model = Model(graph, record, graph.initial_tensors(0))
        flags = "--error-maps maps"
    write_model("model", model)
    photo = np.zeros((6000, 250, 3), np.uint8)
    save_image(Path("photos/large.bmp"), photo)
    np.save("warm.npy", photo[None, :200])
    command.run("predict model --data warm.npy --out warm")
    tracemalloc.start()
    try:
        command.run(f"predict model --data photos --out made {flags}")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * photo.nbytes
