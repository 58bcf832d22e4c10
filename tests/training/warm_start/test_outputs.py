"""--init-from matches classes, labels and targets by name. The truth is the earlier model."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import mptrain
from mptrain.data.preprocessing import MaskCoding, Preprocessing
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.layers.data import Data
from mptrain.net.layers.losses import BinaryCrossEntropy, SquaredError
from mptrain.net.layers.pixels import DiceCrossEntropy
from mptrain.net.model import Model
from mptrain.net.notation import parse_net
from mptrain.training.warm_start.outputs import for_outputs
from tests.data.images.making import resnet_tensors, write_classes, write_resnet
from tests.training.runs import blobs, run

NAMES = np.array(["cat", "dog", "hen"])
NETS = {
    "ensemble": {"effort": "fast", "blend": "none"},
    "plain": {"net": "dense:8 relu dense:{}"},
    "linear": {"net": "dense:{}"},
    "batch norm last": {"net": "dense:{} batchnorm"},
}
# The classes of the new data, in place of NAMES. None leaves its rows out.
CHANGES = {
    "renamed": ["tom", "dog", "hen"],
    "respelt and reordered": ["cat", "Dog", "HEN"],
    "removed": [None, "dog", "hen"],
}


def animals(count=240):
    random = np.random.default_rng(0)
    kinds = np.arange(count) % 3
    return {"u": random.normal(3 * kinds, 0.4), "v": random.normal(size=count)}, kinds


def options(net, classes):
    return {key: value.format(classes) for key, value in NETS[net].items()}


def train(data, out, **settings):
    mptrain.train(data=data, out=out, workers=1, **settings)
    return mptrain.load(out)


@pytest.fixture(scope="module", params=NETS)
def first(request, tmp_path_factory):
    columns, kinds = animals()
    out = tmp_path_factory.mktemp("first")
    data = columns | {"y": NAMES[kinds]}
    train(data, out, target="y", epochs=10, lr=0.03, **options(request.param, 3))
    return request.param, out


def likeliest(model, columns):
    return np.array(model.classes)[model.predict(columns).argmax(1)]


def logits(folder, columns):
    """The log-probabilities of each class, by its name."""
    model = mptrain.load(folder)
    return dict(zip(model.classes, np.log(model.predict(columns)).T, strict=True))


@pytest.mark.parametrize("change", [*CHANGES, "added"])
def test_each_class_keeps_its_own_weights(first, change, tmp_path):
    net, earlier = first
    columns, kinds = animals()
    names = CHANGES.get(change, list(NAMES))
    labels = np.array(names, object)[kinds]
    if change == "added":
        labels[:20] = "ant"
    kept = np.array([label is not None for label in labels])
    data = {name: values[kept] for name, values in (columns | {"y": labels}).items()}
    more = options(net, len(set(data["y"])))
    model = train(data, tmp_path, target="y", epochs=0, init_from=earlier, **more)
    old = logits(earlier, columns)
    new = logits(tmp_path, columns)
    pairs = [(was, now) for was, now in zip(NAMES, names, strict=True) if now]
    for was, now in pairs[:-1]:
        expected = old[was] - old[pairs[-1][0]]
        found = new[now] - new[pairs[-1][1]]
        # Calibration multiplies all logits by one factor.
        factor = found @ expected / (expected @ expected)
        assert factor > 0
        np.testing.assert_allclose(found, factor * expected, atol=2e-3)
    if net != "batch norm last":
        assert "ant" not in likeliest(model, columns)


def test_classes_that_share_no_name_start_afresh_and_are_learnt(first, tmp_path):
    net, earlier = first
    columns, kinds = animals()
    data = columns | {"y": np.array(["z", "y", "x"])[kinds]}
    settings = {"target": "y", "epochs": 10, "lr": 0.03, "init_from": earlier, **options(net, 3)}
    if net in ("ensemble", "plain"):
        assert (likeliest(train(data, tmp_path, **settings), columns) == data["y"]).mean() > 0.95
    else:
        with pytest.raises(InputError, match="no layer of"):
            train(data, tmp_path, **settings)


@pytest.mark.parametrize("net", ["ensemble", "plain"])
def test_several_targets_are_matched_by_name(net, tmp_path):
    columns, _ = animals()
    u, v = columns["u"], columns["v"]
    data = columns | {"a": 100 * u + 50 * v, "b": 5 + u - v, "c": u * v}
    first = train(data, tmp_path / "1", target="a,b", drop="c", epochs=5, **options(net, 2))
    some = {name: values[data["u"] > 1] for name, values in data.items()}
    settings = {"epochs": 0, "init_from": tmp_path / "1", **options(net, 3)}
    second = train(some, tmp_path / "2", target="c,b,a", **settings)
    expected = first.predict(columns)
    np.testing.assert_allclose(second.predict(columns)[:, [2, 1]], expected, rtol=1e-4, atol=1e-3)


def test_the_default_image_classifier_keeps_its_classes(tmp_path):
    data = blobs(96, 0)
    first = train(data | {"y": NAMES[data["y"]]}, tmp_path / "1", epochs=2)
    renamed = np.array(["tom", "dog", "hen"])
    second = train(
        data | {"y": renamed[data["y"]]}, tmp_path / "2", epochs=0, init_from=tmp_path / "1"
    )
    expected = first.predict(data["x"])[:, [1, 2, 0]]
    np.testing.assert_allclose(second.predict(data["x"]), expected, atol=1e-6)


@pytest.mark.slow
def test_a_backbones_head_keeps_its_classes_and_needs_that_backbone(tmp_path):
    photos = tmp_path / "photos"
    write_classes(photos, 3)
    common = {"data": photos, "shape": "32x32x3", "backbone": write_resnet(tmp_path / "a.st")}
    assert run(**common, epochs=100, out=tmp_path / "1")["train_error"] == 0
    (photos / "blue").rename(photos / "sky")
    common |= {"epochs": 0, "init_from": tmp_path / "1"}
    assert run(**common, out=tmp_path / "2")["train_error"] == 0
    other = resnet_tensors()
    other["conv1.weight"] = -other["conv1.weight"]
    save_file(other, tmp_path / "b.st")
    with pytest.raises(InputError, match=r"learnt on another backbone, a\.st"):
        run(**common | {"backbone": tmp_path / "b.st"}, out=tmp_path / "3")


def drawn(net, loss, shape, **facts):
    layers = {"x": Data(shape=(4, 4, 3)), **parse_net(f"{net}:name=out")}
    layers |= {"y": Data(array="y", shape=shape), "cost": loss(inputs=("out", "y"))}
    graph = Graph(layers)
    preprocessing = Preprocessing(shapes={"x": (4, 4, 3), "y": shape}, **facts)
    return Model(graph, preprocessing, graph.initial_tensors(0))


@pytest.mark.parametrize(
    ("loss", "field"), [(BinaryCrossEntropy, "label_names"), (SquaredError, "target_columns")]
)
def test_the_labels_or_numbers_of_photos_are_matched_by_name(loss, field):
    old = drawn("dense:3", loss, (1, 1, 3), **{field: ("b", "c", "d")})
    new = drawn("dense:4", loss, (1, 1, 4), **{field: ("a", "aa", "b", "d")})
    tensors = for_outputs(old, new, {})
    for key in ("out.weight", "out.bias"):
        assert np.array_equal(tensors[key][2:], old.tensors[key][[0, 2]])
        assert not tensors[key][:2].any()


@pytest.mark.parametrize("last", ["conv:{}:1", "deconv:{}:1"])
@pytest.mark.parametrize(
    ("masks", "places"),
    [
        (MaskCoding("index", (0, 3), (0, 0xFF)), [0, 2]),
        (MaskCoding("colour", (0, 1, 2), (0, 0xFF, 0xFF00)), [0, 2, 1]),
    ],
)
def test_the_classes_of_masks_are_matched_by_value_or_colour(last, masks, places):
    def segmenter(coding):
        count = len(coding.values)
        net = f"conv:3:1 relu {last.format(count)}:name=logits resize:4:4"
        return drawn(net, DiceCrossEntropy, (4, 4, count), masks=coding)

    old = segmenter(MaskCoding("index", (0, 1, 3), (0, 0xFF00, 0xFF)))
    tensors = for_outputs(old, segmenter(masks), {})
    axis = 1 if last.startswith("deconv") else 0
    assert np.array_equal(tensors["logits.weight"], old.tensors["logits.weight"].take(places, axis))
    assert np.array_equal(tensors["logits.bias"], old.tensors["logits.bias"][places])
    assert np.array_equal(tensors["conv1.weight"], old.tensors["conv1.weight"])


def test_a_start_that_could_not_end_well_is_refused(tmp_path):
    data = blobs(30, 0, shape=(4,))
    net = "dense:4 relu dense:{}"
    train(data, tmp_path / "1", net=net.format(3), normalize="standard", epochs=0)
    common = {"epochs": 0, "init_from": tmp_path / "1"}
    with pytest.raises(InputError, match="with --normalize standard, not mean"):
        train(data, tmp_path / "2", net=net.format(3), normalize="mean", **common)
    more = data | {"y": np.arange(30) % 4}
    with pytest.raises(InputError, match="no weights for '3', and layer dense2 cannot learn"):
        train(more, tmp_path / "2", net=net.format("4:lr_scale=0"), normalize="standard", **common)
