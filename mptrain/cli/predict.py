"""Write a model's predictions, a row for each input: as CSV, or with --out X.npy as an array."""

import csv
import io
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from mptrain.cli.common import print_result
from mptrain.cli.eval import model_parser, open_model
from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.runtime.files import write_whole
from mptrain.train.predictor import Runner

Rows = Iterator[list[Any]]


def as_text(cell: Any) -> Any:
    """Keeps a spreadsheet from running a label or a file's name as a formula."""
    if not (isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))):
        return cell
    return cell if cell[1:].replace(".", "", 1).isdecimal() and cell[0] in "+-" else f"'{cell}"


def _table(runner: Runner, data: Dataset, layer: str | None, crops: int) -> tuple[list[str], Rows]:
    model, graph = runner.model, runner.model.graph
    if not layer and crops == 1 and model.preparation.task == "autoencode":
        return ["error"], ([error] for part in runner.errors(data) for error in part)
    outputs = (row.ravel() for part in runner.outputs(data, layer, crops) for row in part)
    if model.classes and not layer:
        labels = [as_text(label) for label in model.classes]
        header = ["prediction", *(f"probability_{label}" for label in model.classes)]
        return header, ([labels[row.argmax()], *row] for row in outputs)
    size, stem = graph.shapes[layer or graph.output].size, layer or "prediction"
    return [f"{stem}_{n}" for n in range(size)] if size > 1 else [stem], map(list, outputs)


def _write_csv(file: BinaryIO, data: Dataset, header: list[str], rows: Rows) -> None:
    if data.files is not None:
        header = ["file", *header]
        rows = ([as_text(name), *row] for name, row in zip(data.files, rows, strict=True))
    first = next(rows)  # Whatever is refused is refused before anything is written.
    text = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
    try:
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows([header, first])
        writer.writerows(rows)
    finally:
        text.detach()


def _write_npy(file: BinaryIO, count: int, parts: Iterator[np.ndarray]) -> None:
    for index, part in enumerate(parts):
        if not index:
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, *part.shape[1:])}
            npy.write_array_header_1_0(file, header)
        file.write(np.ascontiguousarray(part, "<f4").data)


def main(arguments: list[str]) -> int:
    parser = model_parser("predict", __doc__)
    parser.add_argument("--out", type=Path, metavar="FILE", help="by default, CSV on stdout")
    parser.add_argument("--layer", metavar="NAME", help="write this layer's values instead")
    flags = parser.read(arguments)
    out, layer = flags.out, flags.layer
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"--out must name a file in a folder that exists, not {out}")
    if out and out.resolve() in (Path(flags.data).resolve(), Path(flags.model).resolve()):
        raise InputError(f"--out {out} would replace an input")
    runner = Runner(open_model(flags.model, flags.shape), flags.workers, flags.cpus)
    data = runner.inputs(flags.data, layer, bool(flags.skip_bad))
    if flags.print_json and not out:
        header, rows = _table(runner, data, layer, flags.crops)
        cells = [[c.item() if isinstance(c, np.generic) else c for c in row] for row in rows]
        columns = dict(zip(header, zip(*cells, strict=True), strict=True))
        print_result(
            {"samples": len(data)} | ({"file": data.files} if data.files else {}) | columns, True
        )
        return 0
    with write_whole(out) if out else nullcontext(sys.stdout.buffer) as file:
        if out and out.suffix.lower() == ".npy":
            _write_npy(file, len(data), runner.outputs(data, layer, flags.crops))
        else:
            _write_csv(file, data, *_table(runner, data, layer, flags.crops))
    if flags.print_json:
        print_result({"samples": len(data), "out": str(out)}, as_json=True)
    return 0
