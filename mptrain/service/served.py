"""One loaded model at work. A reload makes another, and this one finishes what it has begun."""

import asyncio
import datetime
import itertools
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from mptrain.api.predictor import task_for
from mptrain.data.dataset import Dataset
from mptrain.data.images.output import write_image
from mptrain.data.load import load_parts
from mptrain.data.own_reading import OwnReading
from mptrain.data.tables.chunking import WHOLE
from mptrain.data.tables.columns import Column
from mptrain.errors import InputError
from mptrain.inference.outputs import load_unlabelled
from mptrain.inference.requests import Columns, Picture, Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.service import plain_rows, uploads
from mptrain.service.batcher import Batcher
from mptrain.service.messages import PNG, Answer, Refusal, Rows, Upload, json_answer, rows_of
from mptrain.tasks.online.task import Choose
from mptrain.tasks.supervised.evaluation import settled
from mptrain.tasks.supervised.task import Supervised

# The numbers in one answer. As JSON, they take about 100 MB to make.
MAX_ANSWER_VALUES = 2**20
# A request with more inputs than this fills batches by itself.
MAX_SHARED_BYTES = 2**21


class ServedModel:
    def __init__(self, session: InferenceSession, request: Request, readers: Executor) -> None:
        """`request` has the flags for all requests. `readers` decode their bodies."""
        model = session.model
        self._session = session
        self._task = task_for(model, request)
        self._products = self._task.products(model)
        self._reads_tables = self._task.reads_tables(model)
        self._request = request
        self._readers = readers
        self._plain: plain_rows.PlainRows | None = None
        self._shares_batches = False
        if request.interval is not None:
            self._task.check_interval(model, request.interval)
        if request.read_options.id_column:
            self._task.check_use("--id")
        if isinstance(self._task, Supervised) and not self._products.images:
            self._request = settled(model, request)
            self._shares_batches = not model.preprocessing.patches
            if plain_rows.suits(model, request):
                self._plain = plain_rows.PlainRows(model, self._task, self._request)
        self._warm_up()
        self._engine_thread = ThreadPoolExecutor(1)
        self._plain_batcher = Batcher(self._plain.predict) if self._plain else None
        self._batcher = Batcher(self._predict_together, self._engine_thread)
        self.loaded = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
        self.at_work = 0  # Requests that it has begun, and not yet answered.

    def _warm_up(self) -> None:
        """Compiles the kernels now, and not while a client waits."""
        model = self._session.model
        preprocessing = model.preprocessing
        arrays: dict[str, Any] = {}
        for name in model.arrays_for(model.graph.output):
            dtype = np.uint8 if name in preprocessing.byte_arrays else np.float32
            arrays[name] = np.zeros((1, *preprocessing.shapes[name]), dtype)
        data = Dataset(arrays, preprocessing)
        deque(self._session.outputs(data, None, self._request.crops), maxlen=0)
        if isinstance(preprocessing, OwnReading):
            preprocessing.reader.warm_up()
        if model.encoder:
            model.encoder.vectors(["a text"])

    def close(self) -> None:
        self._engine_thread.shutdown()
        self._session.close()
        if self._plain:
            self._plain.close()

    @property
    def batches(self) -> int:
        """How many batches its requests have shared."""
        return self._batcher.batches + (self._plain_batcher.batches if self._plain_batcher else 0)

    def describe(self) -> dict[str, Any]:
        """What `GET /model` gives."""
        model = self._session.model
        preprocessing = model.preprocessing
        facts: dict[str, Any] = {"task": preprocessing.task, "loaded": self.loaded}
        facts["accepts"] = uploads.accepted(preprocessing, self._reads_tables)
        if preprocessing.columns:
            facts["columns"] = [
                {"name": column.name, "kind": column.kind}
                | ({"categories": column.categories} if _has_names(column) else {})
                for column in preprocessing.columns
            ]
            facts["targets"] = [column.name for column in preprocessing.targets]
        elif not (self._reads_tables or preprocessing.has_rows):
            facts["shape"] = preprocessing.shapes.get("x")
        facts["classes"] = model.classes or preprocessing.label_names
        facts |= self._task.facts(model)
        if self._request.threshold is not None:
            facts["threshold"] = self._request.threshold
        return facts

    async def answer(self, upload: Upload) -> Answer:
        if self._plain and self._plain_batcher and not upload.content_type.endswith("csv"):
            is_utf8 = upload.charset in (None, "utf-8")
            if is_utf8 and (values := self._plain.values(upload.content)):
                return json_answer(await self._plain_batcher.submit(values))
        found = await asyncio.get_running_loop().run_in_executor(self._readers, self._read, upload)
        if isinstance(found, Answer):
            return found
        return json_answer(await self._batcher.submit(found))

    def _read(self, upload: Upload) -> Dataset | Answer:
        """A request's samples, if they can share a batch, or else its answer."""
        preprocessing = self._session.model.preprocessing
        with tempfile.TemporaryDirectory(prefix="mptrain-") as name:
            folder = Path(name)
            try:
                source = None
                if upload.content.strip() or not self._task.keeps_data:
                    source = uploads.source_of(upload, preprocessing, self._reads_tables, folder)
                options = self._request.read_options
                if upload.charset and self._reads_tables:
                    options = replace(options, encoding=upload.charset)
                request = self._request._replace(source=source, read_options=options)
                if self._products.images and (upload.wants_image or not self._products.rows):
                    return self._picture(request, folder / "answer.png")
                if not self._shares_batches:
                    return json_answer(self._rows(request))
                return self._samples(request)
            except InputError as error:
                raise InputError(uploads.without_paths(str(error), folder)) from None

    def _samples(self, request: Request) -> Dataset | Answer:
        data = self._load(request)
        if len(data) * data.sample_bytes > MAX_SHARED_BYTES and len(data) > 1:
            return json_answer(self._rows(request._replace(source=data)))
        arrays: dict[str, Any] = data.take(np.arange(len(data)))
        ids = data.files if request.read_options.id_column else None
        return Dataset(arrays, data.preprocessing, ids)

    def _load(self, request: Request) -> Dataset:
        model = self._session.model
        most = max(1, MAX_ANSWER_VALUES // (model.graph.shapes[model.graph.output].size + 1))
        if isinstance(model.preprocessing, OwnReading):
            # Its reader scores the rows, so it must stop at the limit.
            options = replace(request.read_options, arrays=("x",))
            first = WHOLE._replace(most_rows=most + 1)
            data = next(load_parts(request.source, model.preprocessing, options, first))
        else:
            data = load_unlabelled(self._session, request)
        if len(data) > most or not data.is_whole:
            count = f"{len(data):,}" if data.is_whole else "too many"
            raise Refusal(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"the request has {count} rows, and the limit for this model is {most:,}",
            )
        return data

    def _predict_together(self, parts: list[Dataset]) -> list[Rows]:
        first = parts[0]
        # Bytes and floats are on different scales. Arrays that mix them are then done one by one.
        arrays: dict[str, Any] = {
            name: np.concatenate([part.arrays[name] for part in parts], casting="no")
            for name in first.arrays
        }
        ids = [name for part in parts for name in part.files or ()]
        data = Dataset(arrays, first.preprocessing, ids or None)
        rows = iter(self._rows(self._request._replace(source=data)))
        return [list(itertools.islice(rows, len(part))) for part in parts]

    def _rows(self, request: Request) -> Rows:
        parts = self._task.predict(self._session, request, Writers())
        rows = rows_of(_limited(parts) if isinstance(self._task, Choose) else parts)
        if not self._reads_tables:
            for row in rows:
                row.pop("file", None)  # An upload has no name.
        return rows

    def _picture(self, request: Request, path: Path) -> Answer:
        def write(picture: Picture) -> None:
            if path.exists():
                raise InputError("the answer is one image, so send one sample at a time")
            write_image(path, picture.strips, picture.height, picture.palette)

        deque(self._task.predict(self._session, request, Writers(image=write)), maxlen=0)
        return Answer(path.read_bytes(), PNG)


def _limited(parts: Iterable[Columns]) -> Iterator[Columns]:
    """Those of an answer whose size the request does not show."""
    values = 0
    for columns in parts:
        values += len(columns) * len(columns[0][1])
        if values > MAX_ANSWER_VALUES:
            raise Refusal(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"the answer would have over {MAX_ANSWER_VALUES:,} values, which is the limit",
            )
        yield columns


def _has_names(column: Column) -> bool:
    return bool(column.categories) and not column.hashed
