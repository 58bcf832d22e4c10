"""Write one page about a run, a sweep or an online model, to hand to a colleague: how good the
model is, how that was measured, how the data was read, and what the audit found."""

import argparse
import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from mptrain.api.models import is_online_model, read_any_model
from mptrain.audit.findings import Audit
from mptrain.audit.stored import StoredRun, is_run
from mptrain.cli import ranking
from mptrain.cli.audit import add_run_flags, check_place
from mptrain.cli.common import Parser, print_result
from mptrain.cli.outputs import check_inputs_kept, check_out
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError, import_extra
from mptrain.inference.session import InferenceSession
from mptrain.runs.ownership import inputs_of_runs
from mptrain.runtime.files import write_whole
from mptrain.runtime.guard import check_outputs
from mptrain.sweep.results.collect import collect
from mptrain.sweep.results.table_files import RESULTS, SUMMARY

if TYPE_CHECKING:
    from mptrain.report.page import Html


def _audit(folder: Path, flags: argparse.Namespace) -> Audit:
    return Audit(StoredRun(folder, flags.data, flags.workers), flags.id)


def _sweep_parts(flags: argparse.Namespace) -> list["Html"]:
    from mptrain.cli import sweep_plots
    from mptrain.report import page, sections

    sweep = flags.model
    tables, folders = collect([str(sweep)])
    if flags.out.exists():
        own = [("the sweep", sweep / name) for name in (RESULTS, SUMMARY)]
        check_outputs([*own, *inputs_of_runs(folders.values())], [("--out", flags.out)])
    try:
        caption = "Each job's score against each setting that was varied."
        plot = page.chart(lambda: sweep_plots.results(sweep, None), caption)
    except (InputError, OSError):  # Nothing was varied, or these runs are no sweep's.
        plot = page.Html()
    parts = sections.of_sweep(tables, ranking.verdict(tables, folders.__getitem__), plot)
    if command := ranking.winner_command(tables, folders.__getitem__):
        parts += page.section("To repeat the winner", [page.command(command)])
        winner = folders[tables.ranking()[0].best.job]
        if is_run(winner):
            parts += [sections.winner_heading(winner), *sections.of_run(_audit(winner, flags))]
    return parts


def _online_parts(flags: argparse.Namespace) -> list["Html"]:
    from mptrain.report import online

    if flags.id and not flags.data:
        raise InputError("--id needs --data")
    options = ReadOptions(id_column=flags.id)
    with closing(InferenceSession(read_any_model(flags.model), flags.workers)) as session:
        return online.of_model(session, flags.model, flags.data, options)


def main(arguments: list[str]) -> int:
    parser = Parser("report", __doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="RUN", help="the folder of a run or a sweep; an online model")
    add("--out", type=Path, default="report.html", metavar="FILE.html", help="(report.html)")
    add_run_flags(parser)
    flags = parser.read(arguments)
    check_inputs_kept(flags, [("--out", flags.out)])
    check_place("--out", flags.out, ".html")
    import_extra("matplotlib", "plot")
    from mptrain.report import page, sections

    check_out(flags, page.is_page)
    folder = flags.model
    is_sweep = folder.is_dir() and not (folder / "config.toml").exists()
    name = os.path.basename(os.path.abspath(folder))
    if is_sweep:
        content = page.document(f"Sweep report: {name}", _sweep_parts(flags))
    elif is_online_model(folder):
        content = page.document(f"Model report: {name}", _online_parts(flags))
    else:
        audit = _audit(folder, flags)
        parts = sections.of_run(audit) + sections.repeat_run(audit)
        content = page.document(f"Model report: {name}", parts)
    with write_whole(flags.out) as file:
        file.write(content)
    print_result({"out": str(flags.out), "bytes": len(content)}, flags.print_json)
    return 0
