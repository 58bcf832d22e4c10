"""Fits PatchCore: a bank of the patches of good photos, and a threshold on the distance to it."""

import logging
import math
import time
from contextlib import closing
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.dataset import Dataset
from mptrain.data.images.masks import is_good
from mptrain.data.preprocessing import AnomalyLevels
from mptrain.engines.engine import Engine, State
from mptrain.engines.factory import engine_options, make_engine
from mptrain.errors import InputError
from mptrain.inference.anomaly import HEAT_MAP, verdict_facts
from mptrain.inference.features import each_value
from mptrain.net.model import Model, write_model
from mptrain.runs.folder import Checkpoint, RunFolder
from mptrain.runs.progress import Block, Progress
from mptrain.runtime import target
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.pool import WorkerPool
from mptrain.runtime.progress import ProgressBar
from mptrain.settings.schema import Settings
from mptrain.training.backbone import backbone_of
from mptrain.training.build import build_graph
from mptrain.training.coreset import Coreset
from mptrain.training.inputs import Inputs
from mptrain.training.loop import Hooks
from mptrain.version import VERSION

FALSE_ALARMS = 0.05
# The patches that the principal components are measured on, and that one round chooses among.
MEASURED_PATCHES = 2**16
ROUND_PATCHES = 2**15
PHOTOS_AT_ONCE = 8
LAYERS = ("patches", "projected", "bank", "length", HEAT_MAP)

log = logging.getLogger("mptrain")


class _Stopped(Exception):
    pass


def run_anomaly(
    settings: Settings, folder: RunFolder, inputs: Inputs, pool: WorkerPool, hooks: Hooks
) -> dict[str, Any]:
    """It is one block, which takes seconds, so a run that was stopped starts again."""
    began = time.perf_counter()
    model = _unfitted(settings, inputs.train)
    train, val, test = inputs
    assert val is not None
    fingerprints = {"data": train.fingerprint, "val": val.fingerprint}
    with folder.held():
        if folder.resumes:
            saved = folder.read_checkpoint(model, settings, fingerprints)
            model.tensors = saved.state.tensors
        engine = make_engine(engine_options(settings), model.graph, None, pool)
        with closing(engine):
            fitter = _Fitter(model, engine, pool, hooks)
            try:
                if not folder.resumes:
                    fitter.fit_projection(train)
                    fitter.fit_bank(train, settings.seed)
                levels, alarms = fitter.levels(val, settings.false_alarms or FALSE_ALARMS)
                tested = fitter.test(test, settings, levels.threshold) if test else {}
            except _Stopped:
                return {"stopped": "signal"}
        model.preprocessing = msgspec.structs.replace(model.preprocessing, anomaly=levels)
        seconds = round(time.perf_counter() - began, 3)
        block = Block(block=0, samples=len(train), epoch=1.0, train_error=0.0, train_loss=0.0)
        block = msgspec.structs.replace(
            block, val_error=alarms, best_error=alarms, seconds=seconds, best=True, saved=True
        )
        hooks.on_start()
        folder.begin(settings, 0)
        folder.add_row(block)
        write_model(folder.best, model)
        point = Checkpoint(Progress(block=1, last=block, best=block), State(model.tensors))
        folder.write_checkpoint(model, settings, fingerprints, point)
        result = {"threshold": levels.threshold, "val_error": alarms, **tested, "best_block": 0}
        result |= {"samples": len(train), "seconds": seconds, "stopped": "length"}
        facts = {"version": VERSION, "cpu": target.CPU_NAME, "fingerprint": train.fingerprint}
        folder.write_result(result | facts)
    return result


def _unfitted(settings: Settings, data: Dataset) -> Model:
    kinds = sorted({name.partition("/")[0] for name in data.files or () if "/" in name})
    if len(kinds) > 1 and "good" in map(str.casefold, kinds):
        other = next(kind for kind in kinds if kind.casefold() != "good")
        raise InputError(
            f"--task anomaly learns from good photos only, but {settings.data} also has "
            f"{other!r}: give the folder of the good ones"
        )
    graph = build_graph(settings, data.preprocessing)
    if missing := [name for name in LAYERS if name not in graph.layers]:
        raise InputError(f"--task anomaly needs a layer named {missing[0]}: leave --net out")
    backbone = backbone_of(settings)
    tensors = graph.initial_tensors(settings.seed) | backbone.tensors(graph)
    return Model(graph, data.preprocessing, tensors, backbone=backbone.checkpoint.origin)


