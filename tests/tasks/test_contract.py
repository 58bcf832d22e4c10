"""What holds for every task. Each needs an example in `tests/tasks/examples`."""

import ast
import contextlib
import math
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import onnxruntime
import pytest

import mptrain
from mptrain.api.inputs import load_inputs
from mptrain.api.settings import gather_settings, read_config, resolve, task_groups
from mptrain.api.tasks import all_tasks, named_tasks, task_of_model
from mptrain.data.load import load_like
from mptrain.data.preprocessing import IMAGE_SUFFIXES, ReadOptions
from mptrain.data.tables.columns import Table
from mptrain.net.model import read_model, write_model
from mptrain.online.tables import recipe
from mptrain.service.messages import Upload
from mptrain.settings.settings import Settings
from mptrain.tasks.base import Task
from tests.processes import ROOT
from tests.service.support import answers_of, as_written
from tests.tasks.examples import Example, examples
from tests.training import runs

EXAMPLES = examples()


class Trained(NamedTuple):
    example: Example
    folder: Path
    result: dict
    task: Task


@pytest.fixture(scope="module")
def trained_by_name(tmp_path_factory):
    done = {}

    def train(name):
        if name not in done:
            example = EXAMPLES[name]
            folder = tmp_path_factory.mktemp(name)
            with contextlib.chdir(folder):
                example.write()
                result = runs.run(out="run", **example.settings)
            done[name] = Trained(example, folder, result, task_of_model(read_model(folder / "run")))
        return done[name]

    return train


@pytest.fixture(params=EXAMPLES)
def trained(request, trained_by_name, command, monkeypatch):
    own = trained_by_name(request.param)
    monkeypatch.chdir(own.folder)
    return own


def refuses(trained, command, line):
    """Whether the task declares that it refuses the command, which it must then do."""
    reason = trained.task.refusals.get(line.split()[0])
    if reason:
        command.refuses(line, reason)
    return bool(reason)


def test_every_task_has_an_example(trained_by_name):
    assert {trained_by_name(name).task for name in EXAMPLES} == set(all_tasks())


def test_training_ends_with_a_score_and_a_whole_folder(trained):
    errors = [value for key, value in trained.result.items() if key.endswith("_error")]
    assert trained.result["stopped"] == "length"
    assert any(value is not None and math.isfinite(value) for value in errors)
    assert read_config("run/config.toml")["task"] == trained.task.name


def test_the_bits_are_the_same_on_three_workers(trained, tmp_path):
    mptrain.train(out=tmp_path / "run", workers=3, **trained.example.settings)
    assert runs.bits(tmp_path / "run", "best") == runs.bits(Path("run"), "best")


def test_a_stopped_run_resumes_to_the_same_bits(trained, tmp_path):
    out = tmp_path / "run"
    blocks = []
    stop = {"interrupted": lambda: len(blocks) > 1, "on_block": blocks.append}
    if trained.result.get("blocks") is None:  # It is fitted at once, and starts again.
        stop = runs.after_polls(1)
    assert runs.run(stop, out=out, **trained.example.settings)["stopped"] == "signal"
    resumed = runs.run(out=out, resume=True, **trained.example.settings)
    assert (out / "best.safetensors").read_bytes() == Path("run/best.safetensors").read_bytes()
    assert runs.untimed(resumed) == runs.untimed(trained.result)
    assert runs.untimed(runs.run(out=out, resume=True)) == runs.untimed(trained.result)


def test_a_saved_model_is_the_same_model(trained, tmp_path):
    write_model(tmp_path / "copy.safetensors", read_model("run"))
    assert (tmp_path / "copy.safetensors").read_bytes() == Path("run/best.safetensors").read_bytes()


def test_the_command_predicts_as_python_does_and_can_be_run_again(trained, command, tmp_path):
    data = trained.example.settings["data"]
    expected = mptrain.load("run").predict(data)
    has_rows = trained.task.products(read_model("run")).rows
    for out in ("a.npy", "a.csv" if has_rows else "images") * 2:
        written = command.json(f"predict run --data {data} --out {tmp_path / out}")
        assert written["samples"] == len(expected)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected)


@pytest.mark.slow
def test_eval_info_and_every_plot_work(trained, command, tmp_path):
    data = f"--data {trained.example.settings['data']} {trained.example.eval_flags}"
    scores = command.json(f"eval run {data}")
    assert math.isfinite(scores["error"]) and scores["samples"] > 0
    assert "error" in command.run(f"eval run {data}")
    assert command.json("info run")["task"] == trained.task.name
    for kind in trained.task.plot_kinds:
        with contextlib.suppress(mptrain.InputError):
            trained.task.check_plot(kind, read_model("run"))
            command.run(f"plot run --kind {kind} {data} --out {tmp_path / kind}.png")
    assert any(tmp_path.glob("*.png")) or not trained.task.plot_kinds


