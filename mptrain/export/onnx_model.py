"""A model as an ONNX graph that takes and gives the arrays of `predict`."""

import json
from collections.abc import Iterable

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from mptrain.data.tables.columns import MAX_DEVIATIONS, Table
from mptrain.data.tables.features.encode import NO_FOLD, encode
from mptrain.errors import InputError
from mptrain.export.nodes import Nodes
from mptrain.export.operators import OPERATORS
from mptrain.export.operators.base import Site
from mptrain.export.raw_columns import OPSETS, RawColumns, check_expressible, takes_text
from mptrain.export.tracing import Traced, Tracer
from mptrain.net.layers.base import Shape
from mptrain.net.model import Model
from mptrain.version import VERSION

# The first operator set that can compare text, and the file format of its time.
OPSET = 19
IR_VERSION = 9
FORMAT = 1  # Of what mptrain adds: the names and shapes of the ends, and the metadata.
RAW_COLUMNS_FORMAT = 2
MAX_BYTES = 2**31 - 2**24  # Protocol buffers stop at 2 GiB.


def _sides(shape: Shape) -> list[int]:
    return [shape.channels] if shape[:2] == (1, 1) else list(shape)


def _end(name: str, dtype: object, sides: list[int]) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))  # type: ignore[call-overload]
    return helper.make_tensor_value_info(name, kind, ["N", *sides])


def describe(ends: Iterable[ValueInfoProto]) -> str:
    """A graph's inputs or outputs, such as `x: uint8 Nx28x28x1`."""
    parts = []
    for end in ends:
        tensor = end.type.tensor_type
        sides = "x".join(side.dim_param or str(side.dim_value) for side in tensor.shape.dim)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        parts.append(f"{end.name}: {'string' if dtype.kind == 'O' else dtype} {sides}")
    return ", ".join(parts)


def _encode(add: Nodes, table: Table, x: str) -> str:
    """`Table.encode`: three candidates for each feature are worked out, and one is picked."""
    values = add("Cast", x, to=TensorProto.DOUBLE)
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


def _input_count(table: Table) -> int:
    """A text column has an input for each token."""
    if not table.features:
        return len(table.columns)
    return sum(column.tokens or 1 for column in table.features.columns)


def _encode_rich(add: Nodes, table: Table, x: str) -> str:
    assert table.features
    tracer = Tracer(add)
    values = add("Cast", x, to=TensorProto.DOUBLE)
    columns = [add("Gather", values, [place], axis=1) for place in range(_input_count(table))]
    inputs = [Traced(tracer, name) for name in columns]
    features = encode(tracer, table.features, inputs)
    if table.bagged:
        features.append(tracer.where(tracer.isnan(inputs[0]), NO_FOLD, NO_FOLD))
    return add("Concat", *map(tracer.as_float32, features), axis=1)


def _enter(add: Nodes, model: Model, array: str, dtype: str | None) -> tuple[ValueInfoProto, str]:
    """An input of the graph, and its values as a data layer first sees them."""
    record = model.preprocessing
    shape = Shape(*model.preprocessing.shapes[array])
    if labels := record.labels.get(array):
        known = np.array(labels, object if isinstance(labels[0], str) else np.int64)
        end = _end(array, known.dtype, [])
        x = add("Cast", add("Equal", add("Unsqueeze", array, [1]), known), to=TensorProto.FLOAT)
    elif record.table:
        if dtype == "uint8":
            raise InputError("a table's values are floats: --dtype is float32 or float64")
        end = _end(array, dtype or "float32", [_input_count(record.table)])
        x = (_encode_rich if record.table.features else _encode)(add, record.table, array)
    else:
        dtype = dtype or ("uint8" if array in record.byte_arrays else "float32")
        end = _end(array, dtype, _sides(shape))
        x = array if dtype == "float32" else add("Cast", array, to=TensorProto.FLOAT)
        x = add("Div", x, 255.0) if dtype == "uint8" else x
    if shape[:2] == (1, 1):
        return end, add("Unsqueeze", x, [2, 3])
    return end, add("Transpose", x, perm=[0, 3, 1, 2])


def _enter_columns(
    add: Nodes, table: Table, columns: RawColumns, dtype: str | None
) -> tuple[dict[str, ValueInfoProto], str]:
    """As `_enter`, with an input for each column."""
    if dtype == "uint8":
        raise InputError("a table's values are floats: --dtype is float32 or float64")
    check_expressible(table)
    ends = {
        column.name: _end(column.name, object if takes_text(column) else dtype or "float64", [])
        for column in table.columns
    }
    features = (_encode_rich if table.features else _encode)(add, table, columns.values())
    return ends, add("Unsqueeze", features, [2, 3])


