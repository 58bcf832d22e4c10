"""Draw runs' learning curves, a sweep's results, or a model's filters. On data, draw a model's
confusions, mistakes, ROC, precision and recall, calibration or residuals, or its columns'
importance and dependence."""

import argparse
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from mptrain.api.inputs import load_inputs
from mptrain.api.models import is_online_model
from mptrain.api.predictor import read_options_from
from mptrain.api.tasks import all_tasks, task_of_model
from mptrain.cli.common import Parser, print_result
from mptrain.cli.flags import add_settings
from mptrain.cli.run_data import run_settings
from mptrain.data.dataset import Dataset
from mptrain.data.own_reading import OwnReading
from mptrain.data.sources import files_of
from mptrain.errors import InputError, import_extra
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model, read_model
from mptrain.runs.ownership import inputs_of_runs, model_files
from mptrain.runtime.guard import NamedPath, check_outputs
from mptrain.settings.groups import INPUT_SETTINGS, TARGET_SETTINGS

ON_DATA = tuple(dict.fromkeys(kind for task in all_tasks() for kind in task.plot_kinds))
KINDS = ("curves", "sweep", "filters", *ON_DATA)
# By each flag that names what to draw: its help, and its kinds.
PICKS = {
    pick: list(dict.fromkeys(k for t in all_tasks() for k, p in t.plot_picks.items() if p == pick))
    for task in all_tasks()
    for pick in task.plot_picks.values()
}
MAX_PICKS = 24
SUFFIXES = (".png", ".svg", ".pdf")
READING = INPUT_SETTINGS + TARGET_SETTINGS


def _input_files(flags: argparse.Namespace) -> list[NamedPath]:
    runs = list(flags.folders)
    for folder in flags.folders:
        runs += [file.parent for file in folder.glob("*/metrics.csv")]
    inputs = inputs_of_runs(runs)
    for run in runs:
        inputs += [*model_files(run, "DIR"), ("DIR", run / "results.csv")]
    for key in ("data", *TARGET_SETTINGS):
        inputs += files_of(f"--{key}", getattr(flags, key))
    return inputs


def _data(flags: argparse.Namespace, model: Model) -> Dataset:
    """The data in --data, or else the run's test data, or else its validation data."""
    has_no_run = isinstance(model.preprocessing, OwnReading)
    if flags.data or has_no_run or task_of_model(model).keeps_data:
        given = {key: getattr(flags, key) for key in READING}
        read_options = read_options_from(given, READING, id_column=flags.id)
        return task_of_model(model).read_more(flags.data, model, read_options)
    run = run_settings(flags.folders[0])
    if run.data.data:
        # As when it is resumed, a warm start's split follows from its checkpoint.
        first = flags.folders[0]
        folder = first if first.is_dir() else first.resolve().parent
        inputs = load_inputs(run.replace(stream=True, out=str(folder), resume=True))
        if held := inputs.test or inputs.val:
            return held
    raise InputError(f"--kind {flags.kind} needs --data: the run has no test or validation data")


def _draw(flags: argparse.Namespace) -> Any:
    from mptrain.cli import sweep_plots
    from mptrain.plots import pictures

    first = flags.folders[0]
    if all(map(is_online_model, flags.folders)):
        return _draw_online(flags)
    if flags.kind == "curves":
        return sweep_plots.curves(flags.folders)
    if flags.kind == "sweep":
        return sweep_plots.results(first, flags.result)
    model = read_model(first)
    if flags.kind == "filters":
        return pictures.filters(model)
    return _draw_on_data(flags, model)


def _draw_online(flags: argparse.Namespace) -> Any:
    """Without --data, from what the models keep of their runs."""
    from mptrain.tasks.online import loading, plots

    sparse = {str(path): loading.read_sparse(path) for path in flags.folders}
    model = loading.as_model(sparse[str(flags.folders[0])])
    if flags.kind == "curves":
        return plots.progress(sparse)
    task_of_model(model).check_use("plot")
    if flags.kind not in ON_DATA:
        raise InputError(f"--kind {flags.kind} does not apply to an online model")
    stored = None if flags.data else plots.stored(flags.kind, model)
    return stored or _draw_on_data(flags, model)


def _draw_on_data(flags: argparse.Namespace, model: Model) -> Any:
    task = task_of_model(model)
    task.check_plot(flags.kind, model)
    session = InferenceSession(model, flags.workers)
    return task.plot(flags.kind, session, _data(flags, model), _picks(flags))


def _picks(flags: argparse.Namespace) -> list[str]:
    picked: list[str] = []
    for (key, _), kinds in PICKS.items():
        names = getattr(flags, key) or []
        if names and (flags.kind not in kinds or len(names) > MAX_PICKS):
            raise InputError(
                f"--{key} needs --kind {' or '.join(kinds)}, which draws at most {MAX_PICKS}"
            )
        picked += names
    return picked


def _usual_kind(folders: list[Path]) -> str:
    first, *more = folders
    if more or is_online_model(first):
        return "curves"
    if (first / "results.csv").exists():
        return "sweep"
    with suppress(InputError):  # Curves need no model.
        task = task_of_model(read_model(first))
        if task.keeps_data:
            return task.plot_kinds[0]
    return "curves"


def main(arguments: list[str]) -> int:
    parser = Parser("plot", __doc__)
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="DIR", help="of runs or a sweep; or a model file")
    add("--kind", choices=KINDS, help="by default sweep for a sweep, and for most runs curves")
    add("--out", type=Path, metavar="FILE", help=".png, .svg or .pdf; by default KIND.png")
    parser.add_overwrite()
    add("--data", metavar="PATH", help="by default, the run's test or validation data")
    add("--id", metavar="COLUMN", help="of a table in --data: what names the mistakes")
    for key, text in PICKS:
        add(f"--{key}", action="append", metavar="NAME", help=f"{text}; may be repeated")
    add(
        "--result", metavar="COLUMN", help="of a sweep's results.csv; by default, what jobs rank by"
    )
    add_settings(parser, [*READING, "workers"])
    flags = parser.read(arguments)
    for folder in flags.folders:
        if not os.path.exists(folder):
            raise InputError(f"{folder} does not exist")
    kind = flags.kind or _usual_kind(flags.folders)
    flags.kind = kind
    if flags.folders[1:] and kind != "curves":
        raise InputError(f"--kind {kind} takes one folder")
    if flags.data and kind not in ON_DATA:
        raise InputError(f"--data needs --kind {', '.join(ON_DATA[:-1])} or {ON_DATA[-1]}")
    _picks(flags)
    if flags.id and not flags.data:
        raise InputError("--id needs --data")
    if flags.result and kind != "sweep":
        raise InputError("--result needs a sweep")
    out = flags.out or Path(f"{kind}.png")
    if out.suffix.lower() not in SUFFIXES or out.is_dir() or not out.parent.is_dir():
        raise InputError(f"--out must name a .png, .svg or .pdf in a folder that exists, not {out}")
    if out.exists():
        check_outputs(_input_files(flags), [("--out", out)])
    import_extra("matplotlib", "plot")
    from mptrain.plots.figures import save

    save(lambda: _draw(flags), out, flags.overwrite)
    print_result({"kind": kind, "out": str(out)}, flags.print_json)
    return 0
