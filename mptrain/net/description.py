"""A network's layers as a table, for people."""

from collections.abc import Collection

from mptrain.net.graph import Graph

HEADER = ("layer", "kind", "inputs", "output", "parameters")
ALIGNMENTS = "<<<>>"


def layer_table(graph: Graph, backbone: Collection[str] = ()) -> str:
    """Each layer's inputs, shape and parameters. The layers of `backbone` share one line."""
    rows = [HEADER]
    counts = {name: _parameters(graph, name) for name in graph.layers}
    if body := [name for name in graph.layers if name in backbone]:
        kind = "backbone" if graph.requires_grad & set(body) else "backbone (frozen)"
        count = sum(counts[name] for name in body)
        rows.append((f"{len(body)} layers", kind, "[x]", str(graph.shapes[body[-1]]), f"{count:,}"))
    for name, layer in graph.layers.items():
        if name in backbone:
            continue
        learns = any(graph.tensors[own].lr_scale for own in graph.tensor_names[name].values())
        kind = f"{layer.kind} (frozen)" if counts[name] and not learns else layer.kind
        inputs = ", ".join(layer.inputs) or f"[{graph.data_layers[name].array}]"
        shape = "" if name in graph.loss_layers else str(graph.shapes[name])
        rows.append((name, kind, inputs, shape, f"{counts[name]:,}" if counts[name] else ""))
    rows.append(("total", "", "", "", f"{sum(counts.values()):,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    form = "  ".join(f"{{:{side}{width}}}" for side, width in zip(ALIGNMENTS, widths, strict=True))
    return "\n".join(form.format(*row).rstrip() for row in rows)


def _parameters(graph: Graph, name: str) -> int:
    """The number of a layer's parameters, without those that it shares with an earlier layer."""
    names = graph.tensor_names[name].values()
    own = [graph.tensors[tensor] for tensor in names if tensor.startswith(f"{name}.")]
    return sum(tensor.size for tensor in own if tensor.is_parameter)
