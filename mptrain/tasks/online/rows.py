"""The reader of a model that was learned from a table."""

import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from mptrain.data.paths import Source, name_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import is_table
from mptrain.data.tables.apply import row_names
from mptrain.data.tables.chunking import CHUNK, ChunkSize
from mptrain.data.tables.columns import Column
from mptrain.data.tables.raw import RawTable, Texts, listed
from mptrain.errors import InputError
from mptrain.online.model.state import Model as SparseModel
from mptrain.online.tables.cells import settled_cells, tolerant
from mptrain.online.tables.reading import options_for
from mptrain.online.tables.scorer import Scorer
from mptrain.tasks.online.reader import Chunk, CodedCells, OnlineReader

log = logging.getLogger("mptrain")


class _CodedTable(RawTable):
    def __init__(self, columns: Sequence[Column], cells: Sequence[CodedCells]) -> None:
        super().__init__("the data", [column.name for column in columns], len(cells[0].codes))
        self._cells = cells

    def numbers(self, index: int) -> None:
        return None

    def texts(self, index: int) -> Texts:
        return Texts(*self._cells[index])


class RowReader(OnlineReader):
    def __init__(self, sparse: SparseModel) -> None:
        super().__init__(sparse)
        assert sparse.schema
        self._schema = schema = sparse.schema
        self.columns = tuple(
            Column(own.name, own.kind, spelling=own.spelling) for own in schema.columns
        )
        self.targets = (Column(schema.target.name, schema.target.kind),)
        self.classes = schema.classes
        self.positive = schema.positive

    @functools.cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.sparse)

    def chunks(
        self, source: Source, read_options: ReadOptions, first: ChunkSize | None
    ) -> Iterator[Chunk]:
        if not is_table(source, expected=True):
            wanted = listed(column.name for column in self.columns)
            raise InputError(f"{name_of(source)} must be a table with the columns {wanted}")
        needed = list(read_options.id_columns)
        with_targets = "y" in read_options.wanted
        weight = self._schema.weight
        if with_targets:
            needed.append(self._schema.target.name)
        tables = self._scorer.chunks(source, read_options, needed, first or CHUNK, not with_targets)
        for number, table in enumerate(tables):
            if absent := [column.name for column in self.columns if not table.has(column.name)]:
                raise InputError(
                    f"{table.where} lacks columns that the model needs: {listed(absent)}"
                )
            if with_targets and weight and not (number or table.has(weight.name)):
                log.warning(f"{table.where} has no {weight.name!r}: all rows count alike")
            with self.lock:
                scores = self._scorer.score(table, read_options, with_targets)
            yield Chunk(
                *scores,
                table.is_whole,
                table.origin,
                functools.partial(row_names, table, read_options.id_columns),
                functools.partial(self._contents, table, read_options),
            )
            del table  # Or two chunks would be held while the next is read.

    def _contents(self, table: RawTable, read_options: ReadOptions, rows: np.ndarray) -> np.ndarray:
        """Return rows × columns of texts, which the model reads as it has read the cells."""
        contents = np.empty((len(rows), len(self.columns)), object)
        for place, column in enumerate(self.columns):
            distinct, codes = _texts(table, column, read_options)
            contents[:, place] = np.array(distinct, object)[codes[rows]]
        return contents

    def as_columns(
        self, contents: np.ndarray, known: Sequence[Column] = ()
    ) -> tuple[tuple[Column, ...], list[np.ndarray]]:
        return self.columns, list(contents.T)

    def outputs_of(
        self, columns: Sequence[Column], cells: Sequence[CodedCells], read_options: ReadOptions
    ) -> np.ndarray:
        # Whatever was wrong with a cell has been said where it was read.
        options = tolerant(replace(read_options, id_column=None))
        with self.lock:
            return self._scorer.score(_CodedTable(columns, cells), options).outputs

    def spelt(self, cell: Any) -> str:
        return str(cell)

    def valued(
        self, place: int, cells: np.ndarray, read_options: ReadOptions
    ) -> tuple[Column, np.ndarray]:
        """Return a column and its cells' values, as `Column` describes those."""
        own = self._schema.columns[place]
        if own.kind == "text":
            return self.columns[place], cells
        if own.kind == "category":
            names, places = np.unique(cells, return_inverse=True)
            categories = tuple(name or "(missing)" for name in names.tolist())
            return Column(own.name, own.kind, categories=categories), places
        table = _CodedTable([self.columns[place]], [CodedCells(*Texts.of(cells))])
        options = options_for(self._schema, tolerant(read_options))
        numbers = settled_cells(table, 0, own, options).cells.numbers
        assert numbers is not None
        return self.columns[place], numbers / (own.per_day or 1)


def _texts(table: RawTable, column: Column, read_options: ReadOptions) -> Texts:
    """Return a column's texts. Numbers that were stored as such get the model's decimal mark."""
    index = table.find(column.name, "for the model")
    texts = table.texts(index)
    mark = read_options.decimal or (column.spelling and column.spelling.decimal)
    numbers = table.numbers(index) if mark == "comma" and column.kind == "number" else None
    if numbers and not numbers.marks:
        return texts.map(lambda text: text.replace(".", ","))
    return texts
