"""Make a sweep's tables from run folders, or from the folders that hold them."""

import logging
import sys
from pathlib import Path

from mptrain.cli.common import Parser, shown
from mptrain.cli.ranking import report
from mptrain.errors import InputError
from mptrain.runs.ownership import inputs_of_runs
from mptrain.runtime.guard import NamedPath
from mptrain.sweep.results.collect import collect
from mptrain.sweep.results.table_files import RESULTS, SUMMARY, check_tables, csv_text, write_tables
from mptrain.sweep.results.tables import cell_text

log = logging.getLogger("mptrain")


def main(arguments: list[str]) -> int:
    parser = Parser("collect", __doc__)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run, or a folder of runs")
    parser.add_argument(
        "--out", metavar="DIR", help="write results.csv and summary.csv there, not CSV to stdout"
    )
    parser.add_overwrite()
    flags = parser.read(arguments)
    tables, folders = collect(flags.folders)
    if flags.out:
        files = [path for folder in folders.values() for path in folder.iterdir()]
        read = [path for path in files if path.suffix in (".json", ".toml")]
        inputs: list[NamedPath] = [("a run in DIR", path) for path in read]
        if any(Path(flags.out, name).exists() for name in (RESULTS, SUMMARY)):
            inputs += inputs_of_runs(folders.values())
        check_tables(Path(flags.out), inputs, flags.overwrite)
        try:
            Path(flags.out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot create the folder {flags.out}: {error.strerror}") from None
        write_tables(tables, Path(flags.out), flags.overwrite)
    ranking = report(tables, folders.__getitem__, flags.print_json)
    if flags.out or flags.print_json:
        print(ranking)
    else:
        rows = tables.rows
        if sys.stdout.isatty():
            rows = [{shown(key): shown(cell_text(row[key])) for key in row} for row in rows]
        print(csv_text(rows), end="", flush=True)
        log.info(ranking)
    return 0
