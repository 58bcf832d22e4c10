"""Say which columns of a table, or namespaces of lines, a model relies on: how much its score
worsens when each is shuffled. With --reasons, say for each row which moved its prediction the
most."""

import argparse
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from mptrain.api.inputs import read_options_of as training_options
from mptrain.api.models import read_any_model
from mptrain.api.tasks import task_of_model
from mptrain.cli.common import Parser, print_result
from mptrain.cli.eval import read_options_of
from mptrain.cli.flags import add_settings
from mptrain.cli.outputs import check_inputs_kept, check_out, is_explanation
from mptrain.cli.run_data import run_settings
from mptrain.cli.writers import print_columns, write_csv
from mptrain.data.own_reading import OwnReading
from mptrain.data.preprocessing import ReadOptions, class_number
from mptrain.errors import InputError
from mptrain.inference.metrics import decisions
from mptrain.inference.requests import Columns, name_columns
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model
from mptrain.settings.groups import INPUT_SETTINGS
from mptrain.tasks.table import explanation, shapley
from mptrain.tasks.table.explanation import Rows, TableRows
from mptrain.tasks.table.shapley import BACKGROUND_ROWS

log = logging.getLogger("mptrain")


def _parser() -> Parser:
    parser = Parser("explain", __doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model file, or a run folder")
    add("--data", metavar="PATH", required=True, help="a table, best of rows not trained on")
    add("--out", type=Path, metavar="FILE.csv", help="by default, CSV on stdout")
    parser.add_overwrite()
    add("--repeats", type=int, metavar="N", help="shuffles of each column (default 5)")
    add("--rows", type=int, metavar="N", help="use a sample of so many rows (default 5000)")
    add("--seed", type=int, default=0, metavar="N", help="seeds the sample and the shuffles")
    add = parser.add_argument_group("each row's reasons").add_argument
    add("--reasons", type=int, nargs="?", const=3, metavar="K", help="give K for each row (3)")
    add("--id", action="append", metavar="COLUMN", help="copy this column; may be repeated")
    add("--of", metavar="NAME", help="the class or the target that is explained")
    add("--background", metavar="PATH", help="typical rows to compare with; by default --data")
    add_settings(parser, [*INPUT_SETTINGS, "workers", "cpus"])
    return parser


def _check(flags: argparse.Namespace) -> None:
    for key, least in (("repeats", 2), ("rows", 2), ("reasons", 1), ("seed", 0)):
        if (value := getattr(flags, key)) is not None and not least <= value <= 10**9:
            raise InputError(f"--{key} must be from {least} to 1,000,000,000, not {value}")
    for key in ("repeats", "rows") if flags.reasons else ("id", "of", "background"):
        if getattr(flags, key):
            raise InputError(
                f"--{key} {'does not go with' if flags.reasons else 'needs'} --reasons"
            )
    if out := flags.out:
        check_inputs_kept(flags, [("--out", out)])
        if out.suffix.lower() not in (".csv", "") or out.is_dir() or not out.parent.is_dir():
            raise InputError(f"--out must name a .csv file in a folder that exists, not {out}")
        check_out(flags, lambda path: is_explanation(path, flags.id))


def _rows_for(model: Model) -> TableRows:
    if not isinstance(model.preprocessing, OwnReading):
        return TableRows(model)
    from mptrain.tasks.online.samples import OnlineRows  # Loads the learner.

    return OnlineRows(model)


def _importance(
    session: InferenceSession, source: TableRows, flags: argparse.Namespace
) -> Iterator[Columns]:
    options = read_options_of(flags, INPUT_SETTINGS)
    rows = source.sample(flags.data, options, flags.rows or explanation.MAX_ROWS, flags.seed)
    found = explanation.importance(session, rows, flags.repeats or explanation.REPEATS, flags.seed)
    log.info(
        f"importance is the rise in {found.measure}, from {found.unshuffled:.4g}, "
        f"when a column is shuffled among {rows.size:,} rows"
    )
    yield [
        ("column", found.columns),
        ("importance", found.means.astype(np.float32)),
        ("spread", found.spreads.astype(np.float32)),
    ]


def _background(source: TableRows, options: ReadOptions, flags: argparse.Namespace) -> Rows:
    """A few rows are no measure of what is typical, so the training data stands in for them."""

    def sample(path: str, own: ReadOptions) -> Rows:
        return source.sample(path, own, explanation.MAX_ROWS, flags.seed)

    if flags.background:
        return sample(flags.background, replace(options, id_column=None))
    if (rows := sample(flags.data, options)).size >= BACKGROUND_ROWS:
        return rows
    run = run_settings(flags.model)
    try:
        rows = sample(run.data.data or "?", replace(training_options(run), arrays=("x",)))
    except InputError:
        raise InputError(
            f"{flags.data} has under {BACKGROUND_ROWS} rows to compare with, and the training "
            "data cannot be read: name a table of typical rows in --background"
        ) from None
    log.info(f"comparing with rows of {run.data.data}; --background names another table")
    return rows


def _explained_output(model: Model, name: str | None) -> int | None:
    """None for each row's likeliest class."""
    if not model.classes:
        return explanation.find_target(model, name)
    return model.positive if name is None else class_number(model.classes, name, "--of")


def _reasons(
    session: InferenceSession, source: TableRows, flags: argparse.Namespace
) -> Iterator[Columns]:
    output = _explained_output(session.model, flags.of)
    options = read_options_of(flags, INPUT_SETTINGS, arrays=("x",), id_column=flags.id)
    others = _background(source, options, flags)
    background = None
    for rows in source.parts(flags.data, options, others):
        with explanation.predicting(session, rows) as predict:
            if background is None:
                background = shapley.typical_rows(predict, others, output)
                # Later lines may have more namespaces, but the header is written by then.
                flags.reasons = min(flags.reasons, len(rows.columns))
            for block in shapley.row_blocks(predict, rows):
                values = [own[block] for own in rows.values]
                predictions = predict(values)
                each = np.arange(len(predictions))
                outputs = predictions.argmax(1) if output is None else np.full_like(each, output)
                effects = shapley.effects(predict, values, background, outputs, flags.seed)
                table = name_columns(rows.names[block] if rows.names else None, flags.id)
                table += _verdicts(session.model, predictions, outputs, effects)
                table += _largest(source, rows._replace(values=values), effects, flags.reasons)
                if taken := set(flags.id) & {name for name, _ in table[len(flags.id) :]}:
                    raise InputError(f"--id {min(taken)!r} is also a column that explain writes")
                yield table


def _verdicts(
    model: Model, predictions: np.ndarray, outputs: np.ndarray, effects: np.ndarray
) -> Columns:
    """The columns of what is explained: each row's own one of the `outputs`."""
    table: Columns = []
    explained = predictions[np.arange(len(outputs)), outputs]
    if model.classes:
        chosen = decisions(predictions, model.positive, model.threshold)
        table.append(("prediction", [model.classes[n] for n in chosen]))
        table.append(("class", [model.classes[n] for n in outputs]))
    table.append(("probability" if model.classes else "prediction", explained))
    table.append(("typical", (explained - effects.sum(1)).astype(np.float32)))
    return table


def _largest(source: TableRows, rows: Rows, effects: np.ndarray, count: int) -> Columns:
    """The columns of so many reasons."""
    table: Columns = []
    largest = np.argsort(-abs(effects), 1, kind="stable")[:, :count]
    for rank, indexes in enumerate(largest.T, 1):
        cells = [
            source.spelt(rows.columns[n], rows.values[n][row]) for row, n in enumerate(indexes)
        ]
        own = effects[np.arange(len(indexes)), indexes]
        table.append((f"reason_{rank}", [rows.columns[n].name for n in indexes]))
        table.append((f"value_{rank}", cells))
        table.append((f"effect_{rank}", own.astype(np.float32)))
    return table


def main(arguments: list[str]) -> int:
    flags = _parser().read(arguments)
    flags.id = tuple(dict.fromkeys(flags.id or ()))
    _check(flags)
    session = InferenceSession(read_any_model(flags.model), flags.workers, flags.cpus)
    task_of_model(session.model).check_use("explain")
    parts = (_reasons if flags.reasons else _importance)(session, _rows_for(session.model), flags)
    # Whatever is refused is refused before anything is written.
    tables = itertools.chain([next(parts)], parts)
    if not flags.out:
        print_columns(tables, flags.print_json)
        return 0
    count = write_csv(flags.out, tables)
    log.info(f"wrote {count:,} rows to {flags.out}")
    if flags.print_json:
        print_result({"samples": count, "out": str(flags.out)}, as_json=True)
    return 0
