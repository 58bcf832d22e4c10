"""Preprocessing that brings its own reader, for a model that computes its scores as it reads."""

from collections.abc import Iterator
from typing import Protocol

from mptrain.data.dataset import Dataset
from mptrain.data.paths import Source
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.columns import Column


class OwnReader(Protocol):
    """Reads a table with these columns or, if there are none, lines of text."""

    columns: tuple[Column, ...]
    targets: tuple[Column, ...]

    def parts(
        self,
        source: Source,
        preprocessing: Preprocessing,
        read_options: ReadOptions,
        first: ChunkSize | None,
    ) -> Iterator[Dataset]:
        """Yield what `load_parts` does, with each set of copies as a group."""

    def warm_up(self) -> None:
        """Load the kernels, so that no request has to wait for that."""


class OwnReading(Preprocessing, frozen=True, kw_only=True):
    """It is never stored, but made when such a model is loaded."""

    reader: OwnReader

    @property
    def has_rows(self) -> bool:
        return True

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.reader.columns

    @property
    def targets(self) -> tuple[Column, ...]:
        return self.reader.targets
