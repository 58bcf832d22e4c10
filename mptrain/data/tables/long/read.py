"""Reads a training table. A long one is read twice: for its sample, and then for every row."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from mptrain.data import samples
from mptrain.data.dataset import RawData
from mptrain.data.paths import Source, name_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables import notices, roles
from mptrain.data.tables.categories import Vocabulary
from mptrain.data.tables.chunking import WHOLE, ChunkSize
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.drift.profile import Profile
from mptrain.data.tables.learn import Learner, TableValues, learn_table
from mptrain.data.tables.long import sample
from mptrain.data.tables.long.census import ClassCensus, ColumnCensus, recoded
from mptrain.data.tables.long.split import LongSplit, folds_of
from mptrain.data.tables.long.stored import StoredFeatures
from mptrain.data.tables.new_columns import measures
from mptrain.data.tables.parsing.cells import Cells, read_ahead
from mptrain.data.tables.parsing.precedents import Precedents
from mptrain.data.tables.raw import RawTable, folded
from mptrain.data.tables.read import Features, completed, training_arrays
from mptrain.data.tables.source import table_chunks
from mptrain.data.tables.targets import TargetGaps, refuse_wild
from mptrain.errors import InputError
from mptrain.runtime.ahead import one_ahead
from mptrain.runtime.spill import Spill, on_disk, release_memory

log = logging.getLogger("mptrain")


def read_training_table(source: Source, read_options: ReadOptions) -> RawData:
    """Return the table's arrays, with the labels of `y` if it holds class numbers."""
    chunks = _chunks(
        source, read_options, (), WHOLE if read_options.whole_table else sample.WHOLE_TABLE
    )
    if read_options.whole_table:
        [raw_table] = chunks
    else:
        raw_table, rows = sample.sample_of(chunks, read_options.target)
    if raw_table.is_whole:
        found = completed(learn_table(raw_table, read_options), raw_table, read_options)
        return training_arrays(found, name_of(source))
    log.info(
        f"{name_of(source)} has {rows:,} rows: a sample of {raw_table.rows:,} decides on its "
        "columns and its split (--whole-table holds all in memory)"
    )
    reading = _LongReading(source, read_options, raw_table, rows)
    del raw_table, chunks
    release_memory()
    contents = reading.read()
    del reading
    release_memory()
    return contents


def _chunks(
    source: Source, read_options: ReadOptions, needed: Sequence[str], first: ChunkSize | None = None
) -> Iterator[RawTable]:
    wanted = [read_options.target] if read_options.target else []
    return table_chunks(source, wanted, read_options, False, first, needed)


