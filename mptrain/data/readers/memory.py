"""Arrays that a program hands over: `x`, a pair `(x, y)`, or arrays by name."""

from collections.abc import Mapping

import numpy as np

from mptrain.data.dataset import RawData
from mptrain.data.paths import Source, path_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.reader import Match, Reader
from mptrain.errors import InputError


class Memory(Reader):
    def matches(self, source: Source, read_options: ReadOptions) -> Match:
        return Match.NO if path_of(source) else Match.FALLBACK

    def read(self, source: Source, read_options: ReadOptions) -> RawData:
        if isinstance(source, tuple) and len(source) > 2:
            raise InputError(
                f"the data is a tuple of {len(source)}: give an array, or a pair (x, y)"
            )
        if isinstance(source, tuple):
            source = dict(zip(("x", "y"), source, strict=False))
        elif not isinstance(source, Mapping):
            source = {"x": source}
        given = {name: values for name, values in source.items() if values is not None}
        try:
            return RawData({name: np.asarray(values) for name, values in given.items()})
        except (ValueError, TypeError) as error:
            raise InputError(f"the data is not a regular array: {error}") from None


READER = Memory()