def _facts(model: Model, layer: str | None, raw_columns: bool) -> dict[str, object]:
    version = RAW_COLUMNS_FORMAT if raw_columns else FORMAT
    facts: dict[str, object] = {"format": version, "task": model.preprocessing.task}
    if model.classes and not layer:
        facts["classes"] = model.classes
    if model.preprocessing.label_names and not layer:
        facts["classes"] = model.preprocessing.label_names
    if model.preprocessing.anomaly:
        facts["threshold"] = model.preprocessing.anomaly.threshold
    if model.backbone:
        facts["backbone"] = {"name": model.backbone.name, "licence": model.backbone.licence}
    if table := model.preprocessing.table:
        keys = ("name", "kind", "categories")
        columns = [{k: getattr(column, k) for k in keys} for column in table.columns]
        each = table.features.columns if table.features else ()
        for column, fitted in zip(columns, each, strict=False):
            if fitted.tokens:
                column.update(tokens=fitted.tokens, buckets=fitted.buckets)
        facts["columns"] = columns
    return facts


def to_onnx(
    model: Model, layer: str | None = None, dtype: str | None = None, raw_columns: bool = False
) -> ModelProto:
    """The predictions, or a layer's values. `dtype` is the inputs'; by default, training's."""
    graph = model.graph
    add = Nodes()
    last = layer or model.graph.output
    if last not in graph.layers or last in graph.loss_layers:
        names = ", ".join(name for name in graph.layers if name not in graph.loss_layers)
        raise InputError(f"the model has no layer {layer!r} with values, only: {names}")
    needed = graph.needed_for([last])
    used = {tensor for name in needed for tensor in graph.tensor_names[name].values()}
    if (size := sum(model.tensors[tensor].nbytes for tensor in used)) > MAX_BYTES:
        raise InputError(f"the weights have {size:,} bytes, and an ONNX file holds {MAX_BYTES:,}")
    ends: dict[str, ValueInfoProto] = {}
    entered = {}
    values: dict[str, str] = {}
    columns = None
    if raw_columns:
        table = model.preprocessing.table
        if not table or model.arrays_for(last) != ("x",):
            raise InputError("--raw-columns needs a model that reads the columns of a table")
        add.scope = "x"
        columns = RawColumns(add, table)
        ends, entered["x"] = _enter_columns(add, table, columns, dtype)
    else:
        for array in model.arrays_for(last):
            add.scope = array
            ends[array], entered[array] = _enter(add, model, array, dtype)
    for name in needed:
        each = graph.layers[name]
        add.scope = name
        own = {
            part: add.constant(model.tensors[t], t) for part, t in graph.tensor_names[name].items()
        }
        inputs = [values[source] for source in each.inputs]
        if name in graph.data_layers:
            inputs = [entered[graph.data_layers[name].array]]
        site = Site(inputs, graph.input_shapes(name), graph.shapes[name], own)
        values[name] = OPERATORS[each.kind](add, each, site)

    output = "output"
    while output in ends:
        output += "_"
    add.scope = output
    shape = graph.shapes[last]
    if shape[:2] == (1, 1):
        y = add("Flatten", values[last])
    else:
        y = add("Transpose", values[last], perm=[0, 2, 3, 1])
    if model.link and not layer:
        y = add(model.link.title(), y)
    if model.floors is not None and not layer:
        y = add("Where", add("Less", y, model.floors), model.floors, y)  # Max may drop a NaN.
    if columns:
        columns.spoiled(y, 1 + len(_sides(shape)))
    if taken := ends.keys() & {*add.constants, *(node.output[0] for node in add.nodes)}:
        raise InputError(
            f"the column {min(taken)!r} is named like a part of the network: rename it"
        )
    opsets = OPSETS if raw_columns else {"": OPSET}
    add.nodes[-1].output[0] = output
    outputs = [_end(output, "float32", _sides(shape))]
    body = helper.make_graph(
        add.nodes, "mptrain", list(ends.values()), outputs, list(add.constants.values())
    )
    exported = helper.make_model(
        body,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
        producer_name="mptrain",
        producer_version=VERSION,
    )
    helper.set_model_props(exported, {"mptrain": json.dumps(_facts(model, layer, raw_columns))})
    return exported
