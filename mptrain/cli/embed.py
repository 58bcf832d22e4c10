"""Write a vector for each photo, or for each row of a table's texts, from a pretrained network.
Nothing is trained."""

import argparse
import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from mptrain.api.embedding import Embedded, embed
from mptrain.api.predictor import read_options_from
from mptrain.cli.array_writer import is_prediction_array, write_array
from mptrain.cli.common import Parser, print_result, source_of
from mptrain.cli.flags import add_settings
from mptrain.cli.outputs import check_out, head_rows, source_files
from mptrain.cli.writers import write_table
from mptrain.data.preprocessing import parse_sides
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Columns
from mptrain.net.backbones import hub
from mptrain.net.backbones.families import local_files
from mptrain.runtime.guard import check_outputs
from mptrain.settings.groups import FILE_SETTINGS, MachineSettings
from mptrain.settings.settings import checked

READ_SETTINGS = ("fit", "skip_bad", "page", *FILE_SETTINGS[:4])
SUFFIXES = (".npy", ".csv", ".parquet", ".jsonl", ".ndjson")
STEM = "vector"

log = logging.getLogger("mptrain")


def _parser() -> Parser:
    parser = Parser("embed", __doc__)
    add = parser.add_argument
    examples = f"{hub.DEFAULT} for photos, {hub.TEXT_EXAMPLE} for texts, or a folder"
    add("backbone", metavar="BACKBONE", help=f"such as {examples}")
    add("--data", metavar="PATH", required=True, help="photos, or a table; - is standard input")
    add("--out", type=Path, metavar="FILE", required=True, help=".npy, .csv, .parquet or .jsonl")
    add(
        "--text",
        action="append",
        metavar="COLUMN",
        help="the column to encode, by default the only one of phrases; may be repeated",
    )
    add(
        "--id",
        action="append",
        metavar="COLUMN",
        help="name the rows by this column, and not by their texts; may be repeated",
    )
    add("--shape", metavar="HxW", help="bring photos to this size, and not to the backbone's own")
    add("--no-cache", action="store_true", help="neither look vectors up nor keep them")
    add_settings(parser, [*READ_SETTINGS, "int8", "workers", "cpus"])
    parser.add_overwrite()
    return parser


def _is_vector_table(path: Path, flags: argparse.Namespace) -> bool:
    """Whether this command could have written a table, with nothing added to it since."""
    header, *_ = head_rows(path) or [[]]
    names = list(itertools.takewhile(lambda name: not re.fullmatch(f"{STEM}_0", name), header))
    vectors = [f"{STEM}_{place}" for place in range(len(header) - len(names))]
    count = len(flags.id) or len(",".join(flags.text or [""]).split(","))
    return bool(vectors) and header[len(names) :] == vectors and len(names) == count


def _check_out(flags: argparse.Namespace) -> None:
    out = flags.out
    if os.path.isfile(out):  # A new file is no input, and listing many photos takes time.
        inputs = [("BACKBONE", file) for file in local_files(flags.backbone)]
        check_outputs([*inputs, *source_files("--data", flags.data)], [("--out", out)])
    is_device = out.exists() and not (out.is_file() or out.is_dir())
    if out.suffix.lower() not in SUFFIXES and not is_device:
        raise InputError(f"--out {out}: vectors are written as .npy, .csv, .parquet or .jsonl")
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"--out must name a file in a folder that exists, not {out}")
    if out.suffix.lower() != ".npy":
        check_out(flags, lambda path: _is_vector_table(path, flags))
    elif flags.id:
        raise InputError("--id needs a table as --out: a .npy array holds only the vectors")
    else:
        check_out(flags, is_prediction_array)


def _batches(parts: Iterable[Embedded]) -> Iterator[tuple[Columns, PredictionBatch]]:
    start = 0
    for names, vectors in parts:
        yield names, PredictionBatch(None, vectors, start=start)
        start += len(vectors)


def _columns(names: Columns, batch: PredictionBatch) -> Columns:
    columns = batch.columns(STEM)
    if taken := {name for name, _ in names}.intersection(name for name, _ in columns):
        raise InputError(f"{min(taken)!r} is also a column that embed writes: rename it")
    return names + columns


def main(arguments: list[str]) -> int:
    flags = _parser().read(arguments)
    flags.id = tuple(dict.fromkeys(flags.id or ()))
    flags.data = source_of(flags.data, is_answered=False)
    _check_out(flags)
    given = vars(flags)
    read_options = read_options_from(
        {key: given[key] for key in (*READ_SETTINGS, "text")},
        (*READ_SETTINGS, "text"),
        id_column=flags.id,
        cached=not flags.no_cache,
        shape=parse_sides(flags.shape, "HxWxC", "--shape") if flags.shape else None,
    )
    machine = MachineSettings(**checked({key: given[key] for key in ("int8", "workers", "cpus")}))
    with closing(embed(flags.backbone, flags.data, read_options, machine)) as parts:
        # Whatever is refused at the start is refused before anything is written.
        first = next(parts)
        batches = _batches(itertools.chain([first], parts))
        if flags.out.suffix.lower() == ".npy":
            count = write_array(flags.out, (batch for _, batch in batches))
        else:
            count = write_table(flags.out, itertools.starmap(_columns, batches))
    width = first.vectors.shape[1]
    log.info(f"wrote {count:,} × {width:,} values to {flags.out}")
    if flags.print_json:
        print_result({"samples": count, "width": width, "out": str(flags.out)}, as_json=True)
    return 0
