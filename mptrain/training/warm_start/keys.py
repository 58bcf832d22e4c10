"""Names each of a table's features, and follows the names through a network's first layers.

A key says what a feature is, such as (column, "is", "red"), wherever it lies in a sample.
"""

from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.continuation import column_key
from mptrain.data.tables.features.spec import ColumnFeatures
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Key


def _plain_keys(column: Column) -> list[Key]:
    key = column_key(column)
    keys: list[Key] = [(key, "standardised")]
    if column.kind == "category":
        keys = [(key, "is", category) for category in column.categories]
    return [*keys, (key, "missing")] if column.marked else keys


def _dense_keys(column: Column, features: ColumnFeatures) -> list[Key]:
    key = column_key(column)
    keys: list[Key] = []
    for quantity in features.quantities:
        waves = ["scaled"] if quantity.part == "value" else ["sine", "cosine"]
        keys += [(key, quantity.part, wave) for wave in waves]
    keys += [(key, "is", category) for category in column.categories[: features.one_hot]]
    return [*keys, (key, "missing")] if features.flags_missing else keys


def _feature_keys(table: Table) -> list[Key]:
    """The key of each of a sample's features, in their order."""
    if not table.features:
        return [key for column in table.columns for key in _plain_keys(column)]
    ranks: list[Key] = []
    dense: list[Key] = []
    linear: list[Key] = []
    ids: list[Key] = []
    tokens: list[Key] = []
    vectors: list[Key] = []
    for column, features in zip(table.columns, table.features.columns, strict=True):
        key = column_key(column)
        ranks += [(key, each.part, "rank") for each in features.quantities if each.knots]
        dense += _dense_keys(column, features)
        linear += [(key, "linear")] if features.linear else []
        ids += [(key, "id")] if features.ids else []
        tokens += [(key, "token")] * features.tokens
        vectors += [(key, "vector", place) for place in range(features.vector_width)]
    fold: list[Key] = [("fold",)] if table.bagged else []
    return [*ranks, *dense, *linear, *ids, *tokens, *vectors, *fold]


def id_keys(table: Table) -> list[Key]:
    """The key of each row of the embedding that the categories share."""
    keys: list[Key] = []
    fitted = table.features.columns if table.features else ()
    for column, features in zip(table.columns, fitted, strict=False):
        if features.ids:
            key = column_key(column)
            keys += [(key, "other"), (key, "missing")]
            keys += [(key, "is", category) for category in column.categories]
    return keys


def channel_keys(graph: Graph, table: Table) -> dict[str, list[Key]]:
    """The key of each channel, for every layer before the first that mixes features."""
    return followed_keys(graph, _feature_keys(table))


def followed_keys(graph: Graph, features: list[Key]) -> dict[str, list[Key]]:
    """The same, from any keys for a sample's features."""
    keys = {name: features for name, data in graph.data_layers.items() if data.array == "x"}
    for name, layer in graph.layers.items():
        if layer.inputs and keys.keys() >= set(layer.inputs):
            own = layer.channel_keys([keys[source] for source in layer.inputs])
            if own and len(own) == graph.shapes[name].channels:
                keys[name] = own
    return keys
