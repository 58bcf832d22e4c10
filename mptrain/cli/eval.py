"""Score a model on data: its error and loss; a regression's RMSE, MAE and R²; a classifier's AUC,
calibration, precision and recall; the PSNR of images; the percentiles of an autoencoder's errors.
Scores stand beside their intervals, and those of the trivial model, which knows only the
targets."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from mptrain.api.models import read_any_model
from mptrain.api.predictor import read_options_from, report
from mptrain.api.tasks import task_of_model
from mptrain.cli.common import Parser, shown, source_of
from mptrain.cli.flags import add_settings
from mptrain.cli.outputs import check_inputs_kept
from mptrain.cli.rejects import Rejects, add_rejects_flag
from mptrain.cli.scores import print_scores
from mptrain.data.preprocessing import ReadOptions, class_number, parse_sides
from mptrain.errors import InputError
from mptrain.inference.outputs import keep_workers_for_chunks
from mptrain.inference.requests import Request
from mptrain.inference.session import InferenceSession
from mptrain.settings.groups import INPUT_SETTINGS, TARGET_SETTINGS


def add_verdict_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--crops", type=int, default=1, metavar="1|2|5|10", help="average over so many crops")
    add(
        "--threshold",
        type=float,
        metavar="X",
        help="the probability that counts as positive; in predict, or an autoencoder's error",
    )
    add("--recall", type=float, metavar="X", help="of two classes: find this share of the rare one")
    add("--precision", type=float, metavar="X", help="or be right so often in naming it")


def model_parser(command: str, description: str | None, needs_data: bool = True) -> Parser:
    """A parser with the flags of every command that runs a model on data."""
    parser = Parser(command, description)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file, or a run folder")
    add("--data", metavar="PATH", required=needs_data, help="in any of train's formats; - is stdin")
    add_verdict_flags(parser)
    size = parser.add_mutually_exclusive_group().add_argument
    size("--shape", metavar="HxWxC", help="the model's own: resize all images to it")
    size("--full-size", action="store_true", default=None, help="never resize an image")
    add_settings(parser, ["positive", *INPUT_SETTINGS, "workers", "cpus", "int8"])
    return parser


def session_of(flags: argparse.Namespace) -> InferenceSession:
    model = read_any_model(flags.model)
    preprocessing = model.preprocessing
    if flags.shape:
        known = [preprocessing.shapes.get("x")]
        if preprocessing.degrade:
            known.append(preprocessing.shapes.get("y"))
        given = parse_sides(flags.shape, "HxWxC", "--shape")
        if not any(shape and shape[: len(given)] == given for shape in known):
            taken = "x".join(map(str, preprocessing.shapes.get("x", ())))
            raise InputError(f"--shape is {flags.shape}, but the model takes {taken}")
        flags.full_size = False
    if flags.positive is not None:
        if preprocessing.target_kind == "none":
            raise InputError(
                "--positive needs a classifier: this model knows no classes, "
                "and `predict --threshold` marks the samples whose error is high"
            )
        number = class_number(preprocessing.labels.get("y", ()), flags.positive)
        model.preprocessing = replace(preprocessing, positive=number)
        if model.verdict:
            model.verdict = replace(model.verdict, sought=number)
    return InferenceSession(model, flags.workers, flags.cpus, int8=bool(flags.int8))


def read_options_of(flags: argparse.Namespace, keys: tuple[str, ...], **more: Any) -> ReadOptions:
    return read_options_from({key: getattr(flags, key) for key in keys}, keys, **more)


def request_of(flags: argparse.Namespace, read_options: ReadOptions) -> Request:
    """The request that a command's flags make. It need not have a flag for every option."""
    options = {key: value for key, value in vars(flags).items() if key in Request._field_defaults}
    return Request(flags.data, read_options, **options)


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [[shown(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print()
    for row in cells:
        print("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))


def _take_tables(facts: dict[str, Any]) -> list[list[list[Any]]]:
    """Removes the facts that are printed as tables, and gives each table's rows."""
    tables = []
    for key in [key for key, value in facts.items() if isinstance(value, dict)]:
        if rows := facts.pop(key):
            corner = "%" if key == "percentiles" else key.removeprefix("per_")
            header = [corner, *next(iter(rows.values()))]
            body = [[name, *row.values()] for name, row in rows.items()]
            tables.append([header, *body])
    if "confusion" in facts:
        classes = facts.pop("classes")
        counts = facts.pop("confusion")
        body = [[label, *row] for label, row in zip(classes, counts, strict=True)]
        tables.append([["true \\ predicted", *classes], *body])
    return tables


def main(arguments: list[str]) -> int:
    parser = model_parser("eval", __doc__)
    add_settings(parser, TARGET_SETTINGS)
    parser.add_argument("--top-k", type=int, metavar="K", help="also the top-K error")
    parser.add_argument("--confusion", action="store_true", help="also the confusion table")
    add_rejects_flag(parser)
    flags = parser.read(arguments)
    flags.data = source_of(flags.data, is_answered=False)
    check_inputs_kept(flags, [("--rejects", flags.rejects)])
    with closing(session_of(flags)) as session:
        keep_workers_for_chunks(session)
        rejects = Rejects(flags, session.model)
        keys = INPUT_SETTINGS + TARGET_SETTINGS
        read_options = read_options_of(flags, keys, on_rejects=flags.rejects and rejects.add)
        with rejects.written():
            facts = report(session, request_of(flags, read_options)) | rejects.facts
    tables = [] if flags.print_json else _take_tables(facts)
    task = task_of_model(session.model)
    facts = facts if flags.print_json else task.shown_scores(facts)
    print_scores(facts, flags.print_json, task.reports_rmse(session.model))
    for table in tables:
        print_table(table)
    return 0
