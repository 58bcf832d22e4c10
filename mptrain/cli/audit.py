"""List what may be wrong with a run's data: probable wrong labels, columns that give the target
away, and copies. For photos it also draws a sheet of them."""

import argparse
import json
import logging
from pathlib import Path

from mptrain.api.models import is_online_model
from mptrain.audit.findings import Audit, Finding
from mptrain.audit.stored import StoredRun
from mptrain.cli.common import Parser
from mptrain.cli.flags import add_settings
from mptrain.cli.outputs import check_inputs_kept, check_out
from mptrain.cli.writers import print_columns, write_csv
from mptrain.errors import InputError, import_extra
from mptrain.inference.requests import Columns
from mptrain.runtime.guard import check_replaceable

HEADER = ",".join(Finding._fields).encode() + b"\n"
COUNTED = {
    "wrong_labels": "probable wrong labels",
    "giveaways": "columns that give the target away",
    "copy_sets": "sets of copies",
    "disagreeing_copy_sets": "sets whose labels disagree",
}

log = logging.getLogger("mptrain")


def add_run_flags(parser: Parser) -> None:
    """The flags that `report` has too."""
    parser.add_overwrite()
    parser.add_argument("--data", metavar="PATH", help="the run's data, if it has moved")
    text = "names a table's rows; by default, a column that looks like an identifier"
    parser.add_argument("--id", metavar="COLUMN", help=text)
    add_settings(parser, ["workers"])


def check_place(flag: str, path: Path, suffix: str) -> None:
    is_device = path.exists() and not (path.is_file() or path.is_dir())
    if (
        path.is_dir()
        or not path.parent.is_dir()
        or not (is_device or path.suffix.lower() == suffix)
    ):
        raise InputError(f"{flag} must name a {suffix} file in a folder that exists, not {path}")


def _is_audit(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(len(HEADER)) == HEADER


def _sheet_path(flags: argparse.Namespace, run: StoredRun) -> Path | None:
    """Where the pictures go, or None if there are none to draw."""
    if run.model.preprocessing.kind_of("x") != "image":
        if flags.pictures:
            raise InputError("--pictures needs a run on images")
        return None
    if run.inputs is None:
        return None
    try:
        import_extra("matplotlib", "plot")
    except InputError as error:
        if flags.pictures:
            raise
        run.note(f"there is no sheet of pictures, as {error}")
        return None
    from mptrain.audit.sheet import is_sheet

    is_beside = flags.out and flags.out.suffix
    path = flags.pictures or (flags.out.with_suffix(".png") if is_beside else Path("audit.png"))
    check_inputs_kept(flags, [("--out", flags.out), ("--pictures", path)])
    folder = Path(run.settings.data.data or "").resolve()
    if path.resolve().is_relative_to(folder):
        raise InputError(f"{path} would become one of the photos in {folder}: give --pictures FILE")
    check_replaceable("--pictures", [path], is_sheet, flags.overwrite)
    return path


def main(arguments: list[str]) -> int:
    parser = Parser("audit", __doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="RUN", help="a run's folder")
    add("--out", type=Path, metavar="FILE.csv", help="by default, CSV on stdout")
    add("--pictures", type=Path, metavar="FILE.png", help="by default beside --out, or audit.png")
    add_run_flags(parser)
    flags = parser.read(arguments)
    check_inputs_kept(flags, [("--out", flags.out), ("--pictures", flags.pictures)])
    if flags.out:
        check_place("--out", flags.out, ".csv")
        check_out(flags, _is_audit)
    if flags.pictures:
        check_place("--pictures", flags.pictures, ".png")
    if is_online_model(flags.model):
        raise InputError(
            "audit does not apply to an online model, which keeps no predictions of its rows: "
            "`mptrain report MODEL --data FILE` lists its worst mistakes"
        )
    run = StoredRun(flags.model, flags.data, flags.workers)
    run.task.check_use("audit")
    sheet = _sheet_path(flags, run)
    audit = Audit(run, flags.id)
    findings = audit.findings
    table: Columns = [(name, [getattr(own, name) for own in findings]) for name in Finding._fields]
    if sheet:
        from mptrain.audit.sheet import write_sheet

        write_sheet(audit, sheet)
    if flags.out:
        write_csv(flags.out, [table])
    counts = audit.counts()
    if flags.print_json:
        files = {"out": flags.out and str(flags.out), "pictures": sheet and str(sheet)}
        rows = [finding._asdict() for finding in findings]
        print(json.dumps(counts | files | {"notes": run.notes, "findings": rows}))
    elif not flags.out:
        print_columns([table], as_json=False)
    known = [f"{text}: {counts[key]:,}" for key, text in COUNTED.items() if counts[key] is not None]
    if known:
        log.info("; ".join(known))
    if written := [str(path) for path in (flags.out, sheet) if path]:
        log.info(f"wrote {' and '.join(written)}")
    return 0
