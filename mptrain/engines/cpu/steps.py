"""A call's samples and plan, checked and written out as kernels read them."""

from collections.abc import Iterator

import numpy as np

from mptrain.engines.engine import Samples, TrainConfig, UpdatePlan
from mptrain.kernels import contract
from mptrain.net.layers.data import Data
from mptrain.runtime.integers import ceil_div

ENCODINGS = {"uint8": contract.BYTES, "float32": contract.FLOATS, "int32": contract.CLASSES}


def encodings(sources: list[Data], samples: Samples) -> dict[str, int]:
    """How each array holds its samples. Kernels check no bounds, so all they index is checked."""
    found = {}
    for layer in sources:
        array = samples.arrays[layer.array]
        shape = layer.source
        rows = samples.rows
        encoding = ENCODINGS[array.dtype.name]
        found[layer.array] = encoding
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(array):
            raise ValueError(f"rows outside the array {layer.array}")
        if array.size != len(array) * (1 if encoding == contract.CLASSES else shape.size):
            raise ValueError(f"the array {layer.array} is {array.shape}, not rows of {shape}")
        if encoding == contract.CLASSES and len(rows):
            classes = array[rows]
            if shape[:2] != (1, 1) or not 0 <= classes.min() <= classes.max() < shape.channels:
                raise ValueError(f"the array {layer.array} has classes outside {shape}")
    return found


def pieces(plan: UpdatePlan, batch: int, most: int) -> Iterator[UpdatePlan]:
    """The plan cut into runs of whole updates: up to `most` minibatches, or else one update."""
    ends = np.cumsum(ceil_div(plan.counts, batch))
    first = 0
    position = plan.position
    while first < len(ends):
        before = ends[first - 1] if first else 0
        last = max(first + 1, int(np.searchsorted(ends, before + most, "right")))
        counts = plan.counts[first:last]
        averaging = None if plan.averaging is None else plan.averaging[first:last]
        yield UpdatePlan(counts, plan.rates[first:last], position, plan.momentum, averaging)
        position += int(counts.sum())
        first = last


def records(plan: UpdatePlan, batch: int, updates: int) -> np.ndarray:
    """The record of each minibatch, as a row. The run has made `updates` updates before."""
    steps = ceil_div(plan.counts, batch)
    update = np.repeat(np.arange(len(steps)), steps)
    turn = np.arange(len(update)) - (steps.cumsum() - steps)[update]
    counts = plan.counts[update]
    start = (plan.counts.cumsum() - plan.counts)[update]
    table = np.empty((contract.RECORD, len(update)))
    table[contract.FIRST] = start + turn * batch
    table[contract.LIVE] = np.minimum(counts - turn * batch, batch)
    table[contract.SAMPLES] = table[contract.LIVE]
    table[contract.POSITION] = table[contract.FIRST] + plan.position % 2**32
    table[contract.UPDATE_FIRST] = start
    table[contract.OPENS] = turn == 0
    table[contract.CLOSES] = turn == steps[update] - 1
    table[contract.WEIGHT] = 1 / counts
    table[contract.RATE] = plan.rates[update]
    table[contract.UPDATE] = updates + 1 + update
    return table.T


def keep_rank_slice(table: np.ndarray, rank: int, share: int) -> None:
    """Narrow each minibatch to one rank's `share` samples. Of a short one it may get none."""
    before = np.minimum(table[:, contract.LIVE], rank * share)
    table[:, contract.LIVE] = np.minimum(table[:, contract.LIVE] - before, share)
    table[:, contract.FIRST] += before
    table[:, contract.POSITION] += before


def set_persistent(steps: np.ndarray, config: TrainConfig | None, momentum: float | None) -> None:
    """Start each worker's values that last from step to step."""
    steps[:, contract.SCALE] = 1
    steps[:, contract.SKIPPED] = 0
    if config:
        steps[:, contract.MOMENTUM] = config.optimizer.momentum if momentum is None else momentum
        steps[:, contract.SKIP_BELOW] = config.skip_below or 0
