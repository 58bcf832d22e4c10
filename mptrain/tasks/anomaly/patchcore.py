"""PatchCore: a bank of the patches of good photos, and a threshold on the distance to it."""

import functools
import logging
import math
from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.dataset import Dataset
from mptrain.data.leaks import with_own_copies
from mptrain.data.preprocessing import AnomalyLevels
from mptrain.engines.engine import State
from mptrain.errors import InputError
from mptrain.inference.feature_cache import FeatureCache
from mptrain.inference.features import each_value
from mptrain.inference.scored import Scored
from mptrain.net.backbones.base import PhotoBackbone
from mptrain.net.layers.base import Shape
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.progress import ProgressBar
from mptrain.tasks.anomaly.coreset import Coreset
from mptrain.tasks.anomaly.folds import Folds, bank_tensors, photo_scores
from mptrain.tasks.anomaly.thresholds import Judged, choose
from mptrain.tasks.anomaly.truth import defective_in
from mptrain.tasks.anomaly.verdicts import HEAT_MAP
from mptrain.training.backbone import backbone_of
from mptrain.training.fit import named
from mptrain.training.head import Head
from mptrain.training.networks import resize_to
from mptrain.training.run import Interrupted, Result, Run
from mptrain.training.validation import split_facts

BANK_SIZE = 4096
PATCH_CHANNELS = 128
# The strides of the two stages of the backbone that describe a patch.
FINE_STRIDE = 8
COARSE_STRIDE = 16
# The patches that the principal components are measured on, and that one round chooses among.
MEASURED_PATCHES = 2**16
ROUND_PATCHES = 2**15
# A transformer has fewer patches to a photo, and each measured photo passes through it twice.
MEASURED_TOKENS = 2**14
PHOTOS_AT_ONCE = 8
# If copies of training photos leave --val fewer good ones than this, the training photos help out.
FEW_GOOD = 20
LAYERS = ("patches", "projected", "bank", "length", HEAT_MAP)

log = logging.getLogger("mptrain")


def patchcore_net(source: Shape, backbone: PhotoBackbone) -> str:
    """The layers on a backbone, all frozen.

    They rest on this: the squared distance of x from the nearest m is |x|² − max(2x·m − |m|²).
    """
    frozen = "lr_scale=0"
    words = [
        *_patch_layers(source, backbone),
        f"conv:{PATCH_CHANNELS}:1:{frozen}:name=projected",
        f"conv:{BANK_SIZE}:1:{frozen}:name=bank",
        "maxout:name=nearest",
        "square:inputs=projected",
        f"conv:1:1:{frozen}:bias=false:name=length",
        "add:inputs=length,nearest:coefficients=1,-1 relu",
        # A transformer's patches are few and know their neighbours: averaging only blurs them.
        "sqrt" if backbone.is_transformer else "sqrt avgpool:3:1:pad=1",
    ]
    return f"{' '.join(words)}:name={HEAT_MAP} maxpool:name=score"


def _patch_layers(source: Shape, backbone: PhotoBackbone) -> list[str]:
    """The layers that describe each position: a transformer's last map, or two middle stages."""
    if backbone.is_transformer:
        return ["unit_length:name=patches"]
    fine = backbone.feature_layer(FINE_STRIDE)
    return [
        f"avgpool:3:1:pad=1:inputs={fine}:name=fine",
        f"avgpool:3:1:pad=1:inputs={backbone.feature_layer(COARSE_STRIDE)}",
        f"{resize_to(source, backbone.strides[fine])}:name=coarse",
        "concat:inputs=fine,coarse:name=patches",
    ]


