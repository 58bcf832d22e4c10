"""The short way for the commonest request: a few rows of JSON whose cells have one reading."""

import itertools
from typing import Any

import msgspec
import numpy as np

from mptrain.data.arrays.access import take
from mptrain.data.tables.few_rows import MAX_ROWS, RowReader
from mptrain.data.tables.read import Features
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Request
from mptrain.inference.session import InferenceSession, flat
from mptrain.net.model import Model
from mptrain.runtime.integers import ceil_power_of_two
from mptrain.service.batcher import MAX_JOBS
from mptrain.service.messages import Rows, rows_of
from mptrain.tasks.supervised.task import Supervised

MAX_BYTES = 2**16
# The multiply-adds of a row. The event loop does them, and answers nobody meanwhile.
MAX_WORK = 2**23
# From so many rows on, encoding them as arrays repays its set-up.
MIN_ARRAY_ROWS = 16
FLOAT32 = np.dtype(np.float32)

Row = dict[str, str | int | float | bool | None]
Values = list[Any]  # For each row, a value for each of the model's columns.

_decode = msgspec.json.Decoder(list[Row] | Row).decode


def suits(model: Model, request: Request) -> bool:
    graph = model.graph
    table = model.preprocessing.table
    reading = request.read_options
    rereads = reading.id_column or reading.missing or reading.not_missing or reading.decimal
    if not (table and table.target) or rereads or request.interval is not None or model.encoder:
        return False
    is_small = graph.macs(graph.needed_for([graph.output])) <= MAX_WORK
    return is_small and model.arrays_for(graph.output) == ("x",)


class PlainRows:
    """Each request's cells are read apart from the others', so only arithmetic is shared."""

    def __init__(self, model: Model, task: Supervised, request: Request) -> None:
        table = model.preprocessing.table
        assert table
        self._table = table
        self._model = model
        self._task = task
        self._request = request
        self._names = [column.name for column in table.columns]
        self._types = [object if column.kind == "text" else float for column in table.columns]
        self._reader = RowReader(table)
        # An engine of its own, so that it never waits for a large request.
        self._session = InferenceSession(model)
        for power in range(MAX_JOBS.bit_length()):
            self._outputs(np.zeros((2**power, table.width), np.float32))

    def close(self) -> None:
        self._session.close()

    def values(self, content: bytes) -> Values | None:
        """None if the body is anything else, which the general way then reads or refuses."""
        if len(content) > MAX_BYTES:
            return None
        try:
            found = _decode(content)
            rows = found if isinstance(found, list) else [found]
            if len(rows) > MAX_ROWS:
                return None
            columns = {name: [row[name] for row in rows] for name in self._names}
        except (msgspec.MsgspecError, UnicodeError, KeyError):
            return None
        return self._reader.values(columns)

    def predict(self, jobs: list[Values]) -> list[Rows]:
        features = self._encode([row for job in jobs for row in job])
        starts = range(0, len(features), MAX_JOBS)
        outputs = np.concatenate([self._outputs(features[n : n + MAX_JOBS]) for n in starts])
        columns = self._task.columns(PredictionBatch(None, outputs), self._model, self._request)
        rows = iter(rows_of([columns]))
        return [list(itertools.islice(rows, len(job))) for job in jobs]

    def _encode(self, rows: Values) -> np.ndarray:
        if len(rows) < MIN_ARRAY_ROWS:
            return np.array(self._reader.encode(rows), np.float32)
        columns = zip(zip(*rows, strict=True), self._types, strict=True)
        features = Features(self._table, [np.array(*column) for column in columns])
        return take(features, np.arange(len(rows)))[:, 0, 0]

    def _outputs(self, features: np.ndarray) -> np.ndarray:
        """Rows are repeated up to a power of two, since each size takes a program of its own."""
        count = len(features)
        size = ceil_power_of_two(count)
        padded = features if size == count else features[np.arange(size) % count]
        return flat(self._session.predict_few(padded, FLOAT32))[:count]
