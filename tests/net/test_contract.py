"""Every kind of layer declares all that others need to know, and is implemented everywhere."""

import ast

import pytest

from mptrain.engines.cpu.layers import LOWERINGS
from mptrain.engines.xla.layers import LAYERS
from mptrain.export.operators import OPERATORS
from mptrain.net.layers import KINDS
from mptrain.net.layers.base import DECLARATIONS, Layer, Stateless
from mptrain.net.layers.losses import LOSS_DECLARATIONS, Loss
from tests.engines.cases import ESSENTIAL
from tests.engines.networks import chain
from tests.processes import ROOT


def undeclared(kind):
    wanted = DECLARATIONS + LOSS_DECLARATIONS if issubclass(kind, Loss) else DECLARATIONS
    families = kind.__mro__[: kind.__mro__.index(Layer)]
    return [name for name in wanted if not any(name in vars(each) for each in families)]


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_is_declared_and_implemented(name):
    assert not undeclared(KINDS[name]), "declare these; see 'Declaring it' in docs/architecture.md"
    assert name in LOWERINGS, "add it to IMPLEMENTATIONS in mptrain/engines/cpu/layers/"
    assert name in LAYERS, "add it to IMPLEMENTATIONS in mptrain/engines/xla/layers/"
    if not issubclass(KINDS[name], Loss):
        assert name in OPERATORS, "add it to IMPLEMENTATIONS in mptrain/export/operators/"


def test_a_missing_declaration_is_found():
    class Unfinished(Stateless, frozen=True, kw_only=True):
        pass

    assert undeclared(Unfinished) == ["output_shape", "receptive_field"]


@pytest.mark.parametrize("name", ESSENTIAL)
def test_declarations_agree_with_each_other(name):
    graph = ESSENTIAL[name].graph
    for layer_name, layer in graph.layers.items():
        shapes = graph.input_shapes(layer_name)
        weights = [spec for spec in layer.tensors(shapes).values() if spec.role == "weight"]
        assert layer.macs(shapes) >= sum(spec.size for spec in weights)
        for spec in weights:
            stack, units, channels, taps = spec.matrix_shape
            assert stack * units * channels * taps == spec.size and spec.fan_in_axes
        if shapes and (field := layer.receptive_field(shapes)):
            assert abs(shapes[0].height / field.stride - graph.shapes[layer_name].height) < 1


@pytest.mark.parametrize(
    ("word", "macs"),
    [
        ("dense:5", 8 * 8 * 6 * 5),
        ("conv:4:3:2:groups=2", 4 * 4 * 4 * 3 * 9),
        ("deconv:5:4:2", 8 * 8 * 6 * 5 * 16),
        ("local:5:3", 8 * 8 * 5 * 6 * 9),
        ("maxpool:2", 0),
    ],
)
def test_multiply_adds(word, macs):
    graph = chain("8x8x6", word)
    assert graph.macs(graph.layers) == macs


def names_in_type_tests(source):
    """Names in the second argument of isinstance or issubclass, and texts compared with a kind."""
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            for part in ast.walk(node.args[1]):
                yield getattr(part, "id", None) or getattr(part, "attr", None)
        elif isinstance(node, ast.Compare) and ast.unparse(node.left).endswith(".kind"):
            yield from (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))


def test_only_the_files_of_layers_test_for_their_types():
    classes = {family.__name__ for kind in KINDS.values() for family in kind.__mro__[:-3]}
    names = classes | set(KINDS) - {"slice"}  # That is also one of Python's own types.
    sources = [path for path in ROOT.glob("mptrain/**/*.py") if "layers" not in path.parts]
    assert {"Dense", "Data", "Loss", "Trainable"} <= names
    assert not [(path.name, n) for path in sources for n in names_in_type_tests(path) if n in names]
