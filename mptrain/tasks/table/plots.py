"""The plots that explain a table's model: its columns' importance, and its dependence on them."""

from collections.abc import Callable, Sequence

from matplotlib.figure import Figure

from mptrain.data.dataset import Dataset
from mptrain.data.tables.read import Features
from mptrain.errors import InputError
from mptrain.inference.session import InferenceSession
from mptrain.plots import diagnostics
from mptrain.tasks.supervised.plots import MAX_CURVES, output_names, shown_classes
from mptrain.tasks.table import explanation
from mptrain.tasks.table.explanation import Rows

USUAL_PANELS = 6


def draw(kind: str, session: InferenceSession, data: Dataset, columns: Sequence[str]) -> Figure:
    if not isinstance(data.arrays["x"], Features):
        raise InputError(f"--kind {kind} needs a table as --data")
    return draw_rows(kind, session, lambda most: explanation.rows_of(data, most), columns)


def draw_rows(
    kind: str, session: InferenceSession, sample: Callable[[int], Rows], columns: Sequence[str]
) -> Figure:
    """`sample` gives at most so many rows."""
    if kind == "dependence":
        return _dependence(session, sample(explanation.DEPENDENCE_ROWS), columns)
    found = explanation.importance(session, sample(explanation.MAX_ROWS))
    label = f"rise in {found.measure} when shuffled, from {found.unshuffled:.4g}"
    return diagnostics.importance(found.columns, found.means, found.spreads, label)


def _dependence(session: InferenceSession, rows: Rows, names: Sequence[str]) -> Figure:
    model = session.model
    indexes = [explanation.find_column(rows, name) for name in names]
    if not indexes:
        ranked = explanation.importance(session, rows).columns
        indexes = [explanation.find_column(rows, name) for name in ranked]
        indexes = [index for index in indexes if rows.values[index].dtype != object] or indexes
        indexes = indexes[:USUAL_PANELS]
    outputs = output_names(model)
    shown = list(range(min(len(outputs), MAX_CURVES)))
    if model.classes:
        assert rows.targets is not None
        shown = shown_classes(model, rows.targets)
    panels = [
        diagnostics.Panel(found.column, found.grid, found.means[:, shown], found.values)
        for found in explanation.dependence(session, rows, indexes)
    ]
    quantity = "probability" if model.classes else "prediction"
    return diagnostics.dependence(panels, [outputs[n] for n in shown], quantity)
