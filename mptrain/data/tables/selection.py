"""Some of a table's rows, as a table of their own."""

import numpy as np

from mptrain.data.tables.raw import Numbers, RawTable, Texts


class Selection(RawTable):
    """A table that shows nothing of the other rows, so they have no effect on what is learnt."""

    def __init__(self, whole: RawTable, rows: np.ndarray) -> None:
        super().__init__(whole.where, whole.names, len(rows))
        self.continental = whole.continental
        self.has_header = whole.has_header
        self.is_whole = whole.is_whole
        self._whole = whole
        self.places = rows

    def numbers(self, index: int) -> Numbers | None:
        numbers = self._whole.numbers(index)
        return numbers and numbers._replace(values=numbers.values[self.places])

    def iso_dates(self, index: int) -> np.ndarray | None:
        days = self._whole.iso_dates(index)
        return None if days is None else days[self.places]

    def is_boolean(self, index: int) -> bool:
        return self._whole.is_boolean(index)

    def texts(self, index: int) -> Texts:
        distinct, codes = self._whole.texts(index)
        present, places = np.unique(codes[self.places], return_inverse=True)
        return Texts([distinct[code] for code in present.tolist()], places.astype(np.int32))

    def row_name(self, row: int) -> str:
        return self._whole.row_name(int(self.places[row]))