class _Fitter:
    def __init__(self, model: Model, engine: Engine, pool: WorkerPool, hooks: Hooks) -> None:
        self.model = model
        self.engine = engine
        self.pool = pool
        self.hooks = hooks
        self.patches_each = math.prod(model.graph.shapes["patches"][:2])
        engine.set_state(State(model.tensors))

    def _set(self, values: dict[str, np.ndarray]) -> None:
        for name, value in values.items():
            tensor = self.model.tensors[name]
            tensor[...] = value.reshape(tensor.shape)
        self.engine.set_state(State(self.model.tensors))

    def _values(self, data: Dataset, places: np.ndarray, layer: str) -> np.ndarray:
        if self.hooks.interrupted():
            raise _Stopped
        some = replace(data, subset=data.ids(places))
        parts = each_value(self.engine, self.pool, some, [layer])
        return np.concatenate([values for [values] in parts])

    def fit_projection(self, data: Dataset) -> None:
        """Onto the patches' principal components, which keeps most of each distance."""
        channels = self.model.graph.shapes["patches"].channels
        places = spread(len(data), ceil_div(MEASURED_PATCHES, self.patches_each))
        sums = np.zeros(channels)
        products = np.zeros((channels, channels))
        for start in range(0, len(places), PHOTOS_AT_ONCE):
            patches = self._values(data, places[start : start + PHOTOS_AT_ONCE], "patches")
            patches = patches.reshape(-1, channels).astype(np.float64)
            sums += patches.sum(0)
            products += patches.T @ patches
        count = len(places) * self.patches_each
        mean = sums / count
        _, vectors = np.linalg.eigh(products / count - np.outer(mean, mean))
        weight = np.zeros((self.model.graph.shapes["projected"].channels, channels))
        weight[:channels] = vectors.T[::-1][: len(weight)]
        self._set({"projected.weight": weight, "projected.bias": -weight @ mean})

    def fit_bank(self, data: Dataset, seed: int) -> None:
        size = self.model.graph.shapes["bank"].channels
        channels = self.model.graph.shapes["projected"].channels
        rounds = min(len(data), size, ceil_div(len(data) * self.patches_each, ROUND_PATCHES))
        log.info(f"choosing {size:,} of the {len(data) * self.patches_each:,} patches")
        coreset = Coreset(size, channels, seed)
        order = np.random.default_rng(seed).permutation(len(data))
        with ProgressBar(" rounds") as bar:
            for done, places in enumerate(np.array_split(order, rounds), start=1):
                patches = self._values(data, np.sort(places), "projected")
                coreset.grow(patches.reshape(-1, channels), size * done // rounds)
                bar.show(done, rounds)
        bank = coreset.points
        lengths = np.square(bank).sum(1)
        self._set(
            {"bank.weight": 2 * bank, "bank.bias": -lengths, "length.weight": np.ones(channels)}
        )

    def _scores(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Each photo's score, and the median of its heat map."""
        scores = []
        medians = []
        layers = [self.model.graph.output, HEAT_MAP]
        for own, maps in each_value(self.engine, self.pool, data, layers):
            scores.append(own.ravel())
            medians.append(np.median(maps, (1, 2, 3)))
        return np.concatenate(scores), np.concatenate(medians)

    def levels(self, val: Dataset, false_alarms: float) -> tuple[AnomalyLevels, float]:
        """Also the share of `val` above the threshold. A new good photo is as likely to take any
        rank among these as any other, which bounds its chance of an alarm."""
        scores, medians = self._scores(val)
        rank = math.ceil((len(scores) + 1) * (1 - false_alarms))
        if rank > len(scores):
            log.warning(
                f"with {len(scores):,} held-out photos, about 1 good photo in {len(scores) + 1:,} "
                "will be called an anomaly: give more photos, or a larger --val-split"
            )
        threshold = float(np.sort(scores)[min(rank, len(scores)) - 1])
        levels = AnomalyLevels(threshold, typical=float(np.median(medians)))
        return levels, float((scores > threshold).mean())

    def test(self, data: Dataset, settings: Settings, threshold: float) -> dict[str, Any]:
        assert data.files and settings.test
        defective = np.array([not is_good(settings.test, name) for name in data.files])
        if not any("/" in name for name in data.files) and defective.all():
            log.warning(f"{settings.test} has no subfolder named good, so it cannot be scored")
            return {}
        facts = verdict_facts(self._scores(data)[0], defective, threshold)
        return {"test_error": facts["error"], "test_auc": facts["auc"]}
