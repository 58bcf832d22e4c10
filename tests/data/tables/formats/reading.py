"""What the tests of table formats share: a table's cells as plain lists, and small workbooks."""

import re
import zipfile

import openpyxl

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.source import open_table


def cells(source, target="y", keep_empty=False, **options):
    """The texts of each named column, as training reads them, or `predict` with `keep_empty`."""
    wanted = [target] if target else []
    table = open_table(source, wanted, ReadOptions(target=target, **options), keep_empty)
    columns = {}
    for index, name in enumerate(table.names):
        distinct, codes = table.texts(index)
        columns[name] = [distinct[code] for code in codes]
    columns.pop("", None)
    return columns


def as_columns(header, rows):
    texts = [["" if cell is None else str(cell) for cell in row] for row in rows]
    return dict(zip(header, map(list, zip(*texts, strict=True)), strict=True))


def workbook(path, sheets, merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for area in merged:
            sheet.merge_cells(area)
    book.save(path)
    return path


def rewritten(path, pattern, replacement):
    """The workbook with its XML changed, to get what other programs write."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert any(re.search(pattern, content) for content in files.values())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, re.sub(pattern, replacement, content))
    return path