class PatchCore:
    """Fits the frozen layers of `patchcore_net` in one pass over the good photos."""

    def __init__(self, run: Run, head: Head) -> None:
        self.run = run
        self.model = run.new_model(head)
        graph = self.model.graph
        if missing := [name for name in LAYERS if name not in graph.layers]:
            raise InputError(f"--task anomaly needs a layer named {missing[0]}: leave --net out")
        self.patches_each = math.prod(graph.shapes["patches"][:2])
        self.held_out: Scored | None = None

    def fit(self, resumed: bool, false_alarms: float | None, defects: Dataset | None) -> Result:
        """Completes the model, and returns its scores. `defects` are those among its --data."""
        _, val, test = self.run.inputs
        is_crossed = self._needs_folds()
        if is_crossed:
            self._group_copies()
        self.engine = self.run.inference_engine(self.model)
        with closing(self.engine):
            parts = []
            if not resumed:
                self._fit_projection(self.run.inputs.train)
            if is_crossed:
                # A resumed run chooses its bank again, to learn which photo each patch is from.
                parts.append(self._cross_validate())
            elif not resumed:
                self._fit_bank(None)
            parts += [self._judged(data) for data in (val, defects) if data]
            tested = self._judged(test) if test else None
        photos = functools.reduce(Judged.followed_by, parts)
        threshold, alarms = choose(photos, false_alarms)
        self.held_out = photos.scored(alarms)
        facts = photos.facts(threshold, alarms) | {"rows": self.held_out.digest}
        result = {"threshold": threshold} | named("val", facts)
        result |= self._split_facts(is_crossed, defects)
        log.info(f"scoring on {result['split_reason']}")
        if tested:
            result |= named("test", tested.facts(threshold, tested.scores > threshold))
        typical = float(np.median(photos.medians[~photos.defective]))
        levels = AnomalyLevels(threshold, typical)
        self.model.preprocessing = msgspec.structs.replace(self.model.preprocessing, anomaly=levels)
        return result

    def _needs_folds(self) -> bool:
        """Whether the training photos must set the threshold, or help to."""
        train, val, _ = self.run.inputs
        if val is None or self.run.settings.data.folds:
            return True
        good = int((~defective_in(val)).sum())
        return not good or (good < FEW_GOOD and bool(train.overlaps.get("val")))

    def _group_copies(self) -> None:
        """Looks for copies, if no folds were foreseen when the data was read."""
        settings = self.run.settings.data
        is_unforeseen = (settings.val or settings.val_split == 0) and not settings.folds
        if is_unforeseen and settings.split != "random":
            inputs = self.run.inputs._replace(train=with_own_copies(self.run.inputs.train))
            self.run = replace(self.run, inputs=inputs)

    def _split_facts(self, is_crossed: bool, defects: Dataset | None) -> Result:
        inputs = self.run.inputs
        facts = split_facts(inputs._replace(val=None) if is_crossed else inputs)
        more = []
        if is_crossed and inputs.val:
            more.append("the photos of --val" if inputs.val.is_separate else "those held out")
        if defects:
            more.append(f"the {len(defects):,} defective photos of --data")
        return facts | {"split_reason": "; and ".join([facts["split_reason"], *more])}

    def _cross_validate(self) -> Judged:
        """Fits the bank, and scores each training photo as if the bank had not learnt it."""
        train = self.run.inputs.train
        with closing(Folds(self.run, self.model)) as folds:
            bank = self._fit_bank(folds)
            log.info(f"cross-validating in {folds.count} folds")
            places, scores, medians = folds.scores(bank)
        return _judged(replace(train, subset=train.ids(places)), scores, medians)

    def _judged(self, data: Dataset) -> Judged:
        cache = self._cache([self.model.graph.output, HEAT_MAP], len(data))
        return _judged(data, *photo_scores(self.engine, self.run.pool, self.model, data, cache))

    def _cache(self, layers: list[str], photos: int) -> FeatureCache | None:
        """The kept values of those layers with their present weights, if so many photos fit."""
        model = self.model
        cache = FeatureCache(model.graph, model.tensors, layers, self.run.settings.machine)
        return cache if cache.holds(photos) else None

    def _set(self, values: dict[str, np.ndarray]) -> None:
        for name, value in values.items():
            tensor = self.model.tensors[name]
            tensor[...] = value.reshape(tensor.shape)
        self.engine.set_state(State(self.model.tensors))

    def _values(
        self, data: Dataset, places: np.ndarray, layer: str, cache: FeatureCache | None
    ) -> np.ndarray:
        if self.run.hooks.interrupted():
            raise Interrupted
        some = replace(data, subset=data.ids(places))
        parts = each_value(self.engine, self.run.pool, some, [layer], cache=cache)
        return np.concatenate([values for [values] in parts])

    def _fit_projection(self, data: Dataset) -> None:
        """Projects onto the patches' principal components, which keeps most of each distance."""
        channels = self.model.graph.shapes["patches"].channels
        is_transformer = backbone_of(self.run.settings.network).is_transformer
        measured = MEASURED_TOKENS if is_transformer else MEASURED_PATCHES
        places = spread(len(data), ceil_div(measured, self.patches_each))
        cache = self._cache(["patches"], len(places))
        sums = np.zeros(channels)
        products = np.zeros((channels, channels))
        for start in range(0, len(places), PHOTOS_AT_ONCE):
            patches = self._values(data, places[start : start + PHOTOS_AT_ONCE], "patches", cache)
            patches = patches.reshape(-1, channels).astype(np.float64)
            sums += patches.sum(0)
            products += patches.T @ patches
        count = len(places) * self.patches_each
        mean = sums / count
        _, vectors = np.linalg.eigh(products / count - np.outer(mean, mean))
        weight = np.zeros((self.model.graph.shapes["projected"].channels, channels))
        weight[:channels] = vectors.T[::-1][: len(weight)]
        self._set({"projected.weight": weight, "projected.bias": -weight @ mean})

    def _fit_bank(self, folds: Folds | None) -> np.ndarray:
        data = self.run.inputs.train
        seed = self.run.settings.optimizer.seed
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
        cache = self._cache(["projected"], len(data))
        with ProgressBar(" rounds") as bar:
            for done, places in enumerate(np.array_split(order, rounds), start=1):
                places = np.sort(places)
                patches = self._values(data, places, "projected", cache).reshape(-1, channels)
                before = coreset.count
                candidates = coreset.grow(patches, size * done // rounds)
                if folds:
                    folds.note(places, patches, coreset.places[before : coreset.count], candidates)
                bar.show(done, rounds)
        self._set(bank_tensors(coreset.points) | {"length.weight": np.ones(channels)})
        return coreset.points


def _judged(data: Dataset, scores: np.ndarray, medians: np.ndarray) -> Judged:
    assert data.files
    rows = data.ids(np.arange(len(data)))
    names = np.array(data.files, object)[rows]
    return Judged(rows, names, data.units(), defective_in(data), scores, medians)
