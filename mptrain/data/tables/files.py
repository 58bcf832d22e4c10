"""CSV, TSV and Parquet files, read by duckdb."""

import csv
import glob
import gzip
import itertools
import logging
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np

from mptrain.data.arrays import open_input
from mptrain.data.tables.raw import RawTable, Texts, check_width, folded
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_cores, usable_memory

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 100
MAX_LINE_LENGTH = 2_000_000
TOTALS = r"(grand )?(totals?|sum) ?:?"

log = logging.getLogger("mptrain")


class Header(NamedTuple):
    separator: str
    names: list[str]
    lines: int  # Up to its end.


@contextmanager
def open_table(path: Path, wanted: Sequence[str]) -> Iterator[RawTable]:
    """The names in `wanted` tell the header from any titles above it."""
    open_input(path).close()
    settings: dict[str, str | bool | int | float | list[str]] = {
        "threads": usable_cores(),
        "memory_limit": f"{max(usable_memory() // 2, 2**28)}B",
        "autoinstall_known_extensions": False,
    }
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(duckdb.connect(config=settings | {"temp_directory": scratch})) as base,
    ):
        try:
            base.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            if path.suffix.lower() == ".parquet":
                yield FileTable(base, path, _load_parquet(base, path))
            else:
                header = _load_text(base, path, wanted, Path(scratch, "rows"))
                yield FileTable(base, path, header.names, header.separator == ";")
        except UnicodeError:
            raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file: {error}") from None
        except duckdb.Error as error:
            raise InputError(f"cannot read {path}: {_cause(str(error))}") from None


def _cause(message: str) -> str:
    line = re.search(r"Error on Line: (\d+)", message)
    if line and (counts := re.search(r"Columns: (\d+) Found: (\d+)", message)):
        than = "more" if int(counts[2]) > int(counts[1]) else "fewer"
        hint = " (a cell with a separator in it needs quotes)" * (than == "more")
        return f"line {line[1]} has {than} cells than the header's {counts[1]}{hint}"
    if line and "unterminated quote" in message:
        return f"line {line[1]} has a quote that does not end where its cell does"
    return message.partition("\n")[0]


def _load_parquet(base: duckdb.DuckDBPyConnection, path: Path) -> list[str]:
    file = base.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
    check_width(file.columns, path)
    cells = (f"#{n + 1}::VARCHAR AS c{n}" for n in range(len(file.columns)))
    file.project(", ".join(cells)).to_table("cells")
    return file.columns


def _load_text(
    base: duckdb.DuckDBPyConnection, path: Path, wanted: Sequence[str], copy: Path
) -> Header:
    """duckdb is given a copy with one kind of line end and with titles and empty rows blanked.

    Its own guesses can pass over rows without a word.
    """
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file, copy.open("w", encoding="utf-8") as out:

        def read_line() -> str:
            if len(line := file.readline(MAX_LINE_LENGTH + 1)) > MAX_LINE_LENGTH:
                raise InputError(f"{path} has a line of over {MAX_LINE_LENGTH:,} characters")
            return line

        lines = iter(read_line, "")
        top = list(itertools.islice(lines, 2 * MAX_TITLE_LINES))
        header = _find_header(top, wanted, path)
        check_width(header.names, path)
        empty = re.compile(rf'([\s{header.separator}]|"")*+')
        out.write("\n" * header.lines)
        rows = itertools.chain(top[header.lines :], lines)
        out.writelines("\n" if empty.fullmatch(line) else line for line in rows)
    columns = {f"c{n}": "VARCHAR" for n in range(len(header.names))}
    base.execute(
        "CREATE TABLE cells AS FROM read_csv(?, auto_detect = false, header = false, delim = ?, "
        "quote = '\"', escape = '\"', new_line = '\\n', columns = ?)"
        # In a file of one column, an empty line is read as a row.
        + " WHERE c0 IS NOT NULL"
        * (len(columns) == 1),
        [glob.escape(str(copy)), header.separator, columns],
    )
    return header


def _find_header(lines: list[str], wanted: Sequence[str], path: Path) -> Header:
    """The first full row among those with the most wanted names, by the best-fitting separator."""
    names, found = set(map(folded, wanted)), []
    for separator in SEPARATORS:
        reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
        try:
            for cells in reader:
                if filled := [folded(cell) for cell in cells if cell.strip()]:
                    header = Header(separator, cells, reader.line_num)
                    rows.append((len(names.intersection(filled)), len(filled), header))
        except csv.Error:
            pass  # The rows so far will do: duckdb names what is wrong with the next.
        if top := [row for row in rows if row[2].lines <= MAX_TITLE_LINES + 1]:
            most = max(row[0] for row in top)
            fullest = max(row[1] for row in top if row[0] == most)
            header = next(row[2] for row in top if row[0] == most and 2 * row[1] > fullest)
            width = len(header.names)
            below = [len(row[2].names) == width for row in rows if row[2].lines >= header.lines]
            fit = sum(below) / len(below)
            found.append(((most, fit * (width > 1), fit, width), header))
    if not found:
        raise InputError(f"{path} is empty, or has no header in its first {MAX_TITLE_LINES} lines")
    return max(found, key=lambda choice: choice[0])[1]


class FileTable(RawTable):
    def __init__(
        self,
        base: duckdb.DuckDBPyConnection,
        path: Path,
        names: list[str],
        continental: bool = False,
    ) -> None:
        self._base, self.continental = base, continental
        self._drop_totals(path)
        super().__init__(str(path), names, base.sql("SELECT count(*) FROM cells").fetchall()[0][0])

    def _drop_totals(self, path: Path) -> None:
        """The last row goes if it is the only one to begin with a word such as Total."""
        for row, *cells in self._base.sql(
            "SELECT rowid, * FROM cells WHERE rowid = (SELECT max(rowid) FROM cells) AND rowid > 1"
        ).fetchall():
            index, word = next(((n, c) for n, c in enumerate(cells) if c and c.strip()), (0, ""))
            if re.fullmatch(TOTALS, folded(word)):
                alike = self._base.execute(f"SELECT count(*) FROM cells WHERE c{index} = ?", [word])
                if alike.fetchall() == [(1,)]:
                    log.warning(f"left out the last row of {path}, which begins with {word!r}")
                    self._base.execute("DELETE FROM cells WHERE rowid = ?", [row])

    def numbers(self, index: int) -> np.ndarray | None:
        cell = f"nullif(c{index}, 'NA')"
        [(plain, doubtful)] = self._base.sql(
            rf"""SELECT
                bool_and(TRY_CAST({cell} AS DOUBLE) IS NOT NULL AND NOT contains({cell}, '_'))
                    FILTER ({cell} IS NOT NULL),
                bool_and(regexp_full_match({cell}, '\s*[-+]?[1-9]\d?\d?\.\d\d\d\s*'))
                    FILTER (contains({cell}, '.'))
            FROM cells"""
        ).fetchall()
        if not plain or doubtful:
            return None
        query = f"SELECT coalesce({cell}::DOUBLE, 'nan') AS value FROM cells"
        return np.asarray(self._base.sql(query).fetchnumpy()["value"])

    def texts(self, index: int) -> Texts:
        query = f"SELECT coalesce(c{index}, '') AS cell FROM cells"
        return Texts.of(self._base.sql(query).fetchnumpy()["cell"])
