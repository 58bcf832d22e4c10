"""Any other file, as images one after another, row by row, with their channels interleaved."""

import math
from pathlib import Path

from mptrain.data.arrays.access import FileArray, open_input
from mptrain.data.dataset import RawData
from mptrain.data.images.boxes import refuse_boxes
from mptrain.data.paths import Source, file_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.reader import Match, Reader
from mptrain.data.tables.formats.foreign import refuse_foreign_format
from mptrain.errors import InputError


class RawBytes(Reader):
    def matches(self, source: Source, read_options: ReadOptions) -> Match:
        return Match.FALLBACK if file_of(source) else Match.NO

    def read(self, source: Source, read_options: ReadOptions) -> RawData:
        path = Path(source)
        shape = read_options.shape
        if shape is None:
            if path.suffix.lower() != ".raw":
                refuse_boxes(path)
                refuse_foreign_format(path)
            raise InputError(
                f"{path} is of no format known by its name; if it is raw bytes, give --shape HxWxC"
            )
        sides = "x".join(map(str, shape))
        with open_input(path) as file:
            count, spare = divmod(path.stat().st_size, math.prod(shape))
            if spare:
                raise InputError(
                    f"{path} is not a whole number of {sides} images: {spare:,} bytes are left over"
                )
            # Labels would show up a wrong count.
            if len(shape) == 2 and count % 3 == 0 and not read_options.labels:
                raise InputError(
                    f"{path} may hold grey images or colour ones: "
                    f"give --shape {sides}x1 or --shape {sides}x3"
                )
            return RawData({"x": FileArray(file, (count, *shape))})


READER = RawBytes()
