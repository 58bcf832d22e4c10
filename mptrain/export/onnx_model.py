"""A model as an ONNX graph that takes and gives the arrays of `predict`."""

import json
from collections.abc import Iterable

import msgspec
from onnx import ModelProto, ValueInfoProto, helper

from mptrain.data.tables.columns import Table
from mptrain.errors import InputError
from mptrain.export.inputs import Entry, declared, enter_array, enter_columns, sides_of
from mptrain.export.layers import add_layers
from mptrain.export.nodes import ML_DOMAIN, ML_OPSET, Nodes
from mptrain.export.raw_columns.reader import OPSETS
from mptrain.net.model import Model
from mptrain.version import VERSION

# The first operator set that can compare text, and the file format of its time.
OPSET = 19
IR_VERSION = 9
# The version of what mptrain adds: the names and shapes of inputs and outputs, and the metadata.
FORMAT = 1
RAW_COLUMNS_FORMAT = 2
MAX_BYTES = 2**31 - 2**24  # Protocol buffers stop at 2 GiB.


def describe(ends: Iterable[ValueInfoProto]) -> str:
    """A graph's inputs or outputs, such as `x: uint8 Nx28x28x1`."""
    parts = []
    for end in ends:
        tensor = end.type.tensor_type
        sides = "x".join(side.dim_param or str(side.dim_value) for side in tensor.shape.dim)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        parts.append(f"{end.name}: {'string' if dtype.kind == 'O' else dtype} {sides}")
    return ", ".join(parts)


def _metadata(model: Model, layer: str | None, raw_columns: bool) -> dict[str, object]:
    version = RAW_COLUMNS_FORMAT if raw_columns else FORMAT
    facts: dict[str, object] = {"format": version, "task": model.preprocessing.task}
    if model.classes and not layer:
        facts["classes"] = model.classes
    if model.preprocessing.label_names and not layer:
        facts["classes"] = model.preprocessing.label_names
    if model.threshold is not None and not layer:
        facts |= {"threshold": model.threshold, "positive": model.classes[model.positive or 0]}
    if model.preprocessing.anomaly:
        facts["threshold"] = model.preprocessing.anomaly.threshold
    if model.backbone:
        facts["backbone"] = {"name": model.backbone.name, "licence": model.backbone.licence}
    if table := model.preprocessing.table:
        facts["columns"] = _column_metadata(table)
    if model.encoder:
        facts["text_input"] = msgspec.structs.asdict(model.encoder.input)
    return facts


def _column_metadata(table: Table) -> list[dict[str, object]]:
    columns: list[dict[str, object]] = []
    for index, column in enumerate(table.columns):
        columns.append({"name": column.name, "kind": column.kind, "categories": column.categories})
        if column.hashed:
            columns[-1]["hashed"] = True
        if table.features and (fitted := table.features.columns[index]).tokens:
            columns[-1].update(tokens=fitted.tokens, buckets=fitted.buckets)
        if table.encoder and column.kind == "text":
            columns[-1]["tokens"] = table.encoder.input.max_tokens
    return columns


def to_onnx(
    model: Model, layer: str | None = None, dtype: str | None = None, raw_columns: bool = False
) -> ModelProto:
    """The graph of the predictions, or of a layer's values. `dtype` is the inputs' type."""
    last = layer or model.graph.output
    _check_exportable(model, last)
    add = Nodes()
    entries = _enter(add, model, last, dtype, raw_columns)
    inputs = [each for entry in entries.values() for each in entry.inputs]
    names = {each.name for each in inputs}
    arrays = {array: entry.values for array, entry in entries.items()}
    y = add_layers(add, model.graph, model.tensors, last, arrays)

    output = "output"
    while output in names:
        output += "_"
    add.scope = output
    sides = sides_of(model.graph.shapes[last])
    y = add("Transpose", y, perm=[0, 2, 3, 1]) if sides[1:] else add("Flatten", y)
    if not layer:
        y = _predictions(add, model, y)
    if masks := [mask for entry in entries.values() for mask in entry.unread]:
        is_unread = add("Unsqueeze", add.any_of(masks), list(range(1, len(sides) + 1)))
        y = add("Where", is_unread, float("nan"), y)
    if taken := names & {*add.constants, *(node.output[0] for node in add.nodes)}:
        raise InputError(
            f"the column {min(taken)!r} is named like a part of the network: rename it"
        )
    add.nodes[-1].output[0] = output
    outputs = [declared(output, "float32", sides)]
    opsets = OPSETS if raw_columns else {"": OPSET}
    if any(node.domain == ML_DOMAIN for node in add.nodes):
        opsets = opsets | {ML_DOMAIN: ML_OPSET}
    exported = helper.make_model(
        helper.make_graph(add.nodes, "mptrain", inputs, outputs, list(add.constants.values())),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
        producer_name="mptrain",
        producer_version=VERSION,
    )
    helper.set_model_props(exported, {"mptrain": json.dumps(_metadata(model, layer, raw_columns))})
    return exported


def _check_exportable(model: Model, last: str) -> None:
    graph = model.graph
    if last not in graph.layers or last in graph.loss_layers:
        names = ", ".join(name for name in graph.layers if name not in graph.loss_layers)
        raise InputError(f"the model has no layer {last!r} with values, only: {names}")
    needed = graph.needed_for([last])
    used = {tensor for name in needed for tensor in graph.tensor_names[name].values()}
    pretrained = model.encoder.loaded.tensors.values() if model.encoder else ()
    size = sum(values.nbytes for values in (*map(model.tensors.__getitem__, used), *pretrained))
    if size > MAX_BYTES:
        raise InputError(f"the weights have {size:,} bytes, and an ONNX file holds {MAX_BYTES:,}")


def _enter(
    add: Nodes, model: Model, last: str, dtype: str | None, raw_columns: bool
) -> dict[str, Entry]:
    """The entry of each array that the layer `last` depends on."""
    arrays = model.arrays_for(last)
    if raw_columns:
        table = model.preprocessing.table
        if not table or arrays != ("x",):
            raise InputError("--raw-columns needs a model that reads the columns of a table")
        add.scope = "x"
        return {"x": enter_columns(add, table, dtype)}
    entries = {}
    for array in arrays:
        add.scope = array
        entries[array] = enter_array(add, model.preprocessing, array, dtype)
    return entries


def _predictions(add: Nodes, model: Model, outputs: str) -> str:
    """What `Model.predictions` makes of the output layer's values."""
    if model.link:
        return add(model.link.title(), outputs)
    if model.floors is None:
        return outputs
    return add("Where", add("Less", outputs, model.floors), model.floors, outputs)  # Keeps a NaN.