@pytest.mark.slow
def test_audit_and_report_work_and_can_be_run_again(trained, command, tmp_path):
    for _ in range(2):
        if not refuses(trained, command, f"audit run --out {tmp_path}/audit.csv"):
            found = command.json(f"audit run --out {tmp_path}/audit.csv")
            assert found["copy_sets"] is not None and len(found["notes"]) <= 1
    command.run(f"report run --out {tmp_path}/report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("That is not known" in page) == (trained.result.get("val_error") is None)
    assert f"--task {trained.task.name}" in page and "has changed" not in page


def test_the_service_answers_as_predict_does(trained, command, tmp_path):
    """Three requests arrive together: a table, a photo, or the samples of an array."""
    model = read_model("run")
    data = Path(trained.example.settings["data"])
    if data.is_dir():
        data = min(path for path in data.rglob("*") if path.suffix in IMAGE_SUFFIXES)
    upload = Upload(data.read_bytes(), "application/octet-stream")
    if data.suffix in (".npy", ".npz"):
        samples = np.load(data)["x"] if data.suffix == ".npz" else np.load(data)
        np.save(data := tmp_path / "one.npy", samples[:1])
        upload = Upload(msgspec.json.encode(samples[:1].tolist()), "application/json")
    answers = answers_of(model, [upload] * 3)
    assert answers[0] == answers[1] == answers[2]
    if trained.task.products(model).rows:
        expected = command.rows(f"predict run --data {data}")
        expected = [{k: v for k, v in row.items() if k != "file"} for row in expected]
        assert as_written(msgspec.json.decode(answers[0].content)) == expected
    else:
        command.run(f"predict run --data {data} --out {tmp_path}/made")
        [image] = (tmp_path / "made").iterdir()
        assert answers[0] == (image.read_bytes(), "image/png")


def test_the_export_predicts_the_same(trained, command, tmp_path):
    if refuses(trained, command, f"export run --out {tmp_path}/model.onnx"):
        return
    data = trained.example.settings["data"]
    preprocessing = read_model("run").preprocessing
    command.run(f"export run --out {tmp_path}/model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    samples = load_like(data, preprocessing, ReadOptions(arrays=("x",))).take(np.arange(3))["x"]
    if isinstance(preprocessing.table, Table):
        samples = np.ones((3, len(preprocessing.table.columns)), np.float32)
    else:
        samples = samples[:, ::-1].copy()  # A detector's own photos score 0 but for rounding.
    [end] = session.get_inputs()
    samples = samples.reshape(3, *end.shape[1:])
    [found] = session.run(None, {end.name: samples})
    expected = mptrain.load("run").predict(samples)
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4)


def test_a_given_value_wins_even_if_it_equals_a_default(trained):
    settings = gather_settings(trained.example.settings)
    data = load_inputs(settings).train
    given = Settings(warmup=0.0, save_every=1, weight_decay=0.0, metric="error").stored()
    resolved = resolve(settings.with_defaults(given), data).stored()
    assert resolved.items() >= (given | settings.chosen).items()


@pytest.mark.parametrize("group", task_groups(), ids=lambda group: group.title)
def test_options_have_help_and_a_default(group):
    assert group.title and group().__struct_fields__
    assert msgspec.convert(msgspec.to_builtins(group()), group) == group()


def test_the_options_of_another_task_are_refused():
    with pytest.raises(mptrain.InputError, match="--false-alarms needs --task anomaly"):
        gather_settings({"data": "photos", "false_alarms": 0.1})


def test_a_task_that_trains_no_weights_neither_takes_nor_stores_a_rate(trained):
    settings = trained.example.settings | {"lr": 0.1}
    if trained.task.loss is not None:
        assert gather_settings(settings).optimizer.lr == 0.1
        return
    with pytest.raises(mptrain.InputError, match="--lr does not apply"):
        gather_settings(settings)
    assert "lr" not in read_config("run/config.toml")


def test_no_name_of_a_task_is_written_outside_tasks():
    """An estimator asks for its task as a user does, and compares nothing.

    `online` lies below the tasks, so it has a table for its own --task, which must agree with them.
    """
    assert all(named_tasks()[name].target_kind == own for name, own in recipe.TARGET_KINDS.items())
    found = [
        f"{source.relative_to(ROOT)}:{node.lineno}"
        for source in ROOT.glob("mptrain/**/*.py")
        if source.relative_to(ROOT).parts[1] not in ("tasks", "estimators")
        and not source.samefile(recipe.__file__)
        for node in ast.walk(ast.parse(source.read_text("utf-8")))
        if isinstance(node, ast.Constant) and node.value in tuple(named_tasks())
    ]
    assert not found
