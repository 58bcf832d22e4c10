"""Rank a table model's columns by how far new rows have moved from the training data, with each
column's importance beside it. The exit status is 3 if columns that matter have moved."""

import argparse
import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from mptrain.api.inputs import read_options_of as training_options
from mptrain.api.models import read_any_model
from mptrain.api.tasks import task_of_model
from mptrain.cli.common import Parser, source_of
from mptrain.cli.eval import print_table, read_options_of
from mptrain.cli.flags import add_settings
from mptrain.cli.outputs import check_inputs_kept
from mptrain.cli.run_data import run_settings
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.sources import Source, files_of, is_table
from mptrain.data.tables.drift.learn import counted_profile
from mptrain.data.tables.drift.profile import Profile
from mptrain.data.tables.raw import folded, listed
from mptrain.data.tables.read import model_chunks
from mptrain.errors import InputError, import_extra
from mptrain.inference.session import InferenceSession
from mptrain.runtime.guard import check_outputs
from mptrain.settings.groups import FILE_SETTINGS
from mptrain.tasks.table import drift
from mptrain.tasks.table.drift import Comparison
from mptrain.tasks.table.explanation import Values

DRIFTED = 3  # The exit status. 1 and 2 are those of failures.
READING = ("missing", "not_missing", *FILE_SETTINGS)
PLOT_SUFFIXES = (".png", ".svg", ".pdf")

log = logging.getLogger("mptrain")


