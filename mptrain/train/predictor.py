"""A trained model at work: its predictions, its layers' features, its quality on data."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.load import Source, load_like
from mptrain.data.preparation import Label, Reading
from mptrain.engines.engine import Engine, Samples, State
from mptrain.errors import InputError
from mptrain.net.model import Model, read_model
from mptrain.runtime.team import Team
from mptrain.train import scoring
from mptrain.train.engines import make_engine, make_team
from mptrain.train.settings import Crops, Settings, checked, choices

# Below about this many multiplications, starting workers costs more than it saves.
LEAST_TEAM_WORK = 2**33


class Runner:
    """Gives a model an engine: in this thread for a little work, on workers for much."""

    def __init__(self, model: Model, workers: int | None = None, cpus: str | None = None) -> None:
        self.model = model
        self.settings = Settings(**checked({"workers": workers, "cpus": cpus}))
        self._near: Engine | None = None
        self._turn = threading.Lock()

    def inputs(self, source: Source, layer: str | None, skip_bad: bool = False) -> Dataset:
        """The arrays that a layer's values, by default the output's, depend on."""
        graph = self.model.graph
        if layer is not None and (layer not in graph.layers or layer in graph.costs):
            names = ", ".join(name for name in graph.layers if name not in graph.costs)
            raise InputError(f"the model has no layer {layer!r} with values, only: {names}")
        reading = Reading(arrays=self.model.arrays_for(layer or graph.output), skip_bad=skip_bad)
        # One row for each image, so a model of patches sees each scaled to a patch.
        return load_like(source, replace(self.model.preparation, patches=False), reading)

    @contextmanager
    def engine(self, samples: int) -> Iterator[tuple[Engine, Team]]:
        graph, settings = self.model.graph, self.settings
        work = samples * sum(
            shape.size + shape.height * shape.width * graph.tensors[tensor].size
            for name, shape in graph.shapes.items()
            for tensor in graph.uses[name].values()
        )
        if work < LEAST_TEAM_WORK and not (settings.workers or settings.cpus):
            with self._turn:
                self._near = self._near or self._loaded(Team())
                yield self._near, Team()
        else:
            with make_team(settings) as team, closing(self._loaded(team)) as engine:
                yield engine, team

    def _loaded(self, team: Team) -> Engine:
        engine = make_engine(self.settings, self.model.graph, None, team)
        engine.set_state(State(self.model.tensors))
        return engine

    def outputs(self, data: Dataset, layer: str | None, crops: int = 1) -> Iterator[np.ndarray]:
        """Predictions or a layer's values, in parts: N×values, or N×H×W×C for images."""
        if crops not in choices(Crops) or (layer and crops > 1):
            raise InputError("--crops is 1, 2, 5 or 10, and 1 for a layer's features")
        views = scoring.views_for(self.model, crops)
        with self.engine(len(data) * crops) as (engine, team):
            for load in scoring.output_feeder(self.model, data, team, layer).in_order():
                if layer:
                    values = engine.infer(Samples(*load), [layer], scored=False).outputs[layer]
                else:
                    values = scoring.predictions(engine, self.model, Samples(*load), views)
                yield values[:, 0, 0] if values.shape[1:3] == (1, 1) else values

    def errors(self, data: Dataset) -> Iterator[np.ndarray]:
        """Each sample's error, in parts."""
        with self.engine(len(data)) as (engine, team):
            for load in scoring.output_feeder(self.model, data, team).in_order():
                errors = engine.infer(Samples(*load)).scores.errors
                yield np.sqrt(errors) if self.model.graph.main_cost.rooted else errors

    def report(
        self, data: Dataset, crops: int = 1, top_k: int | None = None, confusion: bool = False
    ) -> dict[str, Any]:
        """What `eval` prints."""
        model = self.model
        if crops not in choices(Crops):
            raise InputError(f"--crops is 1, 2, 5 or 10, not {crops}")
        scoring.views_for(model, crops)
        if (top_k is not None or confusion) and not (model.classes and model.target):
            raise InputError("--top-k and --confusion need a classifier")
        if top_k is not None and not 1 <= top_k <= len(model.classes):
            raise InputError(f"--top-k must be from 1 to the model's {len(model.classes)} classes")
        with self.engine(len(data) * crops) as (engine, team):
            feeder = scoring.output_feeder(model, data, team)
            quality = scoring.evaluate(engine, model, feeder, crops)
            report: dict[str, Any] = {**quality._asdict(), "samples": len(data)}
            if top_k or confusion:
                chances, truths = scoring.class_results(engine, model, feeder, crops)
        if top_k:
            report["top_k"] = top_k
            report["top_k_error"] = scoring.class_quality(chances, truths, top_k).error
        if confusion:
            table = np.zeros((len(model.classes),) * 2, int)
            np.add.at(table, (truths, chances.argmax(1)), 1)
            report |= {"classes": list(model.classes), "confusion": table.tolist()}
        return report


class Predictor:
    """What `mptrain.load` returns. Data is a path, an array, a pair `(x, y)` or arrays by name."""

    def __init__(self, path: str | Path, workers: int | None = None) -> None:
        self._runner = Runner(read_model(path), workers)

    @property
    def classes(self) -> tuple[Label, ...]:
        """A classifier's labels, in the order of its probabilities; otherwise empty."""
        return self._runner.model.classes

    def predict(self, data: Source, *, layer: str | None = None, crops: int = 1) -> np.ndarray:
        """Float32 class probabilities, values or N×H×W×C images; or the values at `layer`."""
        samples = self._runner.inputs(data, layer)
        return np.concatenate(list(self._runner.outputs(samples, layer, crops)))

    def evaluate(
        self, data: Source, *, crops: int = 1, top_k: int | None = None, confusion: bool = False
    ) -> dict[str, Any]:
        """What `mptrain eval --print-json` prints."""
        samples = load_like(data, self._runner.model.preparation, Reading())
        return self._runner.report(samples, crops, top_k, confusion)
