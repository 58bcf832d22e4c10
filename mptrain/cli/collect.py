"""Make a sweep's tables from run folders, or from the folders that hold them."""

import logging
from pathlib import Path

from mptrain.cli.common import Parser
from mptrain.cli.ranking import report
from mptrain.errors import InputError
from mptrain.sweep.results.collect import collect
from mptrain.sweep.results.tables import csv_text

log = logging.getLogger("mptrain")


def main(arguments: list[str]) -> int:
    parser = Parser("collect", __doc__)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run, or a folder of runs")
    parser.add_argument(
        "--out", metavar="DIR", help="write results.csv and summary.csv there, not CSV to stdout"
    )
    flags = parser.read(arguments)
    tables, folders = collect(flags.folders)
    if flags.out:
        try:
            Path(flags.out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot create the folder {flags.out}: {error.strerror}") from None
        tables.write(Path(flags.out))
    shown = report(tables, folders.__getitem__, flags.print_json)
    if flags.out or flags.print_json:
        print(shown)
    else:
        print(csv_text(tables.rows), end="", flush=True)
        log.info(shown)
    return 0