def _parser() -> Parser:
    parser = Parser("drift", __doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model file, or a run folder")
    add("--data", metavar="PATH", required=True, help="a table of new rows, or - for stdin")
    add("--reference", metavar="PATH", help="compare with this table, and not with training")
    add("--limit", type=float, default=0.25, metavar="X", help="the distance that counts (0.25)")
    add(
        "--min-importance",
        type=float,
        default=0.02,
        metavar="SHARE",
        help="what the moved columns must have together, for the status 3 (0.02)",
    )
    add("--ignore", action="append", metavar="COLUMN", help="one that may move; may be repeated")
    add("--plot", type=Path, metavar="FILE", help="also draw it, as .png, .svg or .pdf")
    parser.add_overwrite()
    add_settings(parser, [*READING, "workers"])
    return parser


def _check(flags: argparse.Namespace) -> None:
    if not flags.limit > 0:
        raise InputError("--limit must be above 0")
    if not 0 <= flags.min_importance <= 1:
        raise InputError("--min-importance is a share from 0 to 1")
    if plot := flags.plot:
        if plot.suffix.lower() not in PLOT_SUFFIXES or plot.is_dir() or not plot.parent.is_dir():
            raise InputError(f"--plot must name a .png, .svg or .pdf in a folder, not {plot}")
        check_inputs_kept(flags, [("--plot", plot)])
        check_outputs(files_of("--reference", flags.reference), [("--plot", plot)])
        import_extra("matplotlib", "plot")


def _chunks(source: Source, preprocessing: Preprocessing, options: ReadOptions) -> Iterator[Values]:
    """Nothing in the cells is refused: one that cannot be read counts as empty."""
    if not is_table(source, expected=True):
        raise InputError(f"{source} is not a table, and drift needs one")
    unread: Counter[str] = Counter()
    options = replace(options, arrays=("x",), allow_drift=True, on_rejects=lambda rejects: None)
    reader, chunks = model_chunks(source, preprocessing, options, is_aligned=False)
    for raw_table in chunks:
        cells, columns = reader.columns(raw_table)
        unread.update(fault.column or "whole lines" for fault in cells.faults.values())
        yield [new.values for new in columns]
    if unread:
        counts = listed((f"{name} ({size:,})" for name, size in unread.most_common()), str)
        log.warning(f"cells that cannot be read count as empty: {counts}")


def _profiles(
    flags: argparse.Namespace, preprocessing: Preprocessing, options: ReadOptions
) -> list[Profile]:
    """The model's own, or else those of --reference or of the table that it was trained on."""
    assert preprocessing.table
    columns = preprocessing.table.columns
    stored = [column.profile for column in columns if column.profile and column.profile.counts]
    if flags.reference:
        chunks = list(_chunks(flags.reference, preprocessing, options))
    elif len(stored) == len(columns):
        return stored
    else:
        run = run_settings(flags.model)
        try:
            chunks = list(_chunks(run.data.data or "?", preprocessing, training_options(run)))
        except InputError:
            raise InputError(
                "this model holds no histograms of its training data, which cannot be read "
                "either: name that table in --reference"
            ) from None
        log.info(f"comparing with {run.data.data}; --reference names another table")
    profiles = []
    for column, parts in zip(columns, zip(*chunks, strict=True), strict=True):
        profile = counted_profile(column, np.concatenate(parts), is_training=not flags.reference)
        profiles.append(replace(profile, running=bool(column.profile and column.profile.running)))
    return profiles


def _ignored(names: Sequence[str], preprocessing: Preprocessing) -> set[str]:
    assert preprocessing.table
    known = {folded(column.name): column.name for column in preprocessing.table.columns}
    for name in names:
        if folded(name) not in known:
            raise InputError(f"the model has no column {name!r}: it has {listed(known.values())}")
    return {known[folded(name)] for name in names}


def _print_json(found: Comparison, has_drifted: bool) -> None:
    columns = [
        {
            "column": own.column,
            "distance": own.distance,
            "moved": own.has_moved,
            "importance": own.importance,
            "change": own.change.words,
            "share_then": own.change.then,
            "share_now": own.change.now,
        }
        for own in found.columns
    ]
    facts = {"rows": found.rows, "drifted": has_drifted, "moved_importance": found.moved_importance}
    print(json.dumps(facts | {"columns": columns}))


def _print_text(found: Comparison, has_drifted: bool) -> None:
    moved = [own.column for own in found.columns if own.has_moved]
    verdict = f"no column has moved in {found.rows:,} rows"
    if moved:
        verdict = f"moved in {found.rows:,} rows: {listed(moved)}"
    if moved and all(own.importance is not None for own in found.columns if own.has_moved):
        verdict += f", with {'' if has_drifted else 'only '}{found.moved_importance:.1%}"
        verdict += " of the importance"
    print(verdict)
    rows: list[list[Any]] = [["column", "distance", "importance", "moved", "rows", "then", "now"]]
    for name, distance, has_moved, importance, change in found.columns:
        share = None if importance is None else f"{importance:.1%}"
        shares = [f"{change.then:.1%}", f"{change.now:.1%}"]
        mark = "yes" if has_moved else "no"
        rows.append([name, f"{distance:.3f}", share, mark, change.words, *shares])
    print_table(rows)


def main(arguments: list[str]) -> int:
    flags = _parser().read(arguments)
    _check(flags)
    session = InferenceSession(read_any_model(flags.model), flags.workers)
    task_of_model(session.model).check_use("drift")
    preprocessing = session.model.preprocessing
    if not preprocessing.table:
        raise InputError("drift compares the columns of tables, and this model was trained on none")
    ignored = _ignored(flags.ignore or (), preprocessing)
    options = read_options_of(flags, READING)
    profiles = _profiles(flags, preprocessing, options)
    chunks = _chunks(source_of(flags.data, is_answered=False), preprocessing, options)
    found = drift.compare(session, profiles, chunks, flags.limit)
    columns = [own for own in found.columns if own.column not in ignored]
    if not columns:
        raise InputError("--ignore leaves no column to compare")
    found = found._replace(columns=columns)
    any_moved = any(own.has_moved for own in columns)
    has_drifted = any_moved and found.moved_importance >= flags.min_importance
    if flags.plot:
        from mptrain.plots.figures import save
        from mptrain.tasks.table.drift_plot import draw

        save(lambda: draw(found, flags.limit), flags.plot, flags.overwrite)
    (_print_json if flags.print_json else _print_text)(found, has_drifted)
    return DRIFTED if has_drifted else 0
