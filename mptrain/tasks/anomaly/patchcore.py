"""PatchCore: a bank of the patches of good photos, and a threshold on the distance to it."""

import logging
import math
from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import AnomalyLevels
from mptrain.engines.engine import State
from mptrain.errors import InputError
from mptrain.inference.features import each_value
from mptrain.net.backbones.base import Backbone
from mptrain.net.layers.base import Shape
from mptrain.net.model import Model
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.progress import ProgressBar
from mptrain.tasks.anomaly.coreset import Coreset
from mptrain.tasks.anomaly.truth import defective_in
from mptrain.tasks.anomaly.verdicts import HEAT_MAP, verdict_facts
from mptrain.training.backbone import backbone_of
from mptrain.training.build import build_graph
from mptrain.training.head import Head
from mptrain.training.networks import resize_to
from mptrain.training.run import Interrupted, Result, Run

BANK_SIZE = 4096
PATCH_CHANNELS = 128
# The strides of the two stages of the backbone that describe a patch.
FINE_STRIDE = 8
COARSE_STRIDE = 16
# The patches that the principal components are measured on, and that one round chooses among.
MEASURED_PATCHES = 2**16
ROUND_PATCHES = 2**15
PHOTOS_AT_ONCE = 8
LAYERS = ("patches", "projected", "bank", "length", HEAT_MAP)

log = logging.getLogger("mptrain")


def patchcore_net(source: Shape, backbone: Backbone) -> str:
    """The layers on a backbone, all frozen.

    They rest on this: the squared distance of x from the nearest m is |x|² − max(2x·m − |m|²).
    """
    frozen = "lr_scale=0"
    fine = backbone.feature_layer(FINE_STRIDE)
    return " ".join(
        [
            f"avgpool:3:1:pad=1:inputs={fine}:name=fine",
            f"avgpool:3:1:pad=1:inputs={backbone.feature_layer(COARSE_STRIDE)}",
            f"{resize_to(source, backbone.strides[fine])}:name=coarse",
            "concat:inputs=fine,coarse:name=patches",
            f"conv:{PATCH_CHANNELS}:1:{frozen}:name=projected",
            f"conv:{BANK_SIZE}:1:{frozen}:name=bank",
            "maxout:name=nearest",
            "square:inputs=projected",
            f"conv:1:1:{frozen}:bias=false:name=length",
            "add:inputs=length,nearest:coefficients=1,-1 relu sqrt",
            f"avgpool:3:1:pad=1:name={HEAT_MAP}",
            "maxpool:name=score",
        ]
    )


class PatchCore:
    """Fits the frozen layers of `patchcore_net` in one pass over the good photos."""

    def __init__(self, run: Run, head: Head) -> None:
        self.run = run
        network = run.settings.network
        graph = build_graph(network, head)
        if missing := [name for name in LAYERS if name not in graph.layers]:
            raise InputError(f"--task anomaly needs a layer named {missing[0]}: leave --net out")
        backbone = backbone_of(network)
        tensors = graph.initial_tensors(run.settings.optimizer.seed) | backbone.tensors(graph)
        self.model = Model(graph, head.preprocessing, tensors, backbone=backbone.origin)
        self.patches_each = math.prod(graph.shapes["patches"][:2])

    def fit(self, resumed: bool, false_alarms: float) -> Result:
        """Completes the model, and returns its scores. A resumed one gets only a new threshold."""
        train, val, test = self.run.inputs
        assert val is not None
        self.engine = self.run.inference_engine(self.model)
        with closing(self.engine):
            if not resumed:
                self._fit_projection(train)
                self._fit_bank(train, self.run.settings.optimizer.seed)
            scores, medians = self._scores(val)
            good = ~defective_in(val)
            if not good.any():
                raise InputError("--val has no good photo, and the threshold is set on those")
            threshold = _threshold(scores[good], false_alarms)
            result: Result = {"threshold": threshold}
            result |= _named("val", verdict_facts(scores, ~good, threshold))
            if test:
                facts = verdict_facts(self._scores(test)[0], defective_in(test), threshold)
                result |= _named("test", facts)
        levels = AnomalyLevels(threshold, typical=float(np.median(medians[good])))
        self.model.preprocessing = msgspec.structs.replace(self.model.preprocessing, anomaly=levels)
        return result

    def _set(self, values: dict[str, np.ndarray]) -> None:
        for name, value in values.items():
            tensor = self.model.tensors[name]
            tensor[...] = value.reshape(tensor.shape)
        self.engine.set_state(State(self.model.tensors))

    def _values(self, data: Dataset, places: np.ndarray, layer: str) -> np.ndarray:
        if self.run.hooks.interrupted():
            raise Interrupted
        some = replace(data, subset=data.ids(places))
        parts = each_value(self.engine, self.run.pool, some, [layer])
        return np.concatenate([values for [values] in parts])

    def _fit_projection(self, data: Dataset) -> None:
        """Projects onto the patches' principal components, which keeps most of each distance."""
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

    def _fit_bank(self, data: Dataset, seed: int) -> None:
        size = self.model.graph.shapes["bank"].channels
        channels = self.model.graph.shapes["projected"].channels
        rounds = min(len(data), size, ceil_div(len(data) * self.patches_each, ROUND_PATCHES))
        patch_count = len(data) * self.patches_each
        if patch_count > size:
            log.info(f"choosing {size:,} of the {patch_count:,} patches")
        else:
            log.info(f"keeping all {patch_count:,} patches")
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
        for own, maps in each_value(self.engine, self.run.pool, data, layers):
            scores.append(own.ravel())
            medians.append(np.median(maps, (1, 2, 3)))
        return np.concatenate(scores), np.concatenate(medians)


def _threshold(scores: np.ndarray, false_alarms: float) -> float:
    """The score that at most that share of new good photos is expected to pass.

    A new good photo is as likely to take any rank among these as any other.
    """
    rank = math.ceil((len(scores) + 1) * (1 - false_alarms))
    if rank > len(scores):
        log.warning(
            f"with {len(scores):,} held-out photos, about 1 good photo in {len(scores) + 1:,} "
            "will be called an anomaly: give more photos, or a larger --val-split"
        )
    return float(np.sort(scores)[min(rank, len(scores)) - 1])


def _named(part: str, facts: Result) -> Result:
    return {f"{part}_{key}": value for key, value in facts.items() if value is not None}
