"""What the readers of an online model share: from scored chunks to data sets and samples."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.paths import Source, name_of
from mptrain.data.preprocessing import Label, Preprocessing, ReadOptions
from mptrain.data.reader import refuse_options
from mptrain.data.splits import Splitter
from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.columns import Column, Kind
from mptrain.data.tables.faults import Fault, Origin, Reject
from mptrain.errors import InputError
from mptrain.online.model.state import Model as SparseModel
from mptrain.online.model.storage import decode_model, encode_model
from mptrain.runtime.ahead import one_ahead

# Copies have equal scores. Fewer equal ones than this share come by chance, and are not searched.
MIN_EQUAL_SHARE = 0.02

log = logging.getLogger("mptrain")

_readers: "weakref.WeakSet[OnlineReader]" = weakref.WeakSet()


def _renew_locks() -> None:
    """A fork copies each lock as it is, but not the thread that held it."""
    for reader in list(_readers):
        reader.lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)


class Chunk(NamedTuple):
    """Some rows with their predictions. Each function is given places among them."""

    outputs: np.ndarray  # Rows × the classes' probabilities, or rows × one number.
    targets: np.ndarray | None  # Class numbers or values, with NaN for none.
    weights: np.ndarray | None
    faults: dict[int, Fault]
    is_whole: bool
    origin: Callable[[int], Origin]
    names: Callable[[np.ndarray], list[str] | None]  # The cells of --id.
    contents: Callable[[np.ndarray], np.ndarray]  # What `as_columns` takes, by row.


class CodedCells(NamedTuple):
    """A column whose row r holds `distinct[codes[r]]`."""

    distinct: list[Any]
    codes: np.ndarray


class OnlineReader:
    """Reads and scores rows. Threads may share it, and it can be pickled."""

    columns: tuple[Column, ...] = ()
    targets: tuple[Column, ...] = ()
    classes: tuple[Label, ...] = ()
    positive: int | None = None
    noun = "rows"
    blank: str | bytes = ""  # A cell without content.

    def __init__(self, sparse: SparseModel) -> None:
        self.sparse = sparse
        self.lock = threading.Lock()
        _readers.add(self)

    def __getstate__(self) -> bytes:
        return encode_model(self.sparse)

    def __setstate__(self, content: bytes) -> None:
        self.__init__(decode_model(content))  # type: ignore[misc]

    def chunks(
        self, source: Source, read_options: ReadOptions, first: ChunkSize | None
    ) -> Iterator[Chunk]:
        """Yield all rows. One that cannot be read raises, unless the options take rejects."""
        raise NotImplementedError

    def as_columns(
        self, contents: np.ndarray, known: Sequence[Column] = ()
    ) -> tuple[tuple[Column, ...], list[np.ndarray]]:
        """Return some rows' columns, which begin with any `known` ones, and the cells of each."""
        raise NotImplementedError

    def outputs_of(
        self, columns: Sequence[Column], cells: Sequence[CodedCells], read_options: ReadOptions
    ) -> np.ndarray:
        """Return the predictions for such cells as `as_columns` gives."""
        raise NotImplementedError

    def warm_up(self) -> None:
        """Load the kernels, so that no request has to wait for that."""
        columns = self.columns or (Column("", "text"),)
        cells = [CodedCells([self.blank], np.zeros(1, np.int32))] * len(columns)
        self.outputs_of(columns, cells, ReadOptions())

    def spelt(self, cell: Any) -> str:
        """Return such a cell as the user has written it."""
        raise NotImplementedError

    def usable(
        self, source: Source, read_options: ReadOptions, first: ChunkSize | None = None
    ) -> Iterator[tuple[Chunk, np.ndarray, int]]:
        """Yield each chunk, the places of the rows that count, and the number of earlier rows.

        Where targets are wanted those rows must have one. Otherwise every row gets a result.
        """
        refuse_options(
            read_options, ("labels", "targets"), "an online model finds its targets in --data"
        )
        start = kept = gaps = 0
        for chunk in self.chunks(source, read_options, first):
            if chunk.faults and read_options.on_rejects:
                read_options.on_rejects(_rejects(chunk, start))
            is_kept = np.ones(len(chunk.outputs), bool)
            if chunk.targets is not None:
                is_kept[list(chunk.faults)] = False
                gaps += int((is_kept & np.isnan(chunk.targets)).sum())
                is_kept &= ~np.isnan(chunk.targets)
            rows = np.flatnonzero(is_kept)
            if len(rows) and (chunk.weights is None or chunk.weights[rows].any()):
                yield chunk, rows, start
                kept += len(rows)
            start += len(is_kept)
            del chunk  # Or two chunks would be held while the next is read.
        if not kept:
            lacking = " with a label and a weight above 0" if start else ""
            raise InputError(f"{name_of(source)} has no {self.noun}{lacking}")
        if gaps:
            log.warning(f"left out {gaps:,} {self.noun} of {name_of(source)} that have no label")

    def parts(
        self,
        source: Source,
        preprocessing: Preprocessing,
        read_options: ReadOptions,
        first: ChunkSize | None,
    ) -> Iterator[Dataset]:
        parts = self._parts(source, preprocessing, read_options, first)
        # A pipe may keep its reader waiting for ever, and data in memory is one part.
        is_read_ahead = isinstance(source, str | os.PathLike)
        return one_ahead(parts) if is_read_ahead else parts

    def _parts(
        self,
        source: Source,
        preprocessing: Preprocessing,
        read_options: ReadOptions,
        first: ChunkSize | None,
    ) -> Iterator[Dataset]:
        has_copies = None
        for chunk, rows, start in self.usable(source, read_options, first):
            targets = None if chunk.targets is None else chunk.targets[rows]
            data = self.dataset(chunk.outputs[rows], targets, preprocessing)
            data.files = chunk.names(rows)
            data.is_whole = chunk.is_whole
            if targets is not None:
                data.weights = None if chunk.weights is None else chunk.weights[rows]
                # Only the first chunk is searched. It tells whether equal rows are copies.
                copies = self._copies(chunk, rows) if has_copies is None else None
                has_copies = has_copies or copies is not None
                data.splitter = _splitter(start + rows, chunk.outputs[rows], copies, has_copies)
            del chunk
            yield data

    def dataset(
        self, outputs: np.ndarray, targets: np.ndarray | None, preprocessing: Preprocessing
    ) -> Dataset:
        """Return the data from which the model's network makes those predictions."""
        if self.classes or self.is_rate:
            outputs = np.log(np.maximum(outputs, np.finfo(np.float32).tiny))
        arrays: dict[str, Any] = {"x": outputs.astype(np.float32)[:, None, None]}
        if targets is not None and self.classes:
            arrays["y"] = targets.astype(np.int32)
        elif targets is not None:
            arrays["y"] = targets.astype(np.float32).reshape(-1, 1, 1, 1)
        return Dataset(arrays, preprocessing)

    @property
    def is_rate(self) -> bool:
        """Whether it predicts counts, by their logarithms."""
        return not self.classes and self.sparse.hyperparameters.loss_function == "poisson"

    def _copies(self, chunk: Chunk, rows: np.ndarray) -> np.ndarray | None:
        """Return what `find_copies` does."""
        from mptrain.data.tables.dependence.copies import find_copies  # Slow to import.
        from mptrain.data.tables.dependence.evidence import Evidence
        from mptrain.data.tables.raw import factorize

        if len(np.unique(chunk.outputs[rows, -1])) > (1 - MIN_EQUAL_SHARE) * len(rows):
            return None
        try:
            _, cells = self.as_columns(chunk.contents(rows))
        except InputError:  # The lines have too many namespaces.
            return None
        codes = [factorize(own.tolist())[1].astype(float) for own in cells]
        columns = [Evidence(place, "", "category", own) for place, own in enumerate(codes)]
        assert chunk.targets is not None
        kind: Kind = "category" if self.classes else "number"
        target = Evidence(len(columns), "", kind, chunk.targets[rows])
        return find_copies(columns, [target]) if columns else None


def _rejects(chunk: Chunk, start: int) -> list[Reject]:
    rejects = []
    for row, (reason, column) in sorted(chunk.faults.items()):
        line, text, file = chunk.origin(row)
        rejects.append(Reject(start + row, line, column, reason, text, file))
    return rejects


def _splitter(
    rows: np.ndarray, outputs: np.ndarray, copies: np.ndarray | None, has_copies: bool
) -> Splitter:
    """Return the rows' units. Where there are copies, a row's scores stand for its cells."""
    from mptrain.data.tables.dependence.keys import mixed, number_bits  # Slow to import.

    bits = number_bits(outputs[:, -1]) if has_copies else rows.astype(np.uint64) + np.uint64(1)
    splitter = Splitter(rows, keys=mixed(bits))
    if copies is None:
        return splitter
    return splitter._replace(groups=copies, copies=copies, kind="copies")
