"""The interface of a source of data. Each module of `readers` implements it once."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import Path

from mptrain.data.dataset import RawData
from mptrain.data.paths import Source, name_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.formats.parts import is_label_table
from mptrain.errors import InputError

# The options that choose a table's columns and rows.
COLUMN_OPTIONS = (
    "drop",
    "keep",
    "categorical",
    "numeric",
    "text",
    "weight",
    "split_time",
    "whole_table",
)
# Those that also say how to read a table of labels.
LABEL_TABLE_OPTIONS = ("target", "split_by", "no_header", "header_line", "sheet")


class Match(IntEnum):
    """How well a reader fits a source. The best wins, and of equals the first by module name."""

    NO = 0
    FALLBACK = 1  # It takes whatever no other reader wants: any folder, any file.
    WEAK = 2  # The name or the contents suggest its format.
    STRONG = 3  # The options ask for its format, as --target does for a table.
    CERTAIN = 4  # The suffix or the type is that of its format.


class Reader:
    """Reads one kind of source. A subclass needs `matches` and `read`, and holds no state.

    Every reader's module is loaded at start-up, so it imports heavy packages inside its methods.
    """

    def matches(self, source: Source, read_options: ReadOptions) -> Match:
        """Return how well this reader fits the source, without reading much of it."""
        raise NotImplementedError

    def files(self, path: Path) -> Iterable[Path | str]:
        """Return every file that `read` may open, so that no output replaces one."""
        return [path]

    def read(self, source: Source, read_options: ReadOptions) -> RawData:
        """Return the arrays that `read_options.wanted` names, as far as the source has them."""
        raise NotImplementedError

    def prepare(self, source: Source, read_options: ReadOptions) -> ReadOptions:
        """Refuse the options that do not apply, and return the rest with any defaults filled in."""
        refuse_table_options(source, read_options)
        if read_options.whole_side:
            raise InputError("this --task needs a folder of images")
        if read_options.targets:
            raise InputError("--targets needs a folder of images as the data")
        if is_label_table(read_options.labels):
            raise InputError("--labels takes a table only for a folder of images")
        return read_options

    def each_part(
        self, source: Source, read_options: ReadOptions, first: ChunkSize | None
    ) -> Iterator[RawData] | None:
        """Return more data for a model in parts, or None if `read` takes little memory anyway."""
        return None

    def each_own_size(self, source: Source, read_options: ReadOptions) -> Iterator[RawData] | None:
        """Return the samples one by one at their own sizes, or None if `read` keeps those."""
        return None


def refuse_table_options(source: Source, read_options: ReadOptions) -> None:
    """Refuse what only a table heeds, for a source that is none."""
    why = f"{name_of(source)} is not a table"
    if read_options.trained:
        if read_options.id_column:
            raise InputError(f"--id names a column, but {why}")
        return
    if is_label_table(read_options.labels):
        refuse_options(read_options, COLUMN_OPTIONS, why)
        return
    refuse_options(read_options, (*LABEL_TABLE_OPTIONS, *COLUMN_OPTIONS), why)
    if read_options.target_kind == "label_sets":
        raise InputError("--task multilabel needs --labels: a table of files and their labels")


def refuse_options(read_options: ReadOptions, keys: Iterable[str], why: str) -> None:
    for key in keys:
        if getattr(read_options, key):
            raise InputError(f"--{key.replace('_', '-')} does not apply: {why}")
