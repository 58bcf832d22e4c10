"""Write a model's predictions: a CSV row for each input, an array (--out X.npy), or, from a
network that makes them, images (--out FOLDER)."""

import argparse
import itertools
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from mptrain.api.predictor import predict, task_for
from mptrain.cli.array_writer import is_prediction_array, write_array
from mptrain.cli.common import Parser, print_result
from mptrain.cli.eval import model_parser, read_options_of, request_of, session_of
from mptrain.cli.image_writer import ImageWriter, check_image_outputs
from mptrain.cli.outputs import check_inputs_kept, check_out, is_prediction_table
from mptrain.cli.writers import print_columns, write_csv
from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.errors import InputError
from mptrain.inference.requests import Columns, Products, Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model
from mptrain.settings.groups import INPUT_SETTINGS

LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".gif")

log = logging.getLogger("mptrain")


def _parser() -> Parser:
    parser = model_parser("predict", __doc__)
    parser.add_argument("--out", type=Path, metavar="PATH", help="by default, CSV on stdout")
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
    parser.add_overwrite()
    return parser


def _form(out: Path | None, products: Products) -> str:
    """What --out is to get: csv, npy or images."""
    suffix = out.suffix.lower() if out else ""
    is_device = out and out.exists() and not (out.is_file() or out.is_dir())
    if out and products.images and not is_device and suffix not in (".csv", ".npy"):
        if products.exact and suffix in LOSSY_SUFFIXES:
            raise InputError(f"--out {out} would not keep a mask's values: name a .png file")
        return "images"
    if not products.rows and suffix != ".npy":
        raise InputError(
            f"this network makes {products.images}: give --out FOLDER, or --out FILE.npy"
        )
    if suffix in (*IMAGE_SUFFIXES, ".tsv", ".parquet", ".xlsx", ".json", ".npz"):
        raise InputError(f"--out {out}: these predictions can be written as .csv or .npy")
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"--out must name a file in a folder that exists, not {out}")
    return "npy" if suffix == ".npy" else "csv"


def _check(flags: argparse.Namespace, model: Model, products: Products, form: str) -> None:
    if flags.error_maps and not products.maps:
        raise InputError(
            "--error-maps needs an autoencoder of images or an anomaly detector, and no --layer"
        )
    if form == "npy":
        for key in ("id", "interval", "threshold", "recall", "precision"):
            if getattr(flags, key) not in (None, ()):
                raise InputError(f"--{key} needs CSV: a .npy array holds only the outputs")
        check_out(flags, is_prediction_array)
    elif form == "csv":
        layers = list(model.graph.layers) if flags.layer else []
        check_out(flags, lambda path: is_prediction_table(path, flags.id, layers))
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
    check_inputs_kept(flags, [("--out", flags.out), ("--error-maps", flags.error_maps)])
    session = session_of(flags)
    request = request_of(flags, read_options_of(flags, INPUT_SETTINGS, id_column=flags.id))
    task = task_for(session.model, request)
    products = Products() if flags.layer else task.products(session.model)
    form = _form(flags.out, products)
    _check(flags, session.model, products, form)
    writers = Writers(
        image=ImageWriter(flags.out) if form == "images" else None,
        map=ImageWriter(flags.error_maps) if flags.error_maps else None,
    )
    if form == "npy":
        count = write_array(flags.out, predict(session, request))
        if writers.map:
            deque(task.predict(session, request, writers), maxlen=0)
        return _announce(count, flags)
    parts = (
        _layer_columns(session, request) if flags.layer else task.predict(session, request, writers)
    )
    parts = _with_distinct_names(parts, flags.id)
    # Whatever is refused is refused before anything is written.
    parts = itertools.chain([next(parts)], parts)
    if form == "csv" and flags.out:
        return _announce(write_csv(flags.out, parts), flags)
    if not products.rows:
        return _announce(sum(len(columns[0][1]) for columns in parts), flags)
    print_columns(parts, flags.print_json)
    return 0


def _announce(count: int, flags: argparse.Namespace) -> int:
    """Says what was written, and returns the exit status."""
    noun = "prediction" if count == 1 else "predictions"
    log.info(f"wrote {count:,} {noun} to {flags.out}")
    if flags.print_json:
        print_result({"samples": count, "out": str(flags.out)}, as_json=True)
    return 0
