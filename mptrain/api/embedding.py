"""Vectors for photos or for a table's texts, from a pretrained network and with no training."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.api.models import is_online_model
from mptrain.data.arrays.access import spread, take
from mptrain.data.paths import Source, file_of, name_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.reader import refuse_options
from mptrain.data.sources import is_photos, is_table
from mptrain.data.tables.features.text import has_words
from mptrain.data.tables.formats.text_file import decoded, file_blocks, whole_lines
from mptrain.data.tables.raw import MemoryTable, RawTable, listed
from mptrain.data.tables.source import table_chunks
from mptrain.errors import InputError
from mptrain.inference.encoding import Encoding, each_text_vector
from mptrain.inference.features import LOAD_PER_WORKER, MIN_LOAD
from mptrain.inference.requests import Columns
from mptrain.net.backbones import hub
from mptrain.net.backbones.base import PhotoBackbone
from mptrain.net.backbones.bert import Bert
from mptrain.net.backbones.families import open_backbone
from mptrain.net.layers.base import Shape
from mptrain.runtime.progress import ProgressBar
from mptrain.settings.groups import FILE_SETTINGS, MachineSettings

# A column is judged to hold texts by so many of its different cells.
JUDGED_CELLS = 500


class Embedded(NamedTuple):
    """Some samples' vectors, with the columns that name them."""

    names: Columns
    vectors: np.ndarray


Parts = Generator[Embedded, None, None]


def embed(
    name: str,
    source: Source,
    read_options: ReadOptions,
    machine: MachineSettings,
) -> Parts:
    """The vectors that the backbone of that name gives, in order and a few at a time."""
    if is_online_model(name):
        raise InputError(f"{name} is an online model, which gives no vectors: name a backbone")
    backbone = open_backbone(name)
    where = name_of(source)
    if isinstance(backbone, Bert):
        if not is_table(source, expected=True):
            raise InputError(
                f"{backbone.origin.name} reads texts, but {where} is no table. "
                f"For photos, give a backbone such as {hub.DEFAULT}"
            )
        refuse_options(read_options, ("shape", "skip_bad", "page"), f"{where} is a table")
        return _of_texts(backbone, source, read_options, machine)
    assert isinstance(backbone, PhotoBackbone)
    if not is_photos(source):
        raise InputError(
            f"{backbone.origin.name} reads photos, but {where} is no photo and no folder of them. "
            f"For the texts of a table, give a backbone such as {hub.TEXT_EXAMPLE}"
        )
    refuse_options(read_options, ("text", *FILE_SETTINGS), f"{where} is not a table")
    if read_options.id_column:
        raise InputError(f"--id names a column, but {where} is not a table")
    return _of_photos(backbone, Path(source), read_options, machine)


def _of_photos(
    backbone: PhotoBackbone,
    source: Path,
    read_options: ReadOptions,
    machine: MachineSettings,
) -> Parts:
    from mptrain.data.images.folders import images_of  # Loads Pillow.

    height, width, *channels = read_options.shape or backbone.input.size
    if channels not in ([], [1], [3]):
        raise InputError("--shape must have 1 or 3 channels")
    shape = Shape(height, width, *channels or [3])
    graph = backbone.encoder(shape)
    found = images_of(source, replace(read_options, shape=tuple(shape))).whole(source)
    photos = found.arrays["x"]
    assert found.files
    encoding = Encoding(graph, backbone.tensors(graph), machine, read_options.cached)
    step = max(MIN_LOAD, LOAD_PER_WORKER * encoding.workers)
    with closing(encoding), ProgressBar(" images") as bar:
        for start in range(0, len(photos), step):
            bar.show(start, len(photos))
            load = take(photos, np.arange(start, min(start + step, len(photos))))
            names: Columns = [("file", found.files[start : start + step])]
            yield Embedded(names, encoding.vectors(load, len(photos)))


def _of_texts(
    backbone: Bert,
    source: Source,
    read_options: ReadOptions,
    machine: MachineSettings,
) -> Parts:
    ids = tuple(read_options.id_column or ())
    graph = backbone.encoder()
    encoding = Encoding(graph, backbone.tensors(graph), machine, read_options.cached)
    columns: list[str] = []
    done = 0
    with closing(encoding), ProgressBar(" rows") as bar:
        for table in _chunks(source, read_options):
            columns = columns or _text_columns(table, read_options)
            texts = [_cells(table, name, "for --text") for name in columns]
            names = [(name, _cells(table, name, "for --id")) for name in ids]
            names = names or list(zip(columns, texts, strict=True))
            # A row's texts lie side by side, and so then do their vectors.
            in_rows = list(itertools.chain.from_iterable(zip(*texts, strict=True)))
            count = len(columns)
            total = count * (done + table.rows)
            start = 0
            for vectors in each_text_vector(encoding, backbone.input, in_rows, total, count):
                stop = start + len(vectors) // count
                own: Columns = [(name, cells[start:stop]) for name, cells in names]
                yield Embedded(own, vectors.reshape(stop - start, -1))
                start = stop
                bar.show(done + stop, table.rows if table.is_whole and not done else None)
            done += table.rows


def _chunks(source: Source, read_options: ReadOptions) -> Iterator[RawTable]:
    """The table's rows. A .txt file has a text on each line, unless a flag speaks of columns."""
    wanted = [*filter(None, [read_options.text]), *(read_options.id_column or ())]
    file = file_of(source)
    has_columns = wanted or read_options.no_header or read_options.header_line
    if has_columns or not (file and file.name.lower().endswith((".txt", ".txt.gz"))):
        yield from table_chunks(source, wanted, read_options, keep_empty=True)
        return
    where = str(file)
    pieces = filter(None, whole_lines(decoded(file_blocks(file), where, read_options), where))
    if not (first := next(pieces, None)):
        raise InputError(f"{where} is empty")
    for piece in itertools.chain([first], pieces):
        yield MemoryTable({"text": np.array(piece.decode().split("\n")[:-1], object)}, where)


def _cells(table: RawTable, name: str, purpose: str) -> Sequence[str]:
    """A column's cells as they are written, so that `NA` is a text too."""
    distinct, codes = table.texts(table.find(name, purpose))
    return [distinct[code] for code in codes.tolist()]


def _text_columns(table: RawTable, read_options: ReadOptions) -> list[str]:
    """The columns of --text, or else the only one that holds phrases."""
    if read_options.text:
        return [table.names[index] for index in table.find_each(read_options.text, "--text")]
    if len(table.names) == 1:
        return list(table.names)
    ids = {table.find(name, "for --id") for name in read_options.id_column or ()}
    others = [index for index in range(len(table.names)) if index not in ids]
    found = [table.names[index] for index in others if _holds_phrases(table, index)]
    if len(others) == 1:
        return [table.names[others[0]]]
    if len(found) != 1:
        cause = f"has texts in {listed(found)}" if found else "has no column of phrases"
        raise InputError(f"{table.where} {cause}: name the column to encode in --text")
    return found


def _holds_phrases(table: RawTable, index: int) -> bool:
    distinct = [text for text in table.texts(index).distinct if text]
    if not distinct:
        return False
    return has_words([distinct[place] for place in spread(len(distinct), JUDGED_CELLS)])
