import copy
import json
import pickle
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import mptrain
from mptrain.api.settings import graph_of
from mptrain.data.preprocessing import Preprocessing
from mptrain.data.tables.columns import Column, Table
from mptrain.engines.engine import Samples, State
from mptrain.engines.factory import make_engine
from mptrain.errors import InputError
from mptrain.net.layers import KINDS
from mptrain.net.layers.data import Data
from mptrain.net.model import Model, read_model, write_model
from mptrain.runtime.pool import WorkerPool
from mptrain.settings.groups import MachineSettings
from mptrain.settings.settings import Settings
from tests.data.making import damaged, pixels, write
from tests.engines.cases import CASES, ESSENTIAL


def model_of(graph, record=None):
    shapes = {layer.array: layer.shape for layer in graph.layers.values() if type(layer) is Data}
    return Model(
        graph, record or Preprocessing(task="regress", shapes=shapes), graph.initial_tensors(1)
    )


def test_the_cases_have_every_kind_of_layer():
    kinds = {layer.kind for case in ESSENTIAL.values() for layer in case.graph.layers.values()}
    assert kinds == set(KINDS)


@pytest.mark.parametrize("name", CASES)
def test_a_network_comes_back_as_it_was_saved(name, tmp_path):
    model = model_of(CASES[name].graph)
    write_model(tmp_path / "a", model)
    loaded = read_model(tmp_path / "a")
    assert loaded.graph.layers == model.graph.layers
    assert (loaded.graph.output, loaded.preprocessing) == (model.graph.output, model.preprocessing)
    np.testing.assert_equal(loaded.tensors, model.tensors)
    write_model(tmp_path / "b", loaded)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("name", ESSENTIAL)
def test_a_loaded_network_predicts_what_it_gave_before(name, tmp_path):
    model = model_of(graph := CASES[name].graph)
    shapes = model.preprocessing.shapes
    arrays = {array: pixels(3, *shapes[array]) for array in model.arrays_for(graph.output)}
    engine = make_engine(MachineSettings(), graph, None, WorkerPool())
    engine.set_state(State(model.tensors))
    outputs = engine.infer(Samples(arrays, np.arange(3)), [graph.output], scored=False).outputs
    engine.close()
    write_model(tmp_path / "a", model)
    expected = model.predictions(outputs[graph.output])
    np.testing.assert_array_equal(
        mptrain.load(tmp_path / "a").predict(arrays).ravel(), expected.ravel()
    )


TABLE = Table(
    (Column("a", "number", 2.0, 3.0, marked=True), Column("b", "category", categories=("p", "q"))),
    Column("label", "category"),
)
# A record, a network for it, and data to run it on.
STRANGERS = {
    "table": (
        Preprocessing(
            task="classify",
            shapes={"x": (1, 1, 4), "y": (1, 1, 2)},
            labels={"y": ("no", "yes")},
            table=TABLE,
            positive=1,
        ),
        "dense:3 batchnorm relu dense:2",
        {"a": [1, None], "b": ["p", "z"], "label": ["no", "yes"]},
    ),
    "photos": (
        Preprocessing(task="regress", shapes={"x": (8, 8, 3), "y": (8, 8, 3)}, degrade="noise:0.1"),
        "conv:2:3:pad=1 maxpool:2 resize:8 deconv:3:3 add:inputs=input,deconv1",
        pixels(2, 12, 10, 3),
    ),
}
ODD_NUMBERS = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    4,
    8,
    2**16,
    2**24,
    2**31,
    2**64,
    0.5,
    1e308,
    float("nan"),
]
ODD_NAMES = ["", "x", "y", "input", "target", "cost", "data", "dense", "../a", "__import__('os')"]
ODD_WORDS = ["classify", "autoencode", "date", "category", "downscale:8", "cross_entropy", "\ud800"]
ODD_CONTAINERS = [
    [],
    [1],
    [1, 1, 2],
    [8, 8, 3],
    ["input"],
    ["input", "input"],
    ["a", "a"],
    [1, "a"],
    {},
]
ODD = ODD_NUMBERS + ODD_NAMES + ODD_WORDS + ODD_CONTAINERS


