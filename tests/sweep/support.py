"""Reading what a sweep left, and finding its processes."""

import contextlib
import csv
import json
from pathlib import Path

import psutil

from tests.processes import alive, wait_until
from tests.training.runs import MLP, assert_same_run, flags, run

# With these a job saves some hundred times, so that there is time to kill it.
LONG = {"epochs": 150, "block_size": 128}


def shared(data, **more):
    return {"data": data, "net": MLP, "batch_size": 16, "optimizer": "adam", "epochs": 2} | more


def words(out, *own, command="train", **settings):
    """The arguments of a sweep; keywords are the flags that its jobs share."""
    settings = {key: value for key, value in settings.items() if value is not None}
    return ["sweep", "--out", str(out), *map(str, own), "--", command, *flags(**settings)]


def table(out, name="results.csv"):
    with open(out / name, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def cells(out, *columns):
    rows = [tuple(row[column] for column in columns) for row in table(out)]
    return rows if len(columns) > 1 else [row[0] for row in rows]


def records(out):
    return {path.parent.name: json.loads(path.read_text()) for path in out.glob("*/job.json")}


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def assert_as_alone(out, settings, *keys):
    """Every job that is done has the bits, and the metrics, of the same run made alone."""
    done = [row for row in table(out) if row["status"] == "done"]
    assert done
    for row in done:
        alone = out.parent / "alone" / row["job"]
        run(**settings | {key: row[key] for key in keys}, out=alone)
        assert_same_run(out / row["job"], alone)


def performers_of(pid):
    found = []
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.Error):
            if alive(child) and "mptrain.sweep.performers.process" in " ".join(child.cmdline()):
                found.append(child)
    return found


def job_of(performer):
    """The folder of the job that a performer is in, once that has a checkpoint."""
    with contextlib.suppress(psutil.Error):
        for file in performer.open_files():
            folder = Path(file.path).parent
            if file.path.endswith(".job.lock") and (folder / "last.safetensors").exists():
                return folder
    return None


def at_work(pid, wanted=lambda folder: True):
    """Wait for a performer of that process to be in the middle of a job; give it and the folder."""

    def look():
        pairs = ((performer, job_of(performer)) for performer in performers_of(pid))
        return next((pair for pair in pairs if pair[1] and wanted(pair[1])), None)

    return wait_until(look)


def is_endless(folder):
    return "epochs = inf" in (folder / "config.toml").read_text()
