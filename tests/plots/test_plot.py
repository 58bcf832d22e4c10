"""What each plot shows, read back from its figure."""

import csv
import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import mptrain
from mptrain.cli.main import main
from mptrain.net.model import read_model
from mptrain.plots import pictures
from tests.engines.networks import chain
from tests.export.test_onnx import model_of

LABELS = np.array([r"$\frac{$", "_b", "猫"])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    random = np.random.default_rng(0)
    x = random.integers(256, size=(90, 6, 6, 3), dtype=np.uint8)
    np.savez(folder / "data.npz", x=x, y=LABELS[np.arange(90) % 3])
    common = {"data": folder / "data.npz", "epochs": 3, "workers": 1}
    mptrain.train(net="conv:5:3 dense:3", val_split=0.3, out=folder / "_a$", **common)
    mptrain.train(net="conv:3:3", task="autoencode", out=folder / "b", **common)
    return folder


@pytest.fixture
def plot(monkeypatch, tmp_path):
    """Runs the command, and gives the figure that it saved."""
    monkeypatch.chdir(tmp_path)
    saved = []
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (saved.append(a[0]), save(*a, **k)))

    def plot(*arguments):
        assert main(["plot", *map(str, arguments)]) == 0
        return saved[-1]

    return plot


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def write_sweep(folder, text):
    folder.mkdir()
    (folder / "results.csv").write_text(text)
    return folder


def test_curves_show_each_runs_metrics(runs, plot, capsys):
    figure = plot(runs / "_a$", runs / "b", "--print-json")
    assert json.loads(capsys.readouterr().out) == {"kind": "curves", "out": "curves.png"}
    assert Image.open("curves.png").format == "PNG"
    assert legend_of(figure) == ["_a$", "b", "validation", "training"]
    rows = list(csv.DictReader((runs / "_a$/metrics.csv").read_text().splitlines()))[1:]
    for axes, column in zip(figure.axes, ("val_error", "val_loss"), strict=True):
        expected = [[float(row["epoch"]), float(row[column])] for row in rows]
        assert axes.lines[0].get_xydata().tolist() == expected


def test_of_many_runs_the_best_are_named_and_a_half_written_row_is_left_out(tmp_path, plot):
    for job in range(12):
        (folder := tmp_path / f"sweep/{job}").mkdir(parents=True)
        header = "\ufeffblock,epoch,train_error,train_loss,val_error,val_loss\r\n"
        (folder / "metrics.csv").write_text(f"{header}1,1,{12 - job},1,,\r\n\r\n2,0", "utf-8")
    assert legend_of(plot("sweep")) == [*map(str, range(11, 1, -1)), "2 more", "training"]


def test_a_sweep_has_a_panel_for_each_varied_key(tmp_path, plot):
    table = (
        "job,status,lr,set_blocks,net,train_error,val_error,seconds,performer\n"
        "0,done,0.1,1,a,0.5,0.4,7,p\n1,done,0.001,1,b,0.3,0.2,9,p\n"
        "2,failed,x,2,a,,,,p\n3,pruned,0.01,2,b,0.9,0.8,1,p\n"
    )
    figure = plot(write_sweep(tmp_path / "sweep", table), "--out", "s.svg")
    assert [axes.get_xlabel() for axes in figure.axes] == ["lr", "blocks", "net"]
    done, pruned, best = (line.get_xydata().tolist() for line in figure.axes[0].lines)
    assert (done, pruned, best) == ([[0.1, 0.4], [0.001, 0.2]], [[0.01, 0.8]], [[0.001, 0.2]])
    assert figure.axes[0].get_xscale() == "log"
    assert list(plot("sweep", "--result", "seconds").axes[2].lines[0].get_ydata()) == [7, 9]


@pytest.mark.parametrize(
    "text",
    [
        "job,status,lr,loss\n0,done,0.1,0.5\n1,done,0.2,0.25\n",
        "My sweep;;;\r\n\r\nJob;Status;LR;Loss\r\n0;done;0,1;0,5\r\n;;;\r\n1;done;0,2;0,25",
        '"job"\t"status"\t"lr"\t"loss"\n0\tdone\t0.1\t0.5\n1\tdone\t0.2\t0.25\n',
    ],
)
def test_results_that_a_spreadsheet_saved_give_the_same_plot(tmp_path, plot, text):
    dots = plot(write_sweep(tmp_path / "sweep", text)).axes[0].lines[0]
    assert dots.get_xydata().tolist() == [[0.1, 0.5], [0.2, 0.25]]


