"""Spares a frozen network the samples that it has encoded before, in this run or in any other."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec
import numpy as np

from mptrain.data import feature_store
from mptrain.data.feature_store import FeatureStore
from mptrain.net.backbones.checkpoint import pieces
from mptrain.net.graph import Graph
from mptrain.runtime.cache import kernels_key
from mptrain.runtime.files import private_cache_folder
from mptrain.settings.groups import MachineSettings
from mptrain.version import VERSION

# A network with fewer multiply-adds for a sample computes about as soon as it looks up.
MIN_WORK = 10**7
# A layer's keys that do not change what it gives. Its inputs count by their digests.
IGNORED_KEYS = ("inputs", "device")

# Gives each layer's values for the samples at some places.
Compute = Callable[[np.ndarray], Sequence[np.ndarray]]


class FeatureCache:
    """The values of some layers, kept for each sample.

    A key is a digest of the sample, of the layers and weights that the value depends on, of the
    precision, and of the code and the CPU. So a kept value has the bits that computing would give.
    """

    def __init__(
        self,
        graph: Graph,
        tensors: Mapping[str, np.ndarray],
        layers: Sequence[str],
        machine: MachineSettings,
    ) -> None:
        self.computed = 0  # The samples that it has had to compute.
        self._shapes = [graph.shapes[name] for name in layers]
        self._store = None
        if graph.macs(graph.needed_for(layers)) >= MIN_WORK:
            self._store = FeatureStore(private_cache_folder("features"))
            digests = _digests(graph, tensors, layers, machine)
            self._digests = [digests[name] for name in layers]

    def holds(self, count: int) -> bool:
        """Whether so many samples fit. If not, the last would push out the first, in every run."""
        size = 4 * count * sum(shape.size for shape in self._shapes)
        return size <= feature_store.MAX_BYTES // 2

    def values(self, samples: Sequence[np.ndarray], compute: Compute) -> list[np.ndarray]:
        """Each layer's values, N×H×W×C. Only the samples that it lacks are computed."""
        if not self._store:
            self.computed += len(samples)
            return list(compute(np.arange(len(samples))))
        contents = [_digest([sample.dtype.str.encode(), sample]) for sample in samples]
        keys = [[_digest([layer, own]) for own in contents] for layer in self._digests]
        found = self._store.read([key for own in keys for key in own])
        is_kept = np.all([[key in found for key in own] for own in keys], 0)
        missing = np.flatnonzero(~is_kept)
        if len(missing):
            new = {
                own[place]: value.ravel()
                for own, values in zip(keys, compute(missing), strict=True)
                for place, value in zip(missing, values, strict=True)
            }
            self._store.write(new)
            self.computed += len(missing)
            found |= new
        return [
            np.stack([found[key] for key in own]).reshape(-1, *shape)
            for own, shape in zip(keys, self._shapes, strict=True)
        ]


def _digest(parts: Iterable[bytes | np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return digest.digest()[:16]


def _digests(
    graph: Graph, tensors: Mapping[str, np.ndarray], layers: Sequence[str], machine: MachineSettings
) -> dict[str, bytes]:
    """A digest of all that each layer's values depend on, whatever the layers are named."""
    precision = [machine.engine, machine.bfloat16 or None, machine.int8 or None]
    code = msgspec.json.encode([VERSION, kernels_key(), precision])
    digests: dict[str, bytes] = {}
    for name in graph.needed_for(layers):
        layer = graph.layers[name]
        keys = {k: v for k, v in msgspec.to_builtins(layer).items() if k not in IGNORED_KEYS}
        own = graph.tensor_names[name].values()
        weights = _digest(piece for tensor in own for piece in pieces(tensors, tensor))
        sources = [digests[source] for source in layer.inputs]
        digests[name] = _digest([code, msgspec.json.encode(keys), weights, *sources])
    return digests