def parts_of(name, folder):
    record, net, _ = STRANGERS[name]
    model = model_of(graph_of(Settings(net=net), record), record)
    write_model(folder / "model", model)
    with safetensors.safe_open(folder / "model", "np") as file:
        return json.loads(file.metadata()["mptrain"]), model.tensors


def stored(folder, header, tensors):
    text = header if isinstance(header, str) else json.dumps(header)
    return write(folder / "model", safetensors.numpy.save(tensors, {"mptrain": text}))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.slow
@pytest.mark.parametrize("name", STRANGERS)
def test_any_metadata_works_or_is_refused(name, tmp_path):
    (original, tensors) = parts_of(name, tmp_path)
    random = np.random.default_rng(0)
    worked = 0
    for _ in range(1200):
        header = copy.deepcopy(original)
        for _ in range(random.integers(1, 3)):
            node, key = (found := list(places(header)))[random.integers(len(found))]
            if isinstance(node, dict) and node.get("kind") in list(KINDS) and random.random() < 0.3:
                key = random.choice(KINDS[node["kind"]].__struct_fields__)
            node[key] = copy.deepcopy(ODD[random.integers(len(ODD))])
            if random.random() < 0.1:
                del node[key]
        try:
            model = mptrain.load(stored(tmp_path, header, tensors))
            assert len(model.predict(STRANGERS[name][2])) == 2
            assert model.evaluate(STRANGERS[name][2])["samples"] == 2
            worked += 1
        except InputError:
            pass
    assert 20 < worked < 600


def test_a_damaged_file_loads_or_is_refused(tmp_path):
    content = stored(tmp_path, *parts_of("table", tmp_path)).read_bytes()
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(500):
        try:
            read_model(write(tmp_path / "model", damaged(content, random)))
        except InputError:
            refused += 1
    assert refused > 400


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_is_not_run(tmp_path):
    path = write(tmp_path / "model.safetensors", pickle.dumps(Payload(tmp_path / "ran")))
    with pytest.raises(InputError, match="not a model"):
        read_model(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        ("format", 2, "format 2, and this mptrain reads up to 1: upgrade"),
        ("kind", "online", "mptrain online -i"),
        ("preparation version", 2, "preprocessing has format 2"),
        ("preparation positive", 2, "positive class"),
        ("preparation labels y", ["a", "b", "c"], "labels of 'y'"),
        ("preparation labels y", [1, "1"], "labels of 'y'"),
        ("preparation table columns", [{"name": "a", "kind": "date"}], "columns do not match"),
        ("layers input shape", [1, 1, 5], "input does not match"),
        ("layers dense1 units", 2**24, r"no dense1\.weight of shape"),
        ("layers", {f"a{n}": {"kind": "relu"} for n in range(501)}, "the limit is 500"),
    ],
)
def test_what_does_not_fit_is_refused_before_it_is_allocated(keys, value, cause, tmp_path):
    header, tensors = parts_of("table", tmp_path)
    node = header
    (*above, last) = keys.split()
    for key in above:
        node = node[key]
    node[last] = value
    path = stored(tmp_path, header, tensors)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read_model(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_bad_tensors_and_headers(tmp_path):
    header, tensors = parts_of("table", tmp_path)
    for text, bias, cause in [
        (header, np.zeros(3), "not float32"),
        (header, np.full(3, np.nan, np.float32), r"dense1\.bias has a NaN"),
        ("[" * 100_000, np.zeros(3, np.float32), "damaged"),
        ("null", np.zeros(3, np.float32), "not written by mptrain"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_model(stored(tmp_path, text, tensors | {"dense1.bias": bias}))


def test_a_small_file_cannot_ask_for_all_memory(tmp_path):
    header, tensors = parts_of("photos", tmp_path)
    layers = header["layers"]
    huge = {f"large{n}": {"kind": "resize", "height": 8000 + n % 2} for n in range(480)}
    huge["large0"]["inputs"] = ["maxpool1"]
    layers["resize1"]["inputs"] = ["large479"]
    model = mptrain.load(stored(tmp_path, header | {"layers": layers | huge}, tensors))
    with pytest.raises(InputError, match="too big for memory"):
        model.predict(pixels(1, 8, 8, 3))
