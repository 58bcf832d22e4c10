"""Write a model's predictions: a row for each input, as CSV, JSON lines (--out X.jsonl) or Parquet
(--out X.parquet); an array (--out X.npy); or, from a network that makes them, images (--out
FOLDER)."""

import argparse
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from mptrain.api.predictor import check_source, predict, task_for
from mptrain.cli.array_writer import is_prediction_array, write_array
from mptrain.cli.common import Parser, print_result, source_of
from mptrain.cli.eval import model_parser, read_options_of, request_of, session_of
from mptrain.cli.image_writer import ImageWriter, check_image_outputs
from mptrain.cli.outputs import check_inputs_kept, check_out, is_prediction_table
from mptrain.cli.rejects import Rejects, add_rejects_flag
from mptrain.cli.writers import (
    FORMS,
    form_of,
    output_file,
    print_columns,
    table_writer,
    write_parts,
)
from mptrain.data.pipes import Pipe
from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.errors import InputError
from mptrain.inference.outputs import keep_workers_for_chunks
from mptrain.inference.requests import Columns, Products, Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model
from mptrain.settings.groups import INPUT_SETTINGS

LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".gif")

log = logging.getLogger("mptrain")


def _parser() -> Parser:
    parser = model_parser("predict", __doc__, needs_data=False)
    parser.add_argument("--out", type=Path, metavar="PATH", help="by default, CSV on stdout")
    parser.add_argument("--json-lines", action="store_true", help="print JSON lines, and not CSV")
    parser.add_argument("--layer", metavar="NAME", help="write this layer's values instead")
    parser.add_argument(
        "--id",
        action="append",
        metavar="COLUMN",
        help="copy this column of a table through; may be repeated",
    )
    parser.add_argument(
        "--interval",
        type=float,
        metavar="SHARE",
        help="add lower and upper ends that cover, say, 0.9 of the rows",
    )
    parser.add_argument(
        "--error-maps",
        type=Path,
        metavar="DIR",
        help="write where an autoencoder or an anomaly detector finds errors, as PNG files",
    )
    add_rejects_flag(parser)
    return parser


def _form(out: Path | None, products: Products) -> str:
    """What --out is to get: a table, npy or images."""
    suffix = out.suffix.lower() if out else ""
    is_device = out and out.exists() and not (out.is_file() or out.is_dir())
    if out and products.images and not is_device and suffix not in (".csv", ".npy", *FORMS):
        if products.exact and suffix in LOSSY_SUFFIXES:
            raise InputError(f"--out {out} would not keep a mask's values: name a .png file")
        return "images"
    if not products.rows and suffix != ".npy":
        raise InputError(
            f"this network makes {products.images}: give --out FOLDER, or --out FILE.npy"
        )
    if suffix in (*IMAGE_SUFFIXES, ".tsv", ".xlsx", ".json", ".npz", ".gz"):
        raise InputError(
            f"--out {out}: these predictions can be written as .csv, .jsonl, .parquet or .npy"
        )
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"--out must name a file in a folder that exists, not {out}")
    return "npy" if suffix == ".npy" else "table"


def _check(flags: argparse.Namespace, model: Model, products: Products, form: str) -> None:
    if flags.error_maps and not products.maps:
        raise InputError(
            "--error-maps needs an autoencoder of images or an anomaly detector, and no --layer"
        )
    if flags.json_lines and (flags.out or flags.print_json):
        other = "--print-json" if flags.print_json else "--out, whose suffix .jsonl asks for them"
        raise InputError(f"--json-lines cannot go with {other}")
    if form == "npy":
        for key in ("id", "interval", "threshold", "recall", "precision"):
            if getattr(flags, key) not in (None, ()):
                raise InputError(f"--{key} needs CSV: a .npy array holds only the outputs")
        check_out(flags, is_prediction_array)
    elif form == "table":
        layers = list(model.graph.layers) if flags.layer else []
        ids = (*flags.id, *products.keys)
        check_out(flags, lambda path: is_prediction_table(path, ids, layers))
    if flags.data is not None and not isinstance(flags.data, Pipe):
        check_image_outputs(flags, flags.out if form == "images" else None)