def test_filters_are_the_first_layers_weights(runs, plot):
    sheet = plot(runs / "_a$", "--kind", "filters").axes[0].images[0].get_array()
    weights = read_model(runs / "_a$").tensors["conv1.weight"][4].transpose(1, 2, 0)
    np.testing.assert_allclose(sheet[4:7, 4:7], 0.5 + weights / 2 / abs(weights).max(), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "words", "sides"),
    [
        ("5x4x1", "dense:4", (12, 10)),
        ("5x4x2", "deconv:4:3", (8, 8)),
        ("5x4x3", "relu local:300:2", (48, 48, 3)),
        ("1x1x7", "dense:4", (7, 4)),
    ],
)
def test_every_kind_of_first_layer_has_filters(shape, words, sides):
    figure = pictures.filters(model_of(chain(shape, words)))
    assert figure.axes[0].images[0].get_array().shape == sides


def test_the_confusion_matrix_is_evals(runs, plot):
    data = runs / "data.npz"
    axes = plot(runs / "_a$", "--kind", "confusion", "--data", data).axes[0]
    counts = np.zeros((3, 3), int)
    for text in axes.texts:
        counts[text.get_position()[::-1]] = int(text.get_text())
    expected = mptrain.load(runs / "_a$").evaluate(data, confusion=True)
    assert counts.tolist() == expected["confusion"]
    assert [label.get_text() for label in axes.get_yticklabels()] == expected["classes"]
    assert " of 27 wrong" in plot(runs / "_a$", "--kind", "confusion").axes[0].get_title()


def test_of_many_classes_the_most_confused_are_shown():
    truths = np.arange(100)
    guesses = np.append(np.arange(99), 70)
    labels = pictures.confusion(range(100), truths, guesses).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels[-3:]] == ["37", "70", "99"]


@pytest.mark.slow
def test_the_worst_mistake_comes_first(runs, plot):
    x = np.load(runs / "data.npz")["x"]
    chances = mptrain.load(runs / "_a$").predict(x)[np.arange(90), np.arange(90) % 3]
    errors = np.square(mptrain.load(runs / "b").predict(x) - x / 255).mean((1, 2, 3))
    for run, worst, images in (("_a$", chances.argmin(), 1), ("b", errors.argmax(), 2)):
        first = plot(runs / run, "--kind", "mistakes", "--data", runs / "data.npz").axes[0]
        assert first.get_title().startswith(f"sample {worst + 1}\n")
        assert len(first.child_axes) == images
        np.testing.assert_allclose(first.child_axes[0].images[0].get_array(), x[worst] / 255)


def test_a_tables_mistakes_are_listed_by_id_and_its_filters_by_column(tmp_path, plot):
    odd_prices = {0: "", 30: 900}
    rows = [f"n{n},{n % 7},{'ab'[n % 2]},{odd_prices.get(n, n % 7)}" for n in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["name,size,kind,price", *rows]))
    mptrain.train(data="t.csv", target="price", task="regress", drop="name", epochs=1, out="run")
    texts = plot("run", "--kind", "mistakes", "--data", "t.csv", "--id", "name").axes[0].texts
    assert [text.get_text() for text in texts[:2]] == ["n30", "true: 900"]
    labels = plot("run", "--kind", "filters").axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["size", "kind: a", "kind: b"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("absent", "absent does not exist"),
        ("{runs}/data.npz", "it has no metrics.csv"),
        ("{runs}/b --out a.bmp", ".png, .svg or .pdf"),
        ("{runs}/b --kind confusion", "does not apply to the task autoencode"),
        ("{runs}/b --kind mistakes", "needs --data"),
        ("{runs}/b --data x", "--data needs --kind"),
        ("{runs}/b {runs}/b --kind filters", "takes one folder"),
        ("other", "no column 'status'"),
        ("failed", "has a result yet"),
        ("failed --result nothing", "no column 'nothing'"),
        ("failed --result status", "must hold numbers"),
    ],
)
def test_refusals_write_nothing(runs, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    write_sweep(tmp_path / "other", "name,score\nx,1\n")
    write_sweep(tmp_path / "failed", "job,status,lr,loss\n0,failed,1,\n")
    assert main(["plot", *flags.format(runs=runs).split()]) == 2
    assert message in capsys.readouterr().err
    assert len(list(tmp_path.iterdir())) == 2
