"""The inputs of a graph, and their way to the values that a data layer sees."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from mptrain.data.preprocessing import Preprocessing
from mptrain.data.tables.columns import MAX_DEVIATIONS, Table
from mptrain.data.tables.features.encode import NO_FOLD, encode
from mptrain.data.tables.features.encoder import TextEncoder
from mptrain.data.tables.features.spec import VectorScale
from mptrain.errors import InputError
from mptrain.export.layers import add_layers
from mptrain.export.nodes import Nodes
from mptrain.export.raw_columns.reader import check_expressible, read_columns, takes_text
from mptrain.export.tracing import Traced, Tracer
from mptrain.net.layers.base import Shape
from mptrain.net.model import ENCODER_PREFIX, encoder_graph

# Float32 will do for a column if its steps there are below this share of a deviation.
MAX_ROUNDING = 0.01


class Entry(NamedTuple):
    """How one array enters a graph."""

    inputs: list[ValueInfoProto]
    values: str  # N×C×H×W of float32.
    unread: list[str]  # Masks of the samples that `predict` would refuse, or read otherwise.


def sides_of(shape: Shape) -> list[int]:
    return [shape.channels] if shape[:2] == (1, 1) else list(shape)


def declared(name: str, dtype: object, sides: list[int]) -> ValueInfoProto:
    """An input or output with any number of samples."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))  # type: ignore[call-overload]
    return helper.make_tensor_value_info(name, kind, ["N", *sides])


def enter_array(add: Nodes, preprocessing: Preprocessing, array: str, dtype: str | None) -> Entry:
    if labels := preprocessing.labels.get(array):
        known = np.array(labels, object if isinstance(labels[0], str) else np.int64)
        x = add("Cast", add("Equal", add("Unsqueeze", array, [1]), known), to=TensorProto.FLOAT)
        inputs = [declared(array, known.dtype, [])]
        return Entry(inputs, add("Unsqueeze", x, [2, 3]), [add("Not", _any_in_row(add, x))])
    if preprocessing.table:
        return _enter_values(add, preprocessing.table, array, dtype)
    shape = Shape(*preprocessing.shapes[array])
    dtype = dtype or ("uint8" if array in preprocessing.byte_arrays else "float32")
    x = array if dtype == "float32" else add("Cast", array, to=TensorProto.FLOAT)
    if dtype == "uint8":
        x = add("Div", x, 255.0)
    sides = sides_of(shape)
    x = add("Transpose", x, perm=[0, 3, 1, 2]) if sides[1:] else add("Unsqueeze", x, [2, 3])
    return Entry([declared(array, dtype, sides)], x, [])


def enter_columns(add: Nodes, table: Table, dtype: str | None) -> Entry:
    """A table's entry with an input for each column."""
    _check_floats(dtype)
    check_expressible(table)
    inputs = [
        declared(column.name, object if takes_text(column) else dtype or "float64", [])
        for column in table.columns
    ]
    values, unread = read_columns(add, table)
    return Entry(inputs, _features(add, table, values), unread)


def _enter_values(add: Nodes, table: Table, array: str, dtype: str | None) -> Entry:
    """A table's entry with one input, as `features_of_array` reads it."""
    _check_floats(dtype)
    widths = _input_widths(table)
    values = add("Cast", array, to=TensorProto.DOUBLE)
    is_infinite = add("Cast", add("IsInf", values), to=TensorProto.FLOAT)
    for code in sorted({code for column in table.columns for code in column.codes}):
        has_code = np.repeat([code in column.codes for column in table.columns], widths)
        is_code = add("Equal", array, add("CastLike", np.float64(code), array))
        values = add("Where", add("And", is_code, has_code), np.float64("nan"), values)
    inputs = [declared(array, dtype or _narrowest_float(table), [sum(widths)])]
    return Entry(inputs, _features(add, table, values), [_any_in_row(add, is_infinite)])


