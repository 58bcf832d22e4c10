"""Tables: files of any format, folders and patterns of them, and data frames."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mptrain.data.dataset import RawData
from mptrain.data.images.boxes import refuse_boxes
from mptrain.data.paths import Source, file_of, is_pattern, name_of, path_of
from mptrain.data.pipes import Pipe
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.reader import Match, Reader, refuse_options
from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.formats.parts import has_table_suffix, is_several, list_parts
from mptrain.data.tables.raw import RawTable
from mptrain.errors import InputError

OTHER_TARGETS = ("labels", "targets")
IMAGE_OPTIONS = ("degrade", "shape", "patch", "backbone", "signals")


class Tables(Reader):
    def matches(self, source: Source, read_options: ReadOptions) -> Match:
        expected = Match.STRONG if read_options.expects_table else Match.NO
        if isinstance(source, RawTable | Pipe):
            return Match.CERTAIN
        if not (path := path_of(source)):
            if hasattr(source, "get_columns") or isinstance(source, Mapping):  # Polars; a dict.
                return expected
            return Match.CERTAIN if hasattr(source, "keys") else Match.NO
        if not is_several(path):
            return Match.CERTAIN if has_table_suffix(path) else expected
        if list_parts(path):
            return max(expected, Match.WEAK)
        if is_pattern(path) and has_table_suffix(path):
            raise InputError(f"{source} matches no file")
        return Match.NO

    def files(self, path: Path) -> Iterable[Path]:
        return [path, *list_parts(path)]

    def prepare(self, source: Source, read_options: ReadOptions) -> ReadOptions:
        why = f"{name_of(source)} is a table"
        if read_options.trained and not read_options.trained.table:
            raise InputError(f"{why}, but the model was not trained on one")
        refuse_options(read_options, OTHER_TARGETS, why)
        if read_options.trained:
            return read_options
        if file := file_of(source):
            refuse_boxes(file)
        refuse_options(read_options, IMAGE_OPTIONS, why)
        if read_options.whole_side or read_options.target_kind == "label_sets":
            raise InputError("this --task needs a folder of images")
        return read_options

    def read(self, source: Source, read_options: ReadOptions) -> RawData:
        if read_options.trained:
            from mptrain.data.tables.read import read_table_like  # Slow.

            return read_table_like(source, read_options.trained, read_options)
        from mptrain.data.tables.long.read import read_training_table  # Slow.

        return read_training_table(source, read_options)

    def each_part(
        self, source: Source, read_options: ReadOptions, first: ChunkSize | None
    ) -> Iterator[RawData] | None:
        from mptrain.data.tables.read import each_table_like  # Slow.

        assert read_options.trained
        return each_table_like(source, read_options.trained, read_options, first)


READER = Tables()