class _LongReading:
    def __init__(
        self, source: Source, read_options: ReadOptions, some: RawTable, rows: int
    ) -> None:
        self._source = source
        self._where = name_of(source)
        self._options = read_options
        self._rows = rows

        def surveyed() -> Iterator[Cells]:
            return (Cells(table, read_options) for table in _chunks(source, read_options, ()))

        self._precedents = Precedents(read_ahead(surveyed))
        self._learner = Learner(some, read_options, self._precedents)
        columns, self._values = self._learner.columns()
        self._inputs = [ColumnCensus(column) for column in columns]
        self._targets = self._learner.target_columns()
        known = self._learner.targets
        self._classes = None
        if known and known.classes:
            self._classes = ClassCensus(self._targets[0], known.classes)
        self._gaps = [TargetGaps() for _ in self._targets]
        self._split = LongSplit(
            self._learner.choice,
            self._learner.cells,
            columns,
            self._values,
            self._learner.rows,
            known.values if known else None,
            seeks_copies=read_options.split != "random",
        )

    def read(self) -> RawData:
        spill: Spill[list[np.ndarray]] = Spill()
        arrays = self._read_rows(spill)
        release_memory()
        count = len(arrays["rows"])
        contents = RawData({}, in_runs=True)
        numbers = None
        if self._classes:
            contents.classes["y"], order = self._classes.sorted()
            numbers = order[arrays.pop("y")]
        elif self._targets:
            for column, own in zip(self._targets, arrays["y"].T, strict=True):
                refuse_wild(column.name, own, self._learner.cells.real_numbers)
            del own
            converted = samples.converted({"y": arrays.pop("y")}, {}, self._where)
            contents.arrays["y"] = on_disk(np.asarray(converted.pop("y")))
        contents.table = table = self._table(count)
        del self._learner, self._values
        features = self._stored(table, spill)
        spill.close()
        release_memory()
        if "weights" in arrays:
            contents.weights = on_disk(arrays.pop("weights"))
        contents.splitter = self._split.splitter(arrays, numbers)
        if contents.splitter.classes is not None:
            contents.arrays["y"] = contents.splitter.classes
        del numbers
        if table.bagged:
            features.folds = folds_of(contents.splitter, self._options.split_seed)
        contents.arrays = {"x": features} | contents.arrays
        return contents

    def _read_rows(self, spill: Spill[list[np.ndarray]]) -> dict[str, np.ndarray]:
        """Put the inputs' values in the spill, and return the few numbers that each row keeps."""
        learner = self._learner
        others = (*self._targets, learner.weight_column)
        needed = [own.column.name for own in self._inputs] + [own.name for own in others if own]
        needed += filter(None, [learner.choice.splitter.column])
        # What the sample has shown of units and zones holds for all rows.
        options = replace(self._options, allow_drift=True, spelling_only=True)
        arrays: dict[str, np.ndarray] = {}
        above = 0
        count = 0
        for table in one_ahead(notices.quietly(_chunks(self._source, self._options, needed))):
            if above + table.rows > self._rows:
                raise InputError(f"{self._where} was changed while it was being read")
            table.is_whole = False
            cells = Cells(table, options, precedents=self._precedents)
            found = self._read_chunk(cells, spill)
            found["rows"] = (found["rows"] + above).astype(np.min_scalar_type(-self._rows - 1))
            for name, own in found.items():
                if name not in arrays:
                    arrays[name] = np.empty((self._rows, *own.shape[1:]), own.dtype)
                arrays[name][count : count + len(own)] = own
            above += table.rows
            count += len(found["rows"])
            del table, cells, found  # Or two chunks would be held while the next is read.
        for gaps in self._gaps:
            gaps.report()
        return {name: own[:count] for name, own in arrays.items()}

    def _read_chunk(self, cells: Cells, spill: Spill[list[np.ndarray]]) -> dict[str, np.ndarray]:
        table = cells.raw_table
        numbers = [own.column.name for own in self._inputs if own.column.kind == "number"]
        cells.read_plainly([table.find(name, "") for name in numbers])
        found = {}
        is_used = np.ones(table.rows, bool)
        if weight := self._learner.weight_column:
            index = table.find(weight.name, "")
            found["weights"] = roles.read_weights(cells, index, weight.spelling).values
            is_used = found["weights"] > 0
        targets = []
        for column, gaps in zip(self._targets, self._gaps, strict=True):
            index = table.find(column.name, "")
            classes = self._classes
            own = (
                classes.numbers(cells, index) if classes else measures(cells, index, column).values
            )
            gaps.add(cells, index, ~np.isnan(own))
            is_used &= ~np.isnan(own)
            targets.append(own)
        rows = np.flatnonzero(is_used)
        if not len(rows):
            return {"rows": rows}
        found = {name: own[rows] for name, own in found.items()} | {"rows": rows}
        if targets:
            each = np.stack(targets, 1)[rows]
            found["y"] = each[:, 0].astype(np.int32) if self._classes else each
        values = [own.values(cells, rows) for own in self._inputs]
        spill.add(values)
        return found | self._split.of_chunk(cells, values, rows, found.get("y"))

    def _table(self, count: int) -> Table:
        """Return what the model stores: the sample's measures, with the counts of all rows."""
        columns = [own.counted(self._options.features == "rich") for own in self._inputs]
        notices.describe(columns, [own.gaps for own in self._inputs])
        values = [
            recoded(own, _places(census.column, column))
            for own, census, column in zip(self._values, self._inputs, columns, strict=True)
        ]
        found: TableValues = self._learner.finished(columns, values)
        scale = count / len(values[0])
        table = found.table
        if table.features:
            rows = round(scale * table.features.rows)
            table = replace(table, features=replace(table.features, rows=rows))
        some = self._learner.cells.raw_table
        table = completed(found._replace(table=table), some, self._options).table
        inputs, targets = (
            tuple(replace(own, profile=_scaled(own.profile, scale)) for own in each)
            for each in (table.columns, table.targets)
        )
        target = targets[0] if targets else None
        return replace(table, columns=inputs, target=target, more_targets=targets[1:], sampled=True)

    def _stored(self, table: Table, spill: Spill[list[np.ndarray]]) -> StoredFeatures:
        places = {folded(own.column.name): place for place, own in enumerate(self._inputs)}
        if lacking := [own.name for own in table.columns if folded(own.name) not in places]:
            raise InputError(f"the run has learnt from {lacking[0]!r}, which is now left out")
        order = [places[folded(column.name)] for column in table.columns]
        pairs = zip(order, table.columns, strict=True)
        recodings = [(place, self._inputs[place].recoding(column)) for place, column in pairs]
        features = StoredFeatures(table.width)
        for values in spill:
            own = [recoded(values[place], recoding) for place, recoding in recodings]
            features.extend(Features(table, own, training=True))
        return features


def _places(old: Column, new: Column) -> np.ndarray | None:
    return Vocabulary(new.categories).places(old.categories) if old.kind == "category" else None


def _scaled(profile: Profile | None, scale: float) -> Profile | None:
    """Return the profile of a sample with the counts of a table that is so many times as long."""
    if profile is None:
        return None
    counts = ("rows", "missing", "unlisted", "zeros")
    scaled = {name: int(scale * getattr(profile, name)) for name in counts}
    return replace(profile, **scaled, ratios=_scaled(profile.ratios, scale))
