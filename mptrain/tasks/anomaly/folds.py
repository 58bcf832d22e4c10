"""Scores each good photo against a bank that lacks its fold, without running the backbone again."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from mptrain.data.arrays.access import FileArray
from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Engine, State
from mptrain.errors import InputError, RunError
from mptrain.inference.feature_cache import FeatureCache
from mptrain.inference.features import each_value
from mptrain.net.graph import Graph
from mptrain.net.layers.data import Data
from mptrain.net.model import Model
from mptrain.runtime.pool import WorkerPool
from mptrain.tasks.anomaly.coreset import Coreset, square_distances
from mptrain.tasks.anomaly.verdicts import HEAT_MAP
from mptrain.training.run import Interrupted, Run

FOLDS = 10
# The patches of the photos that are scored wait in a file. Past this size, the rest are not scored.
MAX_KEPT_BYTES = 2**31
# Besides the coreset's runners-up, about so many random patches may stand in for a fold's own.
RANDOM_SPARES = 2**14


class Folds:
    """Is shown the patches while the bank is chosen from them.

    A fold's bank is the whole one without the fold's own patches. Their places are filled from
    other folds: else a common patch would seem strange in the very photo that the bank has it from.
    """

    def __init__(self, run: Run, model: Model) -> None:
        self.run = run
        self.model = model
        train = run.inputs.train
        settings = run.settings.data
        splitter = train.any_splitter().among(train.ids(np.arange(len(train))))
        self.units = splitter.units()
        most = int(self.units.max()) + 1
        if most < (settings.folds or 2):
            needed = f"--folds {settings.folds}" if settings.folds else "a threshold"
            raise InputError(f"{most:,} good photos that differ are too few for {needed}")
        self.count = settings.folds or min(FOLDS, most)
        self.of_photos = splitter.dealt(settings.split_seed) % self.count
        self.shape = model.graph.shapes["projected"]
        self._each = math.prod(self.shape[:2])
        self._random = np.random.default_rng(settings.split_seed)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._kept = np.empty(0, np.int64)  # The places of the photos in the file.
        self._of_bank: list[np.ndarray] = []
        self._spares: list[np.ndarray] = []
        self._of_spares: list[np.ndarray] = []

    def close(self) -> None:
        self._file.close()

    def note(
        self, places: np.ndarray, patches: np.ndarray, chosen: np.ndarray, candidates: np.ndarray
    ) -> None:
        """Take the patches of some photos, and those of them that the coreset chose or weighed."""
        folds = np.repeat(self.of_photos[places], self._each)
        is_spare = self._random.random(len(patches)) * len(self.units) * self._each < RANDOM_SPARES
        is_spare[candidates] = True
        self._of_bank.append(folds[chosen])
        self._spares.append(patches[is_spare])
        self._of_spares.append(folds[is_spare])
        if self._file.tell() < MAX_KEPT_BYTES:
            try:
                self._file.write(patches.tobytes())
                self._file.flush()
            except OSError as error:
                folder = tempfile.gettempdir()
                raise RunError(f"cannot write in {folder}: {error.strerror}; set TMPDIR") from None
            self._kept = np.concatenate([self._kept, places])

    def scores(self, bank: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rising places of the photos, their scores, and the medians of their heat maps."""
        tail = self._tail()
        patches = FileArray(self._file, (len(self._kept), *self.shape), np.float32)
        data = Dataset({"x": patches}, tail.preprocessing)
        results = np.empty((2, len(self._kept)), np.float32)
        with closing(self.run.inference_engine(tail)) as engine:
            for fold, points in enumerate(self._banks(bank)):
                if self.run.hooks.interrupted():
                    raise Interrupted
                own = np.flatnonzero(self.of_photos[self._kept] == fold)
                if not len(own):
                    continue
                for name, values in bank_tensors(points).items():
                    tail.tensors[name] = values.reshape(tail.tensors[name].shape)
                engine.set_state(State(tail.tensors))
                results[:, own] = photo_scores(
                    engine, self.run.pool, tail, replace(data, subset=own)
                )
        order = np.argsort(self._kept)
        return self._kept[order], results[0, order], results[1, order]

    def _tail(self) -> Model:
        """The layers from the patches to the score."""
        graph = self.model.graph
        body = graph.needed_for(["projected"])
        layers = {name: layer for name, layer in graph.layers.items() if name not in body}
        tail = Graph({"projected": Data(shape=self.shape), **layers})
        tensors = {name: self.model.tensors[name] for name in tail.tensors}
        return Model(tail, self.model.preprocessing, tensors)

    def _banks(self, bank: np.ndarray) -> Iterator[np.ndarray]:
        of_bank = np.concatenate(self._of_bank)
        spares = np.concatenate(self._spares)
        of_spares = np.concatenate(self._of_spares)
        distances = [square_distances(spares, bank[of_bank == n]) for n in range(self.count)]
        for fold in range(self.count):
            coreset = Coreset(len(bank), bank.shape[1], seed=fold)
            coreset.count = int((of_bank != fold).sum())
            coreset.points[: coreset.count] = bank[of_bank != fold]
            is_other = of_spares != fold
            if is_other.any():
                away = np.delete(distances, fold, 0).min(0)[is_other] if coreset.count else None
                coreset.grow(spares[is_other], len(bank), away)
            yield coreset.points


def bank_tensors(bank: np.ndarray) -> dict[str, np.ndarray]:
    """The values of the layer that compares each patch with those points."""
    return {"bank.weight": 2 * bank, "bank.bias": -np.square(bank).sum(1)}


def photo_scores(
    engine: Engine, pool: WorkerPool, model: Model, data: Dataset, cache: FeatureCache | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's score, and the median of its heat map."""
    scores = []
    medians = []
    for own, maps in each_value(engine, pool, data, [model.graph.output, HEAT_MAP], cache=cache):
        scores.append(own.ravel())
        medians.append(np.median(maps, (1, 2, 3)))
    return np.concatenate(scores), np.concatenate(medians)
