"""Any number of labels for each photo."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.inference.batches import check_finite
from mptrain.inference.metrics import Classified, Metrics, per_class, ranking
from mptrain.inference.mistakes import MAX_SHOWN, Mistakes, with_samples
from mptrain.inference.outputs import scored_on
from mptrain.inference.requests import Columns, Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.inference.summary import summarize
from mptrain.net.layers.losses import BinaryCrossEntropy
from mptrain.tasks.supervised.task import Supervised
from mptrain.tasks.supervised.transfer import suggest_backbone
from mptrain.training.run import Result, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Multilabel(Supervised):
    name = "multilabel"
    target_kind = "label_sets"
    is_default = True
    loss = BinaryCrossEntropy()
    request_options = ("threshold",)
    plot_kinds = ("mistakes",)

    def fit(self, run: Run) -> Result:
        suggest_backbone(run.settings.network, run.inputs.train)
        return super().fit(run)

    def predict(
        self, session: InferenceSession, request: Request, writers: Writers
    ) -> Iterator[Columns]:
        labels = session.model.preprocessing.label_names
        with closing(self.outputs(session, request)) as batches:
            for batch in batches:
                chosen = _chosen(batch.outputs, request.threshold)
                columns = request.name_columns(batch.names)
                columns.append(("prediction", [_joined(labels, row) for row in chosen]))
                for label, chances in zip(labels, batch.outputs.T, strict=True):
                    columns.append((f"probability_{label}", chances))
                yield columns

    def report(self, session: InferenceSession, request: Request) -> dict[str, Any]:
        """The error is the share of wrong decisions, of which each photo has one for each label."""
        data = self.read_more(request.source, session.model, request.read_options)
        scored = scored_on(session, data)
        if scored.predictions is None or scored.targets is None:
            chances, truths = _chances_and_truths(session, data)
        else:
            chances, truths = scored.predictions, scored.targets > 0.5
            check_finite(chances, "prediction", data.files, 0)
        chosen = _chosen(chances, request.threshold)
        rows = {}
        for place, name in enumerate(session.model.preprocessing.label_names):
            own = truths[:, place].astype(int)
            both = np.column_stack([1 - chances[:, place], chances[:, place]])
            auc, precision = ranking(Classified(Metrics(0.0, 0.0), both, own), 1)
            counted = per_class((0, 1), own, chosen[:, place].astype(int))["1"]
            rows[name] = {"auc": auc, "average_precision": precision, **counted}
        scored.errors = (chosen != truths).mean(1)
        facts = summarize(scored, session.model)
        facts["all_right"] = float((chosen == truths).all(1).mean())
        for key in ("auc", "average_precision"):
            known = [row[key] for row in rows.values() if row[key] is not None]
            facts[key] = float(np.mean(known)) if known else None
        return facts | {"samples": len(data), "per_class": rows}

    def plot(
        self, kind: str, session: InferenceSession, data: Dataset, columns: list[str]
    ) -> "Figure":
        from mptrain.plots import pictures

        labels = session.model.preprocessing.label_names
        chances, truths = _chances_and_truths(session, data)
        chosen = _chosen(chances, None)
        wrong = np.flatnonzero((chosen != truths).any(1))
        misses = abs(chances - truths).max(1)
        worst = wrong[np.argsort(-misses[wrong], kind="stable")[:MAX_SHOWN]]
        captions = [
            [f"true: {_joined(labels, truths[n])}", f"predicted: {_joined(labels, chosen[n])}"]
            for n in worst
        ]
        found = Mistakes(f"{len(wrong):,} of {len(data):,} have a wrong label", captions, [])
        return pictures.mistakes(*with_samples(found, session.model, data, worst))


def _chances_and_truths(session: InferenceSession, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each label's probability, and whether the photo has it: both photos × labels."""
    chances = np.concatenate(list(session.outputs(data, None)))
    check_finite(chances, "prediction", data.files, 0)
    truths = np.asarray(data.arrays["y"])[data.ids(np.arange(len(data)))]
    return chances, truths.reshape(chances.shape) > 0.5


def _chosen(chances: np.ndarray, threshold: float | None) -> np.ndarray:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold is a probability from 0 to 1, not {threshold}")
    return chances >= (0.5 if threshold is None else threshold)


def _joined(labels: tuple[str, ...], chosen: np.ndarray) -> str:
    return ";".join(itertools.compress(labels, chosen))


TASKS = (Multilabel(),)
