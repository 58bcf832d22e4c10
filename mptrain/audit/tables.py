"""A run's table, read again for what its model does not keep: all columns, and rows' ids."""

import numpy as np

from mptrain.api.inputs import read_options_of
from mptrain.audit.stored import StoredRun, collected_log
from mptrain.data.splits import Splitter
from mptrain.data.tables.dependence.copies import find_copies
from mptrain.data.tables.dependence.evidence import Evidence
from mptrain.data.tables.learn import learn_table
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import RawTable, factorize
from mptrain.data.tables.read import open_training_table
from mptrain.data.tables.screening import exclusion
from mptrain.data.tables.screening.private import is_private
from mptrain.data.tables.source import open_table


class RunTable:
    def __init__(self, run: StoredRun, id_column: str | None) -> None:
        """Without an `id_column`, rows are named by a column that was left out as an identifier."""
        data = run.settings.data
        assert data.data
        # A run that was told to split at random has not looked for copies.
        self._options = read_options_of(run.reading.replace(split="auto"))
        with collected_log():
            self._raw = open_training_table(data.data, self._options)
            self.values = learn_table(self._raw, self._options)
        self._val = data.val
        names = self._raw.names
        reasons = self.values.left_out or {}
        self.left_out = {names[n] or f"column {n + 1}": reason for n, reason in reasons.items()}
        if id_column:
            self._raw.find(id_column, "for --id")
        self.id_column = id_column or self._identifier(reasons)

    def _identifier(self, reasons: dict[int, str]) -> str | None:
        """The likeliest to be an id. A page is passed on, so addresses and the like are none."""
        cells = Cells(self._raw, self._options)
        places = [n for n, reason in reasons.items() if reason == exclusion.IDENTIFIER]
        names = [self._raw.names[n] for n in places if not is_private(cells, n)]
        return min(names, key=lambda name: not exclusion.ID_NAME.fullmatch(name), default=None)

    def splitter(self) -> Splitter:
        """The reader's, with those copies too that it passed over because their targets differ."""
        found = self.values
        assert found.splitter
        columns = []
        for place, (column, values) in enumerate(
            zip(found.table.columns, found.values, strict=True)
        ):
            numbers = factorize(values)[1].astype(float) if column.kind == "text" else values
            columns.append(Evidence(place, column.name, column.kind, numbers))
        known = found.splitter.copies
        alike = find_copies(columns, [])
        if alike is None or known is None:
            return found.splitter._replace(copies=known if alike is None else alike)
        is_new = np.bincount(known)[known] == 1
        # A row without a copy so far joins the first row that has its features.
        firsts = np.unique(alike, return_index=True)[1][alike]
        return found.splitter._replace(copies=np.where(is_new, known[firsts], known))

    def ids(self, rows: list[int], of_val: bool = False) -> list[str | None]:
        """The id of each of those rows of the file in --data, or of that in --val."""
        table: RawTable = self._raw
        if of_val and self._val and self.id_column and rows:
            with collected_log():
                table = open_table(self._val, [], self._options)
        if not (rows and self.id_column and table.has(self.id_column)):
            return [None] * len(rows)
        distinct, codes = table.texts(table.find(self.id_column, "for --id"))
        return [distinct[codes[row]] if row < len(codes) else None for row in rows]