def _check_floats(dtype: str | None) -> None:
    if dtype == "uint8":
        raise InputError("a table's values are floats: --dtype is float32 or float64")


def _narrowest_float(table: Table) -> str:
    step = float(np.finfo(np.float32).eps)
    fits = (abs(column.mean) * step <= MAX_ROUNDING * column.deviation for column in table.columns)
    return "float32" if all(fits) else "float64"


def _any_in_row(add: Nodes, flags: str) -> str:
    """A mask of N, from N × columns of 0 and 1."""
    return add("Greater", add("ReduceSum", flags, [1], keepdims=0), 0.0)


def _input_widths(table: Table) -> list[int]:
    """The places that each column has in the input: one, or one for each token of a text."""
    if not table.features:
        return [1] * len(table.columns)
    ids = table.encoder.input.max_tokens if table.encoder else 0
    return [ids if column.vector else column.tokens or 1 for column in table.features.columns]


def _features(add: Nodes, table: Table, values: str) -> str:
    encode_values = _encode_rich if table.features else _encode_plain
    return add("Unsqueeze", encode_values(add, table, values), [2, 3])


def _encode_plain(add: Nodes, table: Table, values: str) -> str:
    """The features of `Table.encode`, each picked from three candidates."""
    missing = add("IsNaN", values)
    means, deviations = np.array([(column.mean, column.deviation) for column in table.columns]).T
    standard = add("Cast", add("Div", add("Sub", values, means), deviations), to=TensorProto.FLOAT)
    standard = add("Clip", add("Where", missing, 0.0, standard), -MAX_DEVIATIONS, MAX_DEVIATIONS)
    count = len(table.columns)
    parts = [standard, add("Cast", missing, to=TensorProto.FLOAT)]
    picks: list[int] = []
    categories: list[tuple[int, int]] = []
    for index, column in enumerate(table.columns):
        if column.kind == "category":
            picks += [2 * count + len(categories) + n for n in range(len(column.categories))]
            categories += [(index, place) for place in range(len(column.categories))]
        else:
            picks.append(index)
        if column.marked:
            picks.append(count + index)
    if categories:
        sources, places = np.array(categories).T
        equal = add("Equal", add("Gather", values, sources, axis=1), places.astype(np.float64))
        parts.append(add("Cast", equal, to=TensorProto.FLOAT))
    return add("Gather", add("Concat", *parts, axis=1), picks, axis=1)


def _encode_rich(add: Nodes, table: Table, values: str) -> str:
    assert table.features
    tracer = Tracer(add)
    inputs = []
    vectors = []
    start = 0
    for column, width in zip(table.features.columns, _input_widths(table), strict=True):
        if column.vector and table.encoder:
            ids = add("Slice", values, [start], [start + width], [1])
            vectors.append(_encode_text(add, table.encoder, column.vector, ids))
        else:
            cells = (add("Gather", values, [start + place], axis=1) for place in range(width))
            inputs += [Traced(tracer, name) for name in cells]
        start += width
    features = [*map(tracer.as_float32, encode(tracer, table.features, inputs)), *vectors]
    if table.bagged:
        first = Traced(tracer, add("Gather", values, [0], axis=1))
        features.append(tracer.as_float32(tracer.where(tracer.isnan(first), NO_FOLD, NO_FOLD)))
    return add("Concat", *features, axis=1)


def _encode_text(add: Nodes, encoder: TextEncoder, scale: VectorScale, ids: str) -> str:
    """A text's features, from its token ids. All columns share the encoder's constants."""
    graph = encoder_graph(encoder)
    scope = add.scope
    arrays = {"x": add("Unsqueeze", add("Cast", ids, to=TensorProto.FLOAT), [2, 3])}
    output = add_layers(add, graph, encoder.loaded.tensors, graph.output, arrays, ENCODER_PREFIX)
    add.scope = scope
    return add("Div", add("Sub", add("Flatten", output), list(scale.centre)), scale.spread)
