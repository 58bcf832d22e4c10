"""onnxruntime against `predict`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import mptrain
from mptrain.cli.main import main
from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.tables.columns import Column, Table
from mptrain.errors import InputError
from mptrain.export import onnx_model
from mptrain.export.operators import OPERATORS
from mptrain.net.layers import KINDS
from mptrain.net.layers.data import Data
from mptrain.net.layers.losses import Loss
from mptrain.net.model import Model, write_model
from tests.engines import checks
from tests.engines.cases import ACTIVATIONS, ESSENTIAL
from tests.engines.networks import chain, network
from tests.engines.test_layers import CHANNELS, SIDES, STAGES
from tests.oracle import Oracle

CASES = ESSENTIAL | {name: ACTIVATIONS[name] for name in ("leaky_slopes", "first_is_fixed")}
ROOT = Path(__file__).parents[2]


def model_of(graph, **record):
    shapes = {each.array: each.shape for each in graph.layers.values() if isinstance(each, Data)}
    preprocessing = Preprocessing(task="regress", shapes=shapes, **record)
    return Model(graph, preprocessing, checks.start_for(graph).tensors)


def session_of(exported):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def export(tmp_path, model, *flags):
    """The same model in onnxruntime and in mptrain."""
    write_model(tmp_path / "model", model)
    assert main(["export", f"{tmp_path}/model", "--out", f"{tmp_path}/m.onnx", *flags]) == 0
    return session_of(onnx.load(tmp_path / "m.onnx")), mptrain.load(tmp_path / "model")


def assert_agree(session, predictor, arrays, **options):
    (actual,) = session.run(None, arrays)
    expected = predictor.predict(arrays if len(arrays) > 1 else arrays["x"], **options)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, strict=True)


def test_every_kind_of_layer_has_an_operator_and_a_case():
    kinds = {kind for kind, layer in KINDS.items() if not issubclass(layer, Loss)}
    graphs = [case.graph for case in CASES.values()]
    used = {
        graph.layers[name].kind for graph in graphs for name in graph.needed_for([graph.output])
    }
    assert set(OPERATORS) == kinds == used


@pytest.mark.parametrize("name", CASES)
def test_onnxruntime_agrees_with_predict(tmp_path, name):
    case = CASES[name]
    model = model_of(case.graph, byte_arrays=() if case.floats else ("x",))
    session, predictor = export(tmp_path, model)
    arrays = checks.samples_for(case.graph, 4, case.floats).arrays
    for count in (1, 7):
        given = {
            end.name: arrays[end.name][:count].reshape(count, *end.shape[1:])
            for end in session.get_inputs()
        }
        assert_agree(session, predictor, given)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.builds("{}x{}x{}".format, SIDES, SIDES, CHANNELS),
    st.lists(STAGES, min_size=1, max_size=2).map(" ".join),
)
def test_generated_chains_agree_with_pytorch(shape, words):
    try:
        graph = chain(shape, words)
    except InputError:
        assume(False)
    assume(max(tensor.size for tensor in graph.tensors.values()) < 300_000)
    samples = checks.samples_for(graph, 2, floats=True)
    oracle = Oracle(graph)
    oracle.set_state(checks.start_for(graph))
    expected = oracle.infer(samples, [graph.output], scored=False).outputs[graph.output]
    session = session_of(onnx_model.to_onnx(model_of(graph)))
    x = samples.arrays["x"][samples.rows].reshape(2, *session.get_inputs()[0].shape[1:])
    actual = session.run(None, {"x": x})[0]
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_a_layer_and_the_input_type_can_be_chosen(tmp_path, dtype):
    model = model_of(CASES["conv_grey"].graph, byte_arrays=("x",))
    session, predictor = export(tmp_path, model, "--layer", "conv2", "--dtype", dtype)
    x = (
        np.random.default_rng(0)
        .uniform(0, 9 if dtype == "uint8" else 1, (3, 9, 7, 1))
        .astype(dtype)
    )
    assert_agree(session, predictor, {"x": x}, layer="conv2")


@pytest.mark.parametrize("labels", [("a", "é", "z"), (-4, 1, 70)])
def test_labels_are_an_input_in_the_users_own_terms(tmp_path, labels):
    graph = network(
        x="data:shape=1x1x2",
        kind="data:array=output:shape=1x1x3",
        dense="dense:2:inputs=x,kind",
        cost="squared_error:inputs=dense,x",
    )
    session, predictor = export(tmp_path, model_of(graph, labels={"output": labels}))
    arrays = {"x": np.ones((4, 2), np.float32), "output": np.array(labels)[[2, 0, 1, 0]]}
    assert_agree(session, predictor, arrays)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_table_goes_in_as_raw_values(tmp_path, dtype):
    table = Table(
        (
            Column("island", "category", categories=("a", "b", "c"), marked=True),
            Column("mass", "number", 1e9, 100.0, marked=True),
            Column("day", "date", 19000.0, 30.0),
            Column("sex", "category", categories=("f", "m")),
        )
    )
    model = model_of(chain(f"1x1x{table.width}", "dense:5"), table=table)
    session, predictor = export(tmp_path, model, "--dtype", dtype)
    rows = [[0, 1e9 + 70, 19010, 1], [2, np.nan, 5, -1], [np.nan, 1e30, np.nan, np.nan]]
    assert_agree(session, predictor, {"x": np.array(rows, dtype)})
    columns = json.loads(session.get_modelmeta().custom_metadata_map["mptrain"])["columns"]
    assert columns[3] == {"name": "sex", "kind": "category", "categories": ["f", "m"]}


def test_truth_values_are_listed_as_the_manual_says(tmp_path):
    columns = {"member": [True, False, True] * 4, "y": list("ab") * 6}
    record = load_dataset(columns, ReadOptions(target="y", val_split=0)).preprocessing
    model = model_of(chain(f"1x1x{record.table.width}", "dense:2"), table=record.table)
    session, _ = export(tmp_path, model)
    [column] = json.loads(session.get_modelmeta().custom_metadata_map["mptrain"])["columns"]
    assert column["categories"] == [str(value).lower() for value in (False, True)]
    assert "`str(value).lower()`" in (ROOT / "docs/export.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("model --out no/m.onnx", "a folder that exists"),
        ("model --out best.safetensors", "must name an .onnx file"),
        ("absent --out m.onnx", "cannot read absent"),
        ("model --out m.onnx --layer cost", "no layer 'cost' with values"),
        ("model --out m.onnx", "an ONNX file holds 100"),
    ],
)
def test_refusals_write_nothing(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(onnx_model, "MAX_BYTES", 100)
    write_model("model", model_of(CASES["dense"].graph))
    assert main(["export", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.slow
def test_the_manuals_examples_give_what_predict_gives(tmp_path, monkeypatch):
    manual = (ROOT / "docs/export.md").read_text("utf-8")
    shell, python = (re.findall(f"```{kind}\n(.*?)```", manual, re.S) for kind in ("sh", "python"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    names = 'python() { "$0" "$@"; }; mptrain() { "$0" -m mptrain "$@"; }'
    script = "\n".join([names, *(block for block in shell if "mptrain plot" not in block)])
    subprocess.run(["bash", "-ec", script, sys.executable], check=True)
    found = {}
    exec("\n".join(python), found)
    expected = mptrain.load("run").predict(found["x"])
    assert found["classes"] == ["bright", "dark"]
    for name in ("probabilities", "torch_probabilities"):
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=1e-5)
