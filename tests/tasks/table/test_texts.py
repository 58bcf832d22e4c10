"""--backbone on a table: the encoder is part of the model, and runs once for each text."""

import csv
import json
import pickle
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import mptrain
from mptrain.data.tokenizer import TextInput
from mptrain.inference import feature_cache
from mptrain.inference.encoding import Encoding
from mptrain.net.model import read_model
from tests.net.backbones.examples import bert
from tests.processes import ROOT
from tools.benchmarks.bert_peer import Bert

QUICK = {"target": "sold", "effort": "fast", "epochs": 4, "workers": 1}
TRAIN = "train --data shop.csv --target sold --effort fast"


def shop(rows, seed=0):
    """A sale needs a good review, and a price that is not among the highest."""
    texts, is_good = bert.reviews(rows, seed)
    prices = np.random.default_rng(seed).random(rows).round(3)
    sold = np.where(is_good & (prices < 0.7), "yes", "no")
    notes = bert.reviews(rows, seed + 1)[0]
    notes[::9] = [""] * len(notes[::9])
    return pd.DataFrame({"review": texts, "price": prices, "note": notes, "sold": sold})


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return bert.write(tmp_path_factory.mktemp("encoders") / "tiny")


@pytest.fixture(scope="module")
def run(encoder, tmp_path_factory):
    """A run whose backbone has since been deleted."""
    folder = tmp_path_factory.mktemp("texts")
    shop(400).to_csv(folder / "shop.csv", index=False)
    backbone = shutil.copytree(encoder, folder / "tiny")
    settings = QUICK | {"epochs": 20, "backbone": backbone}
    mptrain.train(data=folder / "shop.csv", out=folder / "run", **settings)
    shutil.rmtree(backbone)
    return folder / "run"


@pytest.fixture
def data(command):
    shop(120).to_csv("shop.csv", index=False)
    shop(60, 5).to_csv("new.csv", index=False)


def test_the_file_alone_predicts_from_texts_and_numbers(run, command, data):
    shutil.copy(run / "best.safetensors", "model.safetensors")
    assert command.json("eval model.safetensors --data new.csv")["error"] < 0.12
    facts = command.json("info model.safetensors")
    assert (facts["backbone"], facts["backbone_licence"]) == ("tiny", "mit")
    command.run("explain model.safetensors --data new.csv --out weights.csv")
    with open("weights.csv") as file:
        assert [row["column"] for row in csv.DictReader(file)] == ["review", "price", "note"]


def test_its_features_are_the_vectors_of_pytorch(run, encoder):
    rows = shop(30, 5)
    with mptrain.load(run) as model:
        found = model.predict(rows, layer="vectors")
    scale = read_model(run).preprocessing.table.features.columns[0].vector
    ours = found[:, : bert.WIDTH] * scale.spread + scale.centre
    assert abs(ours - Bert(encoder).vectors(list(rows.review))).max() < 1e-5


def test_one_row_a_batch_and_a_pickle_agree(run):
    rows = shop(40, 5)
    with mptrain.load(run) as model, pickle.loads(pickle.dumps(model)) as copy:
        whole = model.predict(rows)
        assert np.array_equal(copy.predict(rows), whole)
        assert np.allclose(model.predict(rows[:1].to_dict("list")), whole[:1], atol=1e-6)


