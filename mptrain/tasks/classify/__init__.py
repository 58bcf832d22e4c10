"""One class for each image or vector."""

from typing import Any

from mptrain.data.dataset import Dataset
from mptrain.net.layers.base import Shape
from mptrain.net.layers.losses import CrossEntropy
from mptrain.settings.settings import Settings
from mptrain.tasks.classify import network
from mptrain.tasks.supervised.task import Supervised
from mptrain.tasks.supervised.thresholds import rare_class
from mptrain.tasks.supervised.transfer import suggest_backbone
from mptrain.training.recipes import Recipe
from mptrain.training.run import Result, Run

# It has no augmentation, since a flip or a shift may change a class.
IMAGE_RECIPE = Recipe(
    batch_size=64,
    lr=0.01,
    weight_decay=0.1,
    samples=12_000,
    epochs=(5, 60),
    optimizer="muon",
    momentum=0.8,
    schedule="linear",
)
# Arrays are not validated unasked, except to choose a threshold: by folds, or if many, a share.
MAX_CROSSED_SAMPLES = 20_000
THRESHOLD_FOLDS = 3
THRESHOLD_SHARE = 0.1


class Classify(Supervised):
    name = "classify"
    target_kind = "classes"
    is_default = True
    loss = CrossEntropy()

    def default_share(self, settings: Settings, data: Dataset) -> float:
        if _lacks_held_out(settings, data) and data.stored > MAX_CROSSED_SAMPLES:
            return THRESHOLD_SHARE
        return super().default_share(settings, data)

    def recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        chosen = self._network_recipe(settings, data)
        is_crossed = _lacks_held_out(settings, data) and data.stored <= MAX_CROSSED_SAMPLES
        if is_crossed and data.class_sizes().min() >= THRESHOLD_FOLDS and not settings.machine.mpi:
            chosen["folds"] = THRESHOLD_FOLDS
        return chosen

    def _network_recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        preprocessing = data.preprocessing
        if not network.suits(settings.network, settings.optimizer, preprocessing):
            return super().recipe(settings, data)
        has_own_optimizer = settings.optimizer.optimizer is not None
        source = Shape(*preprocessing.shapes["x"])
        net = network.classifier_net(source, preprocessing.shapes["y"][2], has_own_optimizer)
        chosen = {"net": net, "normalize": "standard"}
        if has_own_optimizer:
            return chosen
        recipe = IMAGE_RECIPE._replace(batch_size=network.even_batch_size(len(data)))
        return chosen | recipe.choices(settings.optimizer, settings.stopping, len(data))

    def fit(self, run: Run) -> Result:
        suggest_backbone(run.settings.network, run.inputs.train)
        return super().fit(run)


def _lacks_held_out(settings: Settings, data: Dataset) -> bool:
    """Whether the default network of arrays needs a threshold, with nothing to choose it on."""
    own = settings.data
    is_chosen = settings.network.has_layers or settings.network.backbone or own.likeliest
    is_split = own.val or own.folds or own.val_split is not None
    if is_chosen or is_split or data.files or data.preprocessing.table:
        return False
    return bool(own.recall or own.precision) or rare_class(data) is not None


TASKS = (Classify(),)
