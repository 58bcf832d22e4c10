"""Which device each layer is on, and networks with that left out."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from mptrain.net.graph import Graph, decode_layers
from mptrain.net.layers.base import Layer
from mptrain.net.notation import parse_net

_OPTION = re.compile(r":device=[^:\s]*")


def named_devices(layers: Mapping[str, Layer]) -> dict[str, int]:
    """The device of each layer that names one."""
    return {name: layer.device for name, layer in layers.items() if layer.device is not None}


def written_devices(settings: Mapping[str, Any]) -> dict[str, int]:
    """The devices that a run's `net` or `layers` name, before there is data to build a graph."""
    if net := settings.get("net"):
        return named_devices(parse_net(net))
    return named_devices(decode_layers(settings.get("layers") or {}))


def devices_needed(named: Mapping[str, int]) -> int:
    return 1 + max(named.values(), default=0)


def layer_devices(graph: Graph) -> dict[str, int]:
    """Every layer's device. One that names none follows its first input. A data layer has no
    input, so it goes to its first reader, and to device 0 if that reader follows it."""
    devices = named_devices(graph.layers)
    for name, layer in graph.layers.items():
        if layer.inputs:
            devices.setdefault(name, devices.get(layer.inputs[0], 0))
        for source in layer.inputs:
            devices.setdefault(source, devices[name])
    return devices


def unplaced_layers(layers: Mapping[str, Layer]) -> dict[str, Layer]:
    return {name: replace(layer, device=None) for name, layer in layers.items()}


def unplaced_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings, with no `device` in `net` or `layers` and all else as it was written."""
    plain = dict(settings)
    if net := settings.get("net"):
        plain["net"] = _OPTION.sub("", net)
    if tables := settings.get("layers"):
        plain["layers"] = {
            name: {key: value for key, value in table.items() if key != "device"}
            for name, table in tables.items()
        }
    return plain