def test_the_export_takes_the_ids_that_its_metadata_describes(run, command):
    command.run(f"export {run} --out model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["mptrain"])
    text_input = TextInput(**metadata["text_input"])
    assert [each.get("tokens") for each in metadata["columns"]] == [24, None, 24]
    rows = shop(20, 5)
    x = np.c_[text_input.ids(list(rows.review)), rows.price, text_input.ids(list(rows.note))]
    [theirs] = session.run(None, {"x": x.astype(np.float32)})
    with mptrain.load(run) as model:
        assert np.allclose(theirs, model.predict(rows), atol=1e-4)
    command.refuses(f"export {run} --out raw.onnx --raw-columns", "free text of 'review'")


def tensors_of(run):
    return {name: values.tobytes() for name, values in read_model(run).tensors.items()}


def test_a_resumed_run_needs_no_backbone_and_has_the_same_bits(encoder, command, data):
    shutil.copytree(encoder, "tiny")
    train = f"{TRAIN} --backbone tiny --schedule const --average 5 --block-size 120 --val new.csv"
    command.run(f"{train} --epochs 4 --out whole --workers 3")
    command.run(f"{train} --epochs 2 --out parts")
    shutil.rmtree("tiny")
    command.run("train --out parts --resume --epochs 4")
    assert tensors_of("parts/last.safetensors") == tensors_of("whole/last.safetensors")
    changed = shop(120)
    changed.loc[3, "review"] += " really"
    changed.to_csv("shop.csv", index=False)
    command.refuses("train --out parts --resume --epochs 5", "data")


def test_a_second_run_and_an_audit_compute_no_vector(encoder, command, data, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "private_cache_folder", lambda name: tmp_path)
    monkeypatch.setattr(feature_cache, "MIN_WORK", 0)
    train = f"{TRAIN} --backbone {encoder} --epochs 2 --test new.csv"
    command.run(f"{train} --out first")
    monkeypatch.setattr(Encoding, "_engine", lambda self: pytest.fail("it encodes again"))
    command.run(f"{train} --out second")
    assert tensors_of("second") == tensors_of("first")
    command.run("audit first")


@pytest.mark.slow
def test_a_sweep_tells_its_backbones_apart(encoder, command, data, tmp_path):
    other = bert.write(tmp_path / "other", tensors=bert.drawn_tensors(1))
    sweep = mptrain.Sweep("sweep", data="shop.csv", target="sold", effort="fast", epochs=2)
    jobs = [sweep.add_job(backbone=str(folder)) for folder in (encoder, other)]
    sweep.add_performer()
    sweep.start()
    assert [row["status"] for row in sweep.join()] == ["done", "done"]
    assert [read_model(f"sweep/{job}").backbone.name for job in jobs] == ["tiny", "other"]


def test_a_warm_start_keeps_its_encoder(run, command, data, tmp_path):
    command.run(f"{TRAIN} --init-from {run} --epochs 1 --out next")
    assert read_model("next").encoder == read_model(run).encoder
    assert command.json("eval next --data new.csv")["error"] < 0.2
    bert.write(tmp_path / "other", tensors=bert.drawn_tensors(1))
    command.refuses(
        f"{TRAIN} --init-from {run} --backbone other --out no", "another backbone, tiny"
    )


def test_a_network_of_ones_own_reads_numbers_and_vectors(encoder, command, data):
    command.run(f"train --data shop.csv --target sold --backbone {encoder} --net dense:2 --out run")
    assert read_model("run").graph.layers["dense1"].inputs == ("numbers", "vectors")


def test_an_estimator_on_texts_alone(encoder):
    texts, is_good = bert.reviews(150)
    rows = pd.DataFrame({"review": texts})
    model = mptrain.Classifier(backbone=str(encoder), effort="fast", epochs=10, workers=1)
    model.fit(rows[:100], is_good[:100])
    assert pickle.loads(pickle.dumps(model)).score(rows[100:], is_good[100:]) > 0.9


def test_a_small_table_with_texts_gets_the_hint(encoder, command, data):
    command.run(f"{TRAIN} --epochs 1 --out plain")
    assert "may read 'review', 'note' better: try --backbone sentence-" in command.log
    command.run(f"{TRAIN} --epochs 1 --drop review,note --out numbers")
    assert "--backbone" not in command.log


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--drop review,note", "shop.csv has no column of texts"),
        ("--finetune", "--finetune is for photos"),
        ("--features plain", "--backbone needs --features rich"),
    ],
)
def test_refusals(encoder, command, data, flags, cause):
    train = f"train --data shop.csv --target sold --backbone {encoder} --out run"
    command.refuses(f"{train} {flags}", cause)


def test_a_backbone_for_photos_is_refused(backbone, command, data):
    command.refuses(f"{TRAIN} --backbone {backbone} --out run", "reads photos")


def test_the_stored_model_predicts_as_it_did():
    stored = ROOT / "tests/stored/text-model-1"
    with mptrain.load(stored / "model.safetensors") as model:
        found = model.predict(stored / "rows.csv")
    assert np.allclose(found, np.load(stored / "expected.npy"), atol=1e-4)
