"""Cuts a placed network into stages, each of which is one compiled program on one device."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mptrain.net.graph import Graph


class Stage(NamedTuple):
    device: int
    layers: list[str]  # In running order.
    receives: list[str]  # The layers of earlier stages whose values it needs.


def cut_into_stages(
    graph: Graph, devices: Mapping[str, int], outputs: Iterable[str], scored: bool
) -> list[Stage]:
    """The stages that the outputs depend on, in running order.

    If `scored`, the losses are computed too, and the last stage has the values of them all.
    """
    losses = list(graph.loss_layers) if scored else []
    needed = graph.needed_for([*outputs, *losses])
    depths = _depths(graph, devices, needed)
    groups: dict[tuple[int, int], list[str]] = {}
    for name in needed:
        groups.setdefault((depths[name], devices[name]), []).append(name)
    last = max(groups, default=None)
    stages = []
    for (depth, device), layers in sorted(groups.items()):
        read = [source for name in layers for source in graph.layers[name].inputs]
        if (depth, device) == last:
            read += losses
        receives = [name for name in dict.fromkeys(read) if name not in layers]
        stages.append(Stage(device, layers, receives))
    return stages


def _depths(graph: Graph, devices: Mapping[str, int], needed: list[str]) -> dict[str, int]:
    """Each layer's depth: the most changes of device on any path to it.

    A device's layers of one depth can run together, however the branches were interleaved when they
    were written.
    """

    def changes(source: str, reader: str) -> int:
        return 0 if devices[source] == devices[reader] else 1

    depths: dict[str, int] = {}
    for name in needed:
        inputs = graph.layers[name].inputs
        depths[name] = max((depths[each] + changes(each, name) for each in inputs), default=0)
    # A data layer waits for its first reader, so that a target needs no stage of its own.
    for name in graph.data_layers.keys() & needed:
        readers = [each for each in needed if name in graph.layers[each].inputs]
        depths[name] = min((depths[each] - changes(name, each) for each in readers), default=0)
    return depths
