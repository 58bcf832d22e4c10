import numpy as np
import pytest

from mptrain.api import settings as api
from mptrain.data.preprocessing import Preprocessing
from mptrain.errors import InputError
from mptrain.net.layers import KINDS
from mptrain.settings.settings import Settings

RECORD = Preprocessing(
    task="classify", shapes={"x": (9, 9, 3), "y": (1, 1, 2)}, labels={"y": ("a", "b")}
)


def graph_of(net):
    return api.graph_of(Settings(net=net), RECORD)


def test_layers_are_named_by_kind_and_count_and_shaped_as_documented():
    graph = graph_of(
        "conv:8:3 RELU maxpool:2 Conv:4:2:pad=0:init-scale=.5\n"
        "deconv:5:3:2 avgpool:4:ceil=true dense:6:name=code reshape:1x2x3 dropout:.2 dense:2"
    )
    assert {name: str(graph.shapes[name]) for name in list(graph.layers)[1:-2]} == {
        **{"conv1": "9x9x8", "relu1": "9x9x8", "maxpool1": "4x4x8", "conv2": "3x3x4"},
        **{"deconv1": "6x6x5", "avgpool1": "2x2x5", "code": "6", "reshape1": "1x2x3"},
        **{"dropout1": "1x2x3", "dense2": "2"},
    }
    assert (graph.layers["conv2"].init_scale, graph.layers["dropout1"].p) == (0.5, 0.2)


@pytest.mark.parametrize(
    ("net", "cause"),
    [
        (" ", "1 to 500 layers"),
        ("relu " * 501, "1 to 500 layers, not 501"),
        ("dens:2", "'dens:2', but the layers are: .*dense"),
        ("dense", "layer dense1: .*units"),
        ("dense:0", "'dense:0', but its units must be one whole number >= 1"),
        ("conv:16:1x7x2", "'conv:16:1x7x2', but its size must be .*, or two as in 1x7$"),
        ("conv:16:0x7", "each part of its size must be one whole number >= 1"),
        ("conv:2:1x30:pad=0", "filters of size 1x30 do not fit"),
        ("dropout:half", "must be a number$"),
        ("dense:2:3", "it is written dense:UNITS"),
        ("dense:2:units=2", "gives units twice"),
        ("dense:2:colour=red", "unknown field `colour`"),
        ("dense:2:name=a dense:2:name=a", "two layers named a"),
        ("dense:3", "3 values, but there are 2 classes: end the network with dense:2"),
        ("maxpool:10 dense:2", "layer maxpool1: .*does not fit"),
        ("dense:2:inputs=nothing", "'nothing' is not a layer"),
        ("dense:2:inputs=relu1 relu", "cycle"),
        ("conv:16000000:3 dense:2", "past the limit"),
        ("dense:30000 " * 400 + "dense:2", "too big for memory"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(net, cause):
    with pytest.raises(InputError, match=cause):
        graph_of(net)


def test_any_text_is_a_network_or_is_refused():
    random = np.random.default_rng(0)
    built = 0
    values = [
        "1",
        "2",
        "3",
        "2",
        "3",
        "0",
        "-1",
        "0.5",
        "65536",
        "9" * 30,
        "9" * 5000,
        "nan",
        "inf",
        "",
        "true",
        "x",
        "y",
        "1x2x3",
        "1x1x2",
        "input",
        "input,input",
        "cost",
        "target",
        "²",
    ]

    def word():
        kind = list(KINDS)[random.integers(len(KINDS))]
        keys = [*KINDS[kind].__struct_fields__, "name", "kind"]
        parts = [random.choice(values[:5]) for _ in KINDS[kind].positional]
        parts += (
            f"{random.choice(keys)}={random.choice(values)}" for _ in range(random.poisson(0.6))
        )
        return ":".join([kind, *parts])

    for _ in range(3000):
        try:
            graph_of(" ".join([*(word() for _ in range(random.integers(1, 4))), "dense:2"]))
            built += 1
        except InputError:
            pass
    assert 100 < built < 2900
