"""The plots of what runs and sweeps recorded. They name and rank jobs as `sweep` does."""

import json
import math
import os
from collections import Counter
from pathlib import Path

from matplotlib.figure import Figure

from mptrain.errors import InputError
from mptrain.plots import charts
from mptrain.plots.records import Records
from mptrain.sweep.results.collect import LOCAL
from mptrain.sweep.results.ledger import varied_keys
from mptrain.sweep.results.record import Record, read_record
from mptrain.sweep.results.tables import RESULTS, RISING, Tables, cell_text, rank_key

# In results.csv, the varied keys come before the first of these.
AFTER_KEYS = (RESULTS["train"][0], RESULTS["online"][0], "performer")


def curves(folders: list[Path]) -> Figure:
    """The learning curves of runs, and of the jobs of sweeps."""
    runs = _run_folders(folders)
    records = {run: record for run in runs if (record := read_record(run))}
    tables = Tables(list(records.values()), varied_keys(records.values()))
    ranking = [] if tables.unlike_key() else tables.ranking()
    names = _names(runs, records)
    winners = [run for run in records if ranking and records[run] is ranking[0].best]
    metrics = {names[run]: Records(run / "metrics.csv", "epoch") for run in runs}
    return charts.curves(metrics, names[winners[0]] if winners else None)


def _run_folders(folders: list[Path]) -> list[Path]:
    runs: list[Path] = []
    for folder in folders:
        own = folder / "metrics.csv"
        found = [own] if own.exists() else sorted(folder.glob("*/metrics.csv"))
        if not found:
            raise InputError(f"{folder} is not a run's folder or a sweep's: it has no metrics.csv")
        runs += (Path(os.path.abspath(file.parent)) for file in found)
    return list(dict.fromkeys(runs))


def _names(runs: list[Path], records: dict[Path, Record]) -> dict[Path, str]:
    """A job's name is the settings in which it differs, and any other run's is its path."""
    settings = {run: record.settings | record.varied for run, record in records.items()}
    varied = varied_keys(records.values())
    others = [key for own in settings.values() for key in own if key not in LOCAL]
    differing = [
        key
        for key in dict.fromkeys(varied + others)
        if len({json.dumps(own.get(key)) for own in settings.values()}) > 1
    ]

    def describe(keys: list[str]) -> dict[Path, str]:
        return {
            run: ", ".join(f"{key}={cell_text(own.get(key)) or 'default'}" for key in keys)
            for run, own in settings.items()
        }

    described = describe([key for key in differing if key in varied] or varied)
    if len(set(described.values())) < len(described):  # The folder holds several sweeps.
        described = describe(differing)
    uses = Counter(described.values())
    shared = os.path.commonpath([run.parent for run in runs])
    names = {run: str(run.relative_to(shared)) for run in runs}
    return names | {run: text for run, text in described.items() if text and uses[text] == 1}


def results(folder: Path, result: str | None) -> Figure:
    """A result of each job against each varied key. By default, the one that jobs rank by."""
    table = Records(folder / "results.csv", "status")
    columns = list(table.cells)
    after = columns[columns.index("status") + 1 :]
    end = next((place for place, name in enumerate(after) if name in AFTER_KEYS), len(after))
    keys = after[:end]
    records = _records(folder, table, keys, after[end:])
    tables = Tables(records, keys)
    shown = result or next(iter(tables.measures), None)
    if shown is None or not any(map(math.isfinite, table.numbers(shown))):
        raise InputError(f"no job in {table.path} has {shown or 'a result'} yet")
    if not keys:
        raise InputError(f"{table.path} has no varied key: try --kind curves")
    ranked = [entry.best.number for entry in tables.ranking()]
    if ranked and shown == tables.measures[0] and not tables.unlike_key():
        return charts.sweep(table, keys, shown, ranked[0], "winner")
    values = table.numbers(shown).tolist()
    rows = [*ranked, *range(len(values))]  # A tie goes to the job that ranks higher.
    best = min(rows, key=lambda row: rank_key(shown, values[row]))
    return charts.sweep(table, keys, shown, best, "highest" if shown.endswith(RISING) else "lowest")


def _records(folder: Path, table: Records, keys: list[str], results: list[str]) -> list[Record]:
    """The table's rows as records, each numbered by its row."""
    scores = [name for name in results if name.endswith(("error", "loss", *RISING))]
    numbers = {name: table.numbers(name).tolist() for name in scores if table.has(name)}
    records = []
    for row, status in enumerate(table.cells["status"]):
        job = table.cells.get("job", table.cells["status"])[row]
        # Only the job's own record says which metric it was trained for.
        stored = read_record(folder / job) if (folder / job).is_dir() else None
        known = {name: own[row] for name, own in numbers.items() if math.isfinite(own[row])}
        scored_on = {key: table.cells[key][row] for key in ("val_rows", "split") if table.has(key)}
        record = Record(
            job=job,
            number=row,
            command="train",
            status=status,
            varied={key: table.cells[key][row] for key in keys},
            settings=stored.settings if stored else {},
            result={**known, **scored_on},
        )
        records.append(record)
    return records
