"""`results.csv` and `summary.csv` on disk."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from mptrain.data.spreadsheet import as_text, write_rows
from mptrain.runtime.files import remove_stale_drafts, write_whole
from mptrain.runtime.guard import NamedPath, check_outputs, check_replaceable
from mptrain.sweep.results.tables import FACTS, Row, Tables, cell_text

RESULTS = "results.csv"
SUMMARY = "summary.csv"
MAX_HEADER_BYTES = 2**16


def csv_text(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    write_rows(text, [map(as_text, rows[0])])
    write_rows(text, ([as_text(cell_text(cell)) for cell in row.values()] for row in rows))
    return text.getvalue()


def _is_our_table(path: Path) -> bool:
    """Whether the header is ours. A table to which somebody has added a column is theirs."""
    with open(path, "rb") as file:
        header = file.readline(MAX_HEADER_BYTES).decode(errors="replace")
    columns = header.removesuffix("\n").split(",")
    if path.name == RESULTS:
        return columns[:2] == ["job", "status"] and tuple(columns[-len(FACTS) :]) == FACTS
    if "count" not in columns:
        return False
    figures = columns[columns.index("count") + 1 :]
    statistics = all(name.endswith(("_mean", "_deviation")) for name in figures[1:])
    return figures[:1] == ["failed"] and statistics


def check_tables(folder: Path, inputs: Iterable[NamedPath] = (), overwrite: bool = False) -> None:
    """Refuse a folder in which the tables would replace an input, or a file of the user's."""
    paths = [folder / RESULTS, folder / SUMMARY]
    check_outputs(inputs, [("--out", path) for path in paths])
    check_replaceable("--out", paths, _is_our_table, overwrite)


def write_tables(tables: Tables, folder: Path, overwrite: bool = False) -> None:
    check_tables(folder, overwrite=overwrite)
    for name, rows in ((RESULTS, tables.rows), (SUMMARY, tables.summary())):
        remove_stale_drafts(folder / name)
        if rows:
            with write_whole(folder / name) as file:
                file.write(csv_text(rows).encode())
        else:
            (folder / name).unlink(missing_ok=True)
