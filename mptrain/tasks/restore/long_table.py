"""The scores of an autoencoder on a table that comes in chunks."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Scores
from mptrain.inference.long.tally import Rows, Tally, weights_of
from mptrain.inference.outputs import each_whole_batch
from mptrain.inference.session import InferenceSession
from mptrain.inference.summary import summarize


def report(
    session: InferenceSession, parts: Iterator[Dataset], percentiles: Sequence[int]
) -> dict[str, Any]:
    model = session.model
    factor = model.graph.main_loss.coefficient
    tally = Tally()
    total: Any = 0.0
    highest = np.zeros(2)
    for data in parts:
        with closing(each_whole_batch(session, data, compare=True)) as batches:
            found = [(np.stack(batch.errors(model), 1), batch.targets) for batch in batches]
        levels, targets = map(np.concatenate, zip(*found, strict=True))
        squares = np.square(levels[:, 0], dtype=np.float64)
        tally.add(data, Rows(weights_of(data), squares, factor * squares, targets[:, 0, 0], levels))
        total += targets.sum((0, 1, 2), np.float64)
        highest = np.maximum(highest, levels.max(0))
        del data, found, targets  # Or two chunks would be held while the next is read.

    def of_mean(targets: np.ndarray) -> Scores:
        errors = np.square(targets - total / tally.count).mean(1)
        return Scores(factor * errors, errors)

    facts = summarize(tally.scored(True, of_mean), model)
    facts["samples"] = tally.count
    some = tally.sample(lambda rows: rows.marks).astype(np.float64)
    facts["percentiles"] = {}
    for share in percentiles:
        error, peak = highest if share == 100 else np.percentile(some, share, 0)
        facts["percentiles"][str(share)] = {"error": float(error), "peak_error": float(peak)}
    return facts
