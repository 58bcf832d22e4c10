"""A table of jobs: a header of keys, then a row for each job."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator

from mptrain.data.arrays import open_input
from mptrain.errors import InputError
from mptrain.sweep.jobs.job import JobFactory
from mptrain.sweep.jobs.space import Varied

MAX_BYTES = 2**24
SEPARATORS = ",;\t|"
# The header is among this many first rows; a title and notes may stand above it.
TITLE_ROWS = 20
# A spreadsheet's error, such as #N/A or #DIV/0!, is no comment: its row is a job that fails.
COMMENT = re.compile(r"#(?!(N/A|[A-Z][A-Z/0]*[!?])$)|```")
NOTES = re.compile(r"(note|remark|comment|description)s?", re.IGNORECASE)

Rows = Iterator[tuple[int, list[str]]]


def _rows(text: str, separator: str) -> Rows:
    """The rows that are neither empty nor comments, each with its line number."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.replace("\u00a0", " ").strip() for cell in row]
        if any(cells) and not COMMENT.match(cells[0]):
            yield reader.line_num, cells


def _find_header(text: str, factory: JobFactory) -> tuple[str, int]:
    """The separator and the line that give the most known keys."""
    found = [
        (sum(bool(factory.find_key(cell)) for cell in cells), -line, -SEPARATORS.index(separator))
        for separator in SEPARATORS
        for _, (line, cells) in zip(range(TITLE_ROWS), _rows(text, separator), strict=False)
    ]
    known, line, separator = max(found, default=(0, 0, 0))
    if not known:
        raise InputError(f"it needs a header row of mptrain {factory.command}'s flags")
    return SEPARATORS[-separator], -line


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
    separator, start = _find_header(text, factory)
    rows = (row for row in _rows(text, separator) if row[0] >= start)
    header = next(rows)[1]
    notes = {column for column, cell in enumerate(header) if NOTES.fullmatch(cell)}
    keys = [factory.key(c) if c and n not in notes else None for n, c in enumerate(header)]
    if twice := [key for key in keys if key and keys.count(key) > 1]:
        raise InputError(f"it has two columns for {twice[0]}")
    for line, cells in rows:
        if cells == header:  # Files were joined.
            continue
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
    """An empty cell leaves its key as the command has it."""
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
