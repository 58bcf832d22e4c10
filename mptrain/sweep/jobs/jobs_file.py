"""A table of jobs: a header of keys, then a row for each job."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator

from mptrain.data.arrays.access import open_input
from mptrain.data.tables.formats.headers import Row, Score, find_header, read_rows
from mptrain.errors import InputError
from mptrain.sweep.jobs.job import JobFactory
from mptrain.sweep.jobs.space import Varied

MAX_BYTES = 2**24
# The header is among this many first lines; a title and notes may stand above it.
TITLE_LINES = 100
# A spreadsheet's error, such as #N/A or #DIV/0!, is no comment: its row is a job that fails.
COMMENT = re.compile(r"#(?!(N/A|[A-Z][A-Z/0]*[!?])$)")
NOTES = re.compile(r"(note|remark|comment|description)s?", re.IGNORECASE)


def _find_header(lines: list[str], factory: JobFactory) -> Row:
    """The row with the most known keys."""

    def scores(rows: list[Row]) -> Iterator[tuple[Score, Row]]:
        for row in rows:
            keys = [cell for cell in _cells(row) if factory.find_key(cell)]
            if keys and not COMMENT.match(row.cells[0]):
                yield (len(keys),), row

    header = find_header(lines[:TITLE_LINES], scores)
    if header is None:
        raise InputError(f"it needs a header row of mptrain {factory.command}'s flags")
    return header


def _cells(row: Row) -> list[str]:
    return [cell.replace("\u00a0", " ") for cell in row.cells]


def _number(cell: str, kind: type, where: str) -> str:
    """A number as a spreadsheet may have written it."""
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if re.fullmatch(r"[1-9]\d{0,2}([ ,.'])\d{3}(\1\d{3})*", cell):
        if kind is int or not re.fullmatch(r"\d+[,.]\d+", cell):
            return re.sub(r"\D", "", cell)
        if "," in cell:
            choices = f"{cell.replace(',', '')} or {cell.replace(',', '.')}"
            raise InputError(f"{where} is {cell}, which is ambiguous: write {choices}")
    return cell.replace(",", ".") if re.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?", cell) else cell


def _jobs(text: str, factory: JobFactory) -> Iterator[Varied]:
    lines = io.StringIO(text, newline="").readlines()
    first = _find_header(lines, factory)
    header = _cells(first)
    separator = first.separator
    notes = {column for column, cell in enumerate(header) if NOTES.fullmatch(cell)}
    keys = [factory.key(c) if c and n not in notes else None for n, c in enumerate(header)]
    if twice := [key for key in keys if key and keys.count(key) > 1]:
        raise InputError(f"it has two columns for {twice[0]}")
    for row in read_rows(lines, separator):
        cells = _cells(row)
        # The header comes again where files were joined.
        if row.start < first.end or cells == header or COMMENT.match(cells[0]):
            continue
        line = row.end
        job: Varied = {}
        for column, cell in enumerate(cells):
            key = keys[column] if column < len(keys) else None
            if cell and not key and column not in notes:
                raise InputError(
                    f"line {line} has {cell!r} in column {column + 1}, which has no key: name "
                    f"the column, or put a value that contains {separator!r} in double quotes"
                )
            if cell and key:
                kind = factory.kinds[key]
                numeric = kind in (int, float)
                job[key] = _number(cell, kind, f"line {line}: {key}") if numeric else cell
        yield job


def read_jobs(path: str, factory: JobFactory) -> list[Varied]:
    """The settings in each row of a jobs file. An empty cell keeps the command's value."""
    with open_input(path) as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise InputError(f"a file of jobs has at most {MAX_BYTES:,} bytes")
        jobs = list(_jobs(content.decode("utf-8-sig"), factory))
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None
    if not jobs:
        raise InputError(f"{path} has a header and no jobs")
    return jobs
