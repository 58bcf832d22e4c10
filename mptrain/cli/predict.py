"""Write a model's predictions: a CSV row for each input, an array (--out X.npy), or, from a
network that makes them, images (--out FOLDER)."""

import argparse
import itertools
import logging
import math
from collections.abc import Sequence
from pathlib import Path

from mptrain.api.predictor import predict
from mptrain.cli.array_writer import is_prediction_array, write_array
from mptrain.cli.common import print_result
from mptrain.cli.eval import model_parser, read_options_of, session_of
from mptrain.cli.image_writer import check_image_outputs, write_images
from mptrain.cli.outputs import check_inputs_kept, check_out, is_prediction_table
from mptrain.cli.photo_predictions import has_photo_form, write_photo_predictions
from mptrain.cli.writers import Columns, print_columns, write_csv
from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.data.tables.apply import ID_SEPARATOR
from mptrain.errors import InputError
from mptrain.inference.evaluation import check_threshold
from mptrain.inference.images import PredictionBatch, load_parts, make
from mptrain.inference.metrics import decisions
from mptrain.net.model import Model
from mptrain.settings.schema import INPUT_SETTINGS
from mptrain.tasks.table.intervals import check_interval

log = logging.getLogger("mptrain")


def name_columns(names: Sequence[str] | None, ids: tuple[str, ...]) -> Columns:
    if not names:
        return []
    if not ids:
        return [("file", names)]
    rows = [name.split(ID_SEPARATOR, len(ids) - 1) for name in names]
    return [(name, [row[place] for row in rows]) for place, name in enumerate(ids)]


def _columns(batch: PredictionBatch, model: Model, flags: argparse.Namespace) -> Columns:
    columns = name_columns(batch.names, flags.id)
    table = model.preprocessing.table
    if batch.compared:
        errors, peaks = batch.errors(model)
        columns += [("error", errors), ("peak_error", peaks)]
        if flags.threshold is not None:
            columns.append(("above_threshold", (errors > flags.threshold).astype(int)))
    elif model.classes and not flags.layer:
        values = batch.outputs.reshape(len(batch), -1)
        chosen = decisions(values, model.positive, flags.threshold)
        columns.append(("prediction", [model.classes[number] for number in chosen]))
        columns += zip((f"probability_{label}" for label in model.classes), values.T, strict=True)
    elif table and table.target and not flags.layer and batch.shape[1:] == (len(table.targets),):
        for place, suffix in enumerate(table.target_suffixes):
            columns.append((f"prediction{suffix}", batch.outputs[:, place]))
            for name, end in zip(("lower", "upper"), batch.ends or (), strict=False):
                columns.append((name + suffix, end[:, place]))
    else:
        values = batch.outputs.reshape(len(batch), -1)
        stem = flags.layer or "prediction"
        size = values.shape[1]
        columns += ((f"{stem}_{n}" if size > 1 else stem, values[:, n]) for n in range(size))
    if taken := set(flags.id) & {name for name, _ in columns[len(flags.id) :]}:
        raise InputError(f"--id {min(taken)!r} is also a column that predict writes: rename it")
    return columns


def _form(flags: argparse.Namespace, model: Model) -> str:
    """What --out is to get: csv, npy or images."""
    out = flags.out
    images = model.makes_images and not flags.layer
    if not out:
        if images and not model.reconstructs:
            raise InputError("this network makes images: give --out FOLDER, or --out FILE.npy")
        return "csv"
    suffix = out.suffix.lower()
    device = out.exists() and not (out.is_file() or out.is_dir())
    if images and not device and suffix not in (".csv", ".npy"):
        return "images"
    if suffix in (*IMAGE_SUFFIXES, ".tsv", ".parquet", ".xlsx", ".json", ".npz"):
        raise InputError(f"--out {out}: these predictions can be written as .csv or .npy")
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"--out must name a file in a folder that exists, not {out}")
    return "npy" if suffix == ".npy" else "csv"


def _check(flags: argparse.Namespace, model: Model, form: str, compare: bool) -> None:
    if flags.error_maps and not (compare and model.makes_images):
        raise InputError(
            "--error-maps needs an autoencoder of images or an anomaly detector, and no --layer"
        )
    if flags.id and form == "npy":
        raise InputError("--id needs CSV: an array holds only the outputs")
    if flags.interval is not None:
        check_interval(model, flags.interval)
        if flags.layer or form == "npy":
            raise InputError("--interval goes with neither --layer nor .npy")
    if flags.threshold is None:
        return
    if flags.layer or form == "npy" or math.isnan(flags.threshold):
        raise InputError("--threshold takes a number, and goes with neither --layer nor .npy")
    if not compare:
        check_threshold(model, flags.threshold)
        label = model.classes[model.positive or 0]
        log.info(f"predicting {label!r} where its probability is at least {flags.threshold:g}")


def _check_replaceable(flags: argparse.Namespace, model: Model, form: str) -> None:
    """For a table or an array. `check_image_outputs` looks at images."""
    if form == "csv":
        layers = list(model.graph.layers) if flags.layer else []
        check_out(flags, lambda path: is_prediction_table(path, flags.id, layers))
    elif form == "npy":
        shape = model.graph.shapes.get(flags.layer or model.graph.output)
        check_out(flags, lambda path: is_prediction_array(path, shape))


def main(arguments: list[str]) -> int:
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
    flags = parser.read(arguments)
    flags.id = tuple(dict.fromkeys(flags.id or ()))
    check_inputs_kept(flags, [("--out", flags.out), ("--error-maps", flags.error_maps)])
    session = session_of(flags)
    read_options = read_options_of(flags, INPUT_SETTINGS, id_column=flags.id)
    model = session.model
    form = _form(flags, model)
    _check_replaceable(flags, model, form)
    if has_photo_form(model.preprocessing.task, flags, form):
        return write_photo_predictions(session, flags, read_options, form)
    compare = model.reconstructs and not flags.layer and flags.crops == 1
    _check(flags, model, form, compare)
    images = flags.out if form == "images" else None
    check_image_outputs(flags, images)
    if compare:
        batch = make(session, load_parts(model, flags.data, read_options, flags.full_size), compare)
    else:
        batch = predict(
            session,
            flags.data,
            read_options,
            flags.layer,
            flags.crops,
            flags.full_size,
            flags.interval,
        )
    parts = write_images(batch, images, flags.error_maps)
    # Whatever is refused is refused before anything is written.
    parts = itertools.chain([next(parts)], parts)
    tables = (_columns(part, model, flags) for part in parts)
    if form == "npy":
        count = write_array(flags.out, parts)
    elif form == "images" and not compare:
        count = sum(len(part) for part in parts)
    elif form == "csv" and flags.out:
        count = write_csv(flags.out, tables)
    else:
        print_columns(tables, flags.print_json)
        return 0
    noun = "prediction" if count == 1 else "predictions"
    log.info(f"wrote {count:,} {noun} to {flags.out}")
    if flags.print_json:
        print_result({"samples": count, "out": str(flags.out)}, as_json=True)
    return 0
