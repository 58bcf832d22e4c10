"""The tasks on photos that `eval` scores in ways of their own."""

from typing import Any

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference import anomaly, multilabel, segmentation
from mptrain.inference.session import InferenceSession

REPORTS = {
    "anomaly": anomaly.report,
    "multilabel": multilabel.report,
    "segment": segmentation.report,
}


def photo_report(
    session: InferenceSession, source: Source, read_options: ReadOptions, given: dict[str, Any]
) -> dict[str, Any]:
    """`given` has the options of `eval` that were set."""
    task = session.model.preprocessing.task
    if others := given.keys() - {"threshold"}:
        raise InputError(f"--{min(others).replace('_', '-')} does not apply to the task {task}")
    return REPORTS[task](session, source, read_options, given.get("threshold"))