def _layer_columns(session: InferenceSession, request: Request) -> Iterator[Columns]:
    assert request.layer
    with closing(predict(session, request)) as batches:
        for batch in batches:
            yield request.name_columns(batch.names) + batch.columns(request.layer)


def _with_distinct_names(parts: Iterable[Columns], ids: tuple[str, ...]) -> Iterator[Columns]:
    for columns in parts:
        if taken := set(ids) & {name for name, _ in columns[len(ids) :]}:
            raise InputError(f"--id {min(taken)!r} is also a column that predict writes: rename it")
        yield columns


def main(arguments: list[str]) -> int:
    flags = _parser().read(arguments)
    flags.id = tuple(dict.fromkeys(flags.id or ()))
    if flags.data is not None:
        flags.data = source_of(flags.data, is_answered=not flags.print_json or bool(flags.out))
    outputs = [("--out", flags.out), ("--error-maps", flags.error_maps)]
    check_inputs_kept(flags, [*outputs, ("--rejects", flags.rejects)])
    with closing(session_of(flags)) as session:
        keep_workers_for_chunks(session)
        rejects = Rejects(flags, session.model)
        count = _predict(flags, session, rejects)
    if count is not None:
        _announce(count, flags, rejects)
    return 0


def _predict(flags: argparse.Namespace, session: InferenceSession, rejects: Rejects) -> int | None:
    """Returns the number of predictions, unless they were printed."""
    options = read_options_of(
        flags, INPUT_SETTINGS, id_column=flags.id, on_rejects=flags.rejects and rejects.add
    )
    request = request_of(flags, options)
    task = task_for(session.model, request)
    check_source(task, flags.data)
    if flags.id:
        task.check_use("--id")
    products = Products() if flags.layer else task.products(session.model)
    form = _form(flags.out, products)
    _check(flags, session.model, products, form)
    writers = Writers(
        image=ImageWriter(flags.out) if form == "images" else None,
        map=ImageWriter(flags.error_maps) if flags.error_maps else None,
    )
    if form == "npy":
        with rejects.written(), closing(predict(session, request)) as batches:
            count = write_array(flags.out, rejects.with_nan(batches))
        if writers.map:
            deque(task.predict(session, request, writers), maxlen=0)
        return count
    made = (
        _layer_columns(session, request) if flags.layer else task.predict(session, request, writers)
    )
    with closing(made):  # type: ignore[type-var]
        parts = rejects.emptied(_with_distinct_names(made, flags.id), len(flags.id))
        if not products.rows:
            return sum(len(columns[0][1]) for columns in parts)
        out = flags.out if form == "table" else None
        written = _write(parts, out, flags, rejects, session.model.preprocessing.has_rows)
    return written if out else None


def _write(
    parts: Iterator[Columns],
    out: Path | None,
    flags: argparse.Namespace,
    rejects: Rejects,
    is_table: bool,
) -> int | None:
    if flags.print_json and not out:
        with rejects.written():
            print_columns(parts, as_json=True)
        return None
    # A bad cell far down a file must leave no half of the output, on stdout either.
    holds_back = is_table and not isinstance(flags.data, Pipe)
    form = "jsonl" if flags.json_lines else form_of(out)
    with output_file(out, holds_back) as file, rejects.written(), table_writer(file, form) as write:
        return write_parts(write, parts)


def _announce(count: int, flags: argparse.Namespace, rejects: Rejects) -> None:
    noun = "prediction" if count == 1 else "predictions"
    log.info(f"wrote {count:,} {noun} to {flags.out}")
    if flags.print_json:
        print_result({"samples": count, "out": str(flags.out)} | rejects.facts, as_json=True)
