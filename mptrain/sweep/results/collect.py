"""Finds run folders, of sweeps or of single runs, and makes a sweep's tables from them."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from mptrain.api.settings import read_config
from mptrain.errors import InputError
from mptrain.runs.folder import read_result
from mptrain.sweep.jobs.job import plain
from mptrain.sweep.results.ledger import varied_keys
from mptrain.sweep.results.record import RECORD, Record, read_record
from mptrain.sweep.results.tables import Tables

RUN_MARKERS = {RECORD, "result.json", "metrics.csv"}
# They decide no result.
LOCAL = ("workers", "cpus", "profile", "stream", "save_every")
NOT_RESULTS = ("format", "version", "cpu", "fingerprint")

log = logging.getLogger("mptrain")


def _run_folders(top: str) -> Iterator[Path]:
    if not os.path.isdir(top):
        raise InputError(f"{top} is not a folder")
    for folder, inner, files in os.walk(top):
        is_run = bool(RUN_MARKERS.intersection(files))
        inner[:] = [] if is_run else sorted(name for name in inner if not name.startswith("."))
        if is_run:
            yield Path(folder)


def _config(folder: Path) -> dict[str, object]:
    return plain(read_config(folder / "config.toml"))


def _single_run(folder: Path) -> Record | None:
    if not (folder / "result.json").exists():
        return None
    result = {k: plain(v) for k, v in read_result(folder).items() if k not in NOT_RESULTS}
    if result.get("stopped") == "signal":
        return None
    settings = _config(folder)
    return Record(
        job="",
        command="train",
        status="pruned" if result.get("stopped") == "pruned" else "done",
        settings=settings,
        result=result,
        engine=str(settings.get("engine", "cpu")),
    )


def collect(tops: Sequence[str]) -> tuple[Tables, dict[str, Path]]:
    """The tables, and each job's folder. The keys are those that a sweep varied, and all others
    in which the runs differ."""
    folders = {path.resolve(): path for top in tops for path in _run_folders(top)}.values()
    found = {folder: read_record(folder) or _single_run(folder) for folder in folders}
    runs = {folder: record for folder, record in found.items() if record}
    if not runs:
        raise InputError(f"there is no finished run in {', '.join(tops)}")
    if unfinished := [folder for folder in found if folder not in runs]:
        log.warning(f"left out {len(unfinished)} runs that have not finished, as {unfinished[0]}")
    if len({record.command for record in runs.values()}) > 1:
        raise InputError("runs of train and of online do not compare: collect them apart")
    if not all(record.job for record in runs.values()):
        # A single run's config has every choice made, so the jobs' must be as full.
        for folder, record in runs.items():
            if (folder / "config.toml").exists():
                record.settings = _config(folder)
    common = os.path.commonpath([folder.absolute().parent for folder in runs])
    for folder, record in runs.items():
        record.job = plain(os.path.relpath(folder.resolve(), os.path.realpath(common)))
    records = sorted(runs.values(), key=lambda r: (os.path.dirname(r.job), r.number, r.job))
    settings = [record.settings for record in records if record.settings]
    differing = [
        key
        for key in dict.fromkeys(key for values in settings for key in values)
        if key not in LOCAL and len({json.dumps(values.get(key)) for values in settings}) > 1
    ]
    keys = list(dict.fromkeys([*varied_keys(records), *differing]))
    return Tables(records, keys), {record.job: folder for folder, record in runs.items()}
