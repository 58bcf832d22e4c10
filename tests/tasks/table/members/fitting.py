"""Fits one member to a frame, without any network."""

from types import SimpleNamespace

import numpy as np

from mptrain.api.inputs import load_inputs
from mptrain.api.settings import gather_settings, graph_of, resolve
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.engine import Samples, State
from mptrain.net.graph import Graph
from mptrain.net.layers.data import Data
from mptrain.net.layers.join import Slice
from mptrain.net.model import Model
from mptrain.runtime.pool import WorkerPool
from mptrain.tasks.table.members.objective import Objective
from mptrain.tasks.table.members.rows import Rows, Wiring

WIRING = Wiring("member", "x", ("fold",))


def table_of(folder, frame, **given):
    """The rows of a frame whose target is `y`, and their features."""
    frame.to_csv(folder / "table.csv", index=False)
    path = str(folder / "table.csv")
    settings = gather_settings({"data": path, "target": "y", "split": "random", **given})
    data = load_inputs(settings).train
    model = Model(graph_of(resolve(settings, data), data.preprocessing), data.preprocessing, {})
    rows = Rows(data, Objective.of(model), len(data), 0)
    return SimpleNamespace(rows=rows, x=data.take(np.arange(len(data)))["x"])


def scores_of(member, x, fold=None):
    """Units × rows: each row's by the model that left it out, or all by that of one fold."""
    width = x.shape[-1]
    inputs = {"x": Data(shape=(1, 1, width)), "fold": Slice(start=width - 1, stop=width)}
    engine = CpuEngine(Graph(inputs | member.layers), None, WorkerPool())
    engine.set_state(State(member.tensors))
    x = x.copy()
    if fold is not None:
        x[..., -1] = fold
    outputs = engine.infer(Samples({"x": x}, np.arange(len(x))), [member.output], False).outputs
    return outputs[member.output][:, 0, 0].T
