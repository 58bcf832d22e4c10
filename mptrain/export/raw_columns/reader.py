"""Turns an input for each column into the values that a table's features are made of."""

from collections.abc import Iterable

import numpy as np
from onnx import TensorProto

from mptrain.data.tables.columns import LARGEST, Column, Table
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.parsing.cells import listed_texts
from mptrain.data.tables.raw import listed
from mptrain.errors import InputError
from mptrain.export.nodes import ML_DOMAIN, ML_OPSET, Nodes
from mptrain.export.raw_columns.categories import read_categories
from mptrain.export.raw_columns.texts import NAN, Reading
from mptrain.export.raw_columns.times import TimeReader

# The first operator sets that can split and match text, and look it up.
OPSETS = {"": 20, ML_DOMAIN: ML_OPSET}


def check_expressible(table: Table) -> None:
    if texts := [column.name for column in table.columns if column.kind == "text"]:
        raise InputError(
            f"--raw-columns cannot express the free text of {listed(texts)}, as ONNX has no "
            "operator that reads words: export without it, or train with that column in --drop"
        )
    if hashed := [column.name for column in table.columns if column.hashed]:
        raise InputError(
            f"--raw-columns cannot express the hashed cells of {listed(hashed)}, as ONNX has no "
            "such operator: export without it, or train with that column in --drop or --categorical"
        )


def takes_text(column: Column) -> bool:
    return column.kind != "number" or bool(column.spelling and column.spelling.clock)


def read_columns(add: Nodes, table: Table) -> tuple[str, list[str]]:
    """N × columns of float64, and masks of the rows that have a cell which is not read.

    Each column is an input of N cells, under its own name.
    """
    readings = [_read(add, table, column) for column in table.columns]
    columns = [add("Unsqueeze", reading.values, [1]) for reading in readings]
    return add("Concat", *columns, axis=1), [reading.unread for reading in readings]


def _without_codes(add: Nodes, numbers: str, codes: Iterable[float]) -> str:
    """The numbers as float64, with NaN for the codes of a missing cell."""
    values = add("Cast", numbers, to=TensorProto.DOUBLE)
    for code in sorted(set(codes)):
        is_code = add("Equal", numbers, add("CastLike", np.float64(code), numbers))
        values = add("Where", is_code, NAN, values)
    return values


def _read(add: Nodes, table: Table, column: Column) -> Reading:
    if column.kind == "category":
        return read_categories(add, table, column)
    if column.kind == "date":
        return TimeReader(add, table).date(column)
    if column.spelling and column.spelling.clock:
        return TimeReader(add, table).time(column.name, column.spelling.clock)
    told = [spelling.number(text, ".") for text in listed_texts(table.missing)]
    codes = [*column.codes, *(code for code in told if code is not None)]
    values = _without_codes(add, column.name, codes)
    return Reading(values, add("Greater", add("Abs", values), np.float64(LARGEST)))
