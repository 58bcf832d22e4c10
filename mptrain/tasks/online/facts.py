"""What an online model's file tells without any data, for `info` and `report`."""

from typing import Any

from mptrain.data.preprocessing import ReadOptions
from mptrain.inference.requests import Request
from mptrain.inference.session import InferenceSession
from mptrain.online.model.hyperparameters import HYPERPARAMETER_NAMES
from mptrain.online.model.state import Model as SparseModel
from mptrain.tasks.online.history import stored_predictions
from mptrain.tasks.online.loading import as_model
from mptrain.tasks.online.samples import reader_of
from mptrain.tasks.online.task import task_of
from mptrain.tasks.supervised import evaluation

# Those of `eval` that groups of scores can give. They are no samples, so they give no interval.
STORED_SCORES = ("error", "loss", "auc", "average_precision")


def facts(sparse: SparseModel, as_json: bool) -> dict[str, Any]:
    """Return what `info` prints."""
    model = as_model(sparse)
    task = task_of(model)
    return {
        "task": task.name if as_json else task.describe(model.preprocessing),
        "threshold": None,
        **task.facts(model),
        "columns": [column.name for column in model.preprocessing.columns] or None,
        "classes": list(model.classes) or None,
        **of_weights(sparse),
    }


def of_weights(sparse: SparseModel) -> dict[str, Any]:
    """Return those facts that any online model has."""
    recipe = sparse.hyperparameters
    found: dict[str, Any] = {
        "input": "a table" if sparse.schema else "Vowpal Wabbit's text",
        "flags": recipe.as_flags(HYPERPARAMETER_NAMES) or None,
        "slots": sparse.slots,
        "parameters": sum(len(slots) for slots, _ in sparse.rows(weights_only=True)),
    }
    if history := sparse.history:
        found |= {
            "examples": history.examples,
            "progressive_loss": history.progressive_loss,
            "held_out_loss": min(history.held_out_losses, default=None),
            "auc": history.auc,
        }
    return found


def stored_scores(session: InferenceSession) -> dict[str, Any]:
    """Return the STORED_SCORES and the trivial model's, or nothing if there are no such groups."""
    model = session.model
    reader = reader_of(model)
    if (found := stored_predictions(model)) is None:
        return {}
    chances, truths, weights = found
    data = reader.dataset(chances, truths, model.preprocessing)
    data.weights = weights
    scores = evaluation.report(
        session, data, evaluation.settled(model, Request(None, ReadOptions()))
    )
    assert reader.sparse.history
    scores["auc"] = reader.sparse.history.auc
    return {key: scores[key] for key in scores if key.removeprefix("trivial_") in STORED_SCORES}
