"""The base of the tasks that give each sample a class or a few numbers."""

import logging
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, ClassVar

from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.metrics import decisions
from mptrain.inference.requests import Columns, Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.net.layers.base import Shape
from mptrain.net.model import Model
from mptrain.settings.settings import Settings
from mptrain.tasks.base import Task
from mptrain.tasks.supervised import evaluation
from mptrain.tasks.supervised.fit import SupervisedFit
from mptrain.tasks.supervised.transfer import is_linear_probe, transfer_recipe
from mptrain.training.backbone import network_on
from mptrain.training.networks import plain_net
from mptrain.training.run import Result, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("mptrain")


class Supervised(Task):
    """Its loss layer says whether a model is a classifier, since a user's network may have any."""

    request_options: ClassVar[tuple[str, ...]] = (
        "crops",
        "threshold",
        "recall",
        "precision",
        "top_k",
        "confusion",
    )
    headers = ("prediction(,probability_.*)+", *Task.headers)
    plot_kinds: ClassVar[tuple[str, ...]] = (
        "mistakes",
        "confusion",
        "roc",
        "precision-recall",
        "calibration",
        "residuals",
    )
    # Whether a target stays the same when its photo is cropped, flipped or tinted.
    survives_augmentation = True

    def default_share(self, settings: Settings, data: Dataset) -> float:
        """Nothing is held out of a run that cross-validates in moments."""
        if is_linear_probe(network_on(settings.network, data.preprocessing), data.preprocessing):
            return 0.0
        return super().default_share(settings, data)

    def recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        if settings.network.backbone:
            return transfer_recipe(settings, data, self.survives_augmentation)
        if settings.network.has_layers:
            return {}
        shapes = data.preprocessing.shapes
        return {"net": plain_net(Shape(*shapes["x"]), Shape(*shapes["y"]).size)}

    def fit(self, run: Run) -> Result:
        return SupervisedFit(run, self.head(run.inputs.train.preprocessing)).fit()

    def facts(self, model: Model) -> dict[str, Any]:
        if model.positive is None:
            return {}
        return {"threshold": model.threshold, "positive": model.classes[model.positive]}

    def predict(
        self, session: InferenceSession, request: Request, writers: Writers
    ) -> Iterator[Columns]:
        model = session.model
        request = evaluation.settled(model, request)
        if request.threshold is not None:
            log.info(evaluation.describe_threshold(model, request.threshold))
        with closing(self.outputs(session, request)) as batches:
            for batch in batches:
                yield request.name_columns(batch.names) + self.columns(batch, model, request)

    def columns(self, batch: PredictionBatch, model: Model, request: Request) -> Columns:
        """The predicted class and each one's probability, or else the numbers."""
        if not model.classes:
            return batch.columns("prediction")
        chances = batch.outputs.reshape(len(batch), -1)
        chosen = decisions(chances, model.positive, request.threshold)
        columns: Columns = [("prediction", list(map(model.classes.__getitem__, chosen.tolist())))]
        for label, own in zip(model.classes, chances.T, strict=True):
            columns.append((f"probability_{label}", own))
        return columns

    def report(self, session: InferenceSession, request: Request) -> dict[str, Any]:
        request = evaluation.settled(session.model, request)
        evaluation.check_request(session.model, request)
        if not session.model.preprocessing.has_rows:
            data = self.read_more(request.source, session.model, request.read_options)
            return evaluation.report(session, data, request)
        # Slow to import.
        from mptrain.inference.long.tally import scored_parts
        from mptrain.tasks.supervised import long_evaluation

        found = scored_parts(session.model, request)
        if isinstance(found, Dataset):
            return evaluation.report(session, found, request)
        return long_evaluation.report(session, found, request)

    def check_plot(self, kind: str, model: Model) -> None:
        super().check_plot(kind, model)
        if kind in ("confusion", "roc", "precision-recall", "calibration") and not model.classes:
            raise InputError(f"--kind {kind} needs a classifier")
        if kind == "residuals" and not evaluation.predicts_values(model):
            raise InputError("--kind residuals needs a regression of numbers")

    def plot(
        self, kind: str, session: InferenceSession, data: Dataset, columns: list[str]
    ) -> "Figure":
        from mptrain.tasks.supervised import plots

        return plots.draw(kind, session, data)
