"""A run's examples, where they come from a table."""

import functools
import hashlib
import logging
import math
import os
import threading
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from mptrain.data.paths import Source as TableSource
from mptrain.data.tables import notices
from mptrain.data.tables.faults import Fault
from mptrain.data.tables.formats.parts import is_several, list_parts
from mptrain.data.tables.formats.rows import BadRow
from mptrain.data.tables.raw import RawTable, folded
from mptrain.errors import InputError
from mptrain.online.io.batch import BATCH_BYTES
from mptrain.online.io.data import Data
from mptrain.online.io.source import Source, Stopped, Stream
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.options import Options
from mptrain.online.pipeline import kernels_for
from mptrain.online.tables import reading, recipe
from mptrain.online.tables.cells import tolerant
from mptrain.online.tables.delimited import SPLIT
from mptrain.online.tables.encoder import ENCODE, Encoded, Encoder
from mptrain.online.tables.examples import Examples, encoded_chunks
from mptrain.online.tables.sample import Chunks, Sampler, read_head
from mptrain.online.tables.schema import Schema
from mptrain.online.tables.target import find_target
from mptrain.online.vetting import GO_ON, expects_labels
from mptrain.runtime.cache import compile_missing
from mptrain.runtime.cpus import usable_cores

# So many cells of a pipe are held while a rare class is sought.
MAX_HELD_CELLS = 2**23
# No honest columns leave so little of the best constant's loss, in a run with so many rare rows.
SUSPECT_LOSS_SHARE = 0.05
MIN_RARE_ROWS = 20

log = logging.getLogger("mptrain")


def _advising(opened: Chunks) -> Chunks:
    """Return the same chunks. The refusal of a row, such as a cut one, tells how to go on."""

    def chunks() -> Iterator[RawTable]:
        try:
            yield from opened()
        except BadRow as error:
            raise InputError(f"{error}: correct it, or {GO_ON}") from None

    return chunks


class TableData(Data):
    """`stored` is the schema of the model that the run starts from."""

    schema: Schema

    def __init__(
        self, options: Options, stored: Schema | None, stop: threading.Event, files: ExitStack
    ) -> None:
        recipe.check_flags(options)
        super().__init__(options, (0, 1), stop, files)
        compile_missing([ENCODE, *kernels_for(Hyperparameters(), options).values(), SPLIT])
        self.name = self.path or "stdin"
        self.expected_bytes = BATCH_BYTES
        self._parts: list[Path] = []
        self._source = self._table_source()
        self.live = isinstance(self._source, reading.StreamedPipe)
        self._read_options = recipe.read_options_of(options)
        if options.lenient:
            self._read_options = tolerant(self._read_options)
        self._chunks: Iterator[RawTable] = iter(())
        self._held: deque[RawTable] = deque()  # Those that have been taken from `_chunks` already.
        ordered = [flag for flag, value in recipe.order_flags(options).items() if value]
        self._may_shuffle = not (ordered or self.live)
        self._shuffles = "shuffle" in options.table
        self.how_to_shuffle = "give --shuffle" + "".join(f", without {own}" for own in ordered)
        if not stored and self._source is None:
            raise InputError("--target needs a table: name it in -d")
        try:
            if stored:
                self._continue(stored)
            else:
                self._begin()
        except Stopped:
            raise KeyboardInterrupt from None  # There is nothing to save.
        # The number of unreadable cells, and the first one's description, by column.
        self._faults: Counter[str | None] = Counter()
        self._first_faults: dict[str | None, str] = {}
        self._lacks_target = False

    def _open(self) -> Stream:
        return self._files.enter_context(Stream(os.devnull, self._stop))

    def _table_source(self) -> TableSource | None:
        path = self.path
        if path == os.devnull or (not path and self.options.no_stdin):
            return None
        if path and is_several(Path(path)):
            self._parts = list_parts(Path(path))
            if not self._parts:
                raise InputError(f"{path} has no table in it")
            self.inputs += [("--data", str(part)) for part in self._parts]
            return path
        stream = self._files.enter_context(Stream(path, self._stop))
        return (
            path if path and stream.size is not None else reading.StreamedPipe(stream, self._stop)
        )

    def _continue(self, stored: Schema) -> None:
        options = self.options
        self.schema, self.options = recipe.continued_recipe(stored, options, self._read_options)
        if self._source is None:
            return
        name = self.schema.target.name
        told = reading.options_for(self.schema, self._read_options)
        needed = [name] if self._read_options.target else []
        opened = _advising(
            functools.partial(reading.model_chunks, self._source, self.schema, told, needed)
        )
        self._chunks = opened()
        if self._may_shuffle and not self._shuffles:
            told = replace(told, target_kind="classes" if stored.classes else "numbers")
            sampler = Sampler(self._again(opened), name, told, len(stored.classes), self.live)
            self._shuffles = sampler.is_sorted(self._head())
            self._tell_if_sorted()

    def _begin(self) -> None:
        told = self._read_options
        opened = _advising(functools.partial(reading.new_chunks, self._source, told))
        self._chunks = opened()
        head = self._head()
        name = head.names[find_target(head, told)]
        sampler = Sampler(
            self._again(opened), name, told, self.options.learning.get("oaa"), self.live
        )
        sample = sampler.sample(head, self._may_shuffle)
        self.schema, self.options = recipe.new_recipe(sample, self.options, told, self.live)
        self._shuffles |= sample.is_sorted
        self._tell_if_sorted()

    def _head(self) -> RawTable:
        head, held = read_head(self._chunks)
        self._held.extend(held)
        return head

    def _again(self, opened: Chunks) -> Chunks:
        """Return a function that yields the chunks from the start: a pipe's while there is room."""

        def of_file() -> Iterator[RawTable]:
            return map(self._unless_stopped, notices.quietly(opened()))

        def of_pipe() -> Iterator[RawTable]:
            yield from list(self._held)
            cells = sum(table.rows * len(table.names) for table in self._held)
            while cells < MAX_HELD_CELLS and (table := next(self._chunks, None)):
                self._held.append(table)
                cells += table.rows * len(table.names)
                yield table

        return of_pipe if self.live else of_file

    def _unless_stopped(self, table: RawTable) -> RawTable:
        if self._stop.is_set():
            raise Stopped
        return table

    def _tell_if_sorted(self) -> None:
        if self._shuffles and "shuffle" not in self.options.table:
            log.info(f"{self.name} is sorted by {self.schema.target.name!r}: shuffling its rows")

    def place(self, line: int) -> str:
        return f"{self.name}, {'shuffled ' if self._shuffles else ''}row {line}"

    def _has_text(self) -> bool:
        return self._source is not None

    def _table_key(self) -> str:
        told = replace(self._read_options, on_rejects=None)
        states = {path: os.stat(path) for path in self._parts}
        parts = [(path, own.st_size, own.st_ctime_ns) for path, own in states.items()]
        flags = self.options.lenient, self._shuffles
        described = msgspec.json.encode([self.schema, told, flags, repr(parts)])
        return hashlib.sha256(described).hexdigest()

    def _examples(self, hyperparameters: Hyperparameters, first: bool) -> Source:
        return Examples(self._files.enter_context(closing(self._blocks())))

    def _is_paused(self) -> bool:
        source = self._source
        return isinstance(source, reading.StreamedPipe) and source.is_paused and not self._held

    def _all_chunks(self) -> Iterator[RawTable]:
        while self._held:
            yield self._held.popleft()
        yield from self._chunks

    def _encoded(self) -> Generator[tuple[RawTable, Encoded] | None, None, None]:
        told = reading.options_for(self.schema, self._read_options)
        encoder = Encoder(self.schema, tolerant(told), labels=True)
        workers = self.options.workers or usable_cores()
        each = encoded_chunks(self._all_chunks(), encoder.encode, workers, self._is_paused)
        with closing(each):
            for done in each:
                if done:
                    table, encoded = done
                    self._check_target(table)
                    for row, fault in [*table.faults.items(), *encoded.faults]:
                        self._note(table, row, fault)
                yield done

    def _blocks(self) -> Generator[np.ndarray | None, None, None]:
        with closing(self._encoded()) as each:
            if not self._shuffles:
                for done in each:
                    yield from done[1].blocks if done else [None]
                return
            from mptrain.online.tables.shuffling import shuffled

            pairs = filter(None, each)
            yield from shuffled((self._unless_stopped(table).rows, own) for table, own in pairs)

    def _check_target(self, table: RawTable) -> None:
        name = self.schema.target.name
        if table.has(name) or table.omits_empty:
            return
        if self._read_options.target or (self.options.model_files and not self.options.testonly):
            table.find(name, "to learn from")
        self._lacks_target = True

    def _note(self, table: RawTable, row: int, fault: Fault) -> None:
        """Count a cell that cannot be read, or refuse it if it spoils the row's label."""
        options = self.options
        self._faults[fault.column] += 1
        if fault.column in self._first_faults:
            return
        cell = f"in {fault.column!r}, {fault.reason}" if fault.column else fault.reason
        cause = f"{table.where}, {table.row_name(row)}: {cell}"
        self._first_faults[fault.column] = cause
        is_label = self._is_label(fault.column)
        if options.strict_parse or (is_label and not (options.testonly or options.lenient)):
            remedy = "correct it, or name it in --missing"
            if self.schema.classes and fault.column == self.schema.target.name:
                cause = cause.replace("the training data lacks", "the first rows lack")
                if not options.initial_regressor:
                    remedy += ", or give the number of all classes in --oaa"
            raise InputError(f"{cause}: {remedy}" + (f", or {GO_ON}" if is_label else ""))

    def _is_label(self, name: str | None) -> bool:
        roles = (self.schema.target, self.schema.weight)
        return any(column and folded(column.name) == folded(name or "") for column in roles)

    def review(self, totals: Any) -> None:
        faulty = {folded(name) for name in self._faults if name}
        if not self.options.testonly:
            columns = self.schema.columns
            noted = (replace(c, has_texts=True) if folded(c.name) in faulty else c for c in columns)
            self.schema = replace(self.schema, columns=tuple(noted))
        for column, cause in self._first_faults.items():
            outcome = "took such cells for categories"
            if not column or self._is_label(column):
                outcome = "such rows are only predicted"
            log.warning(f"warning: {cause}; {outcome} ({self._faults[column]:,} in all)")
        sizes = totals.label_counts
        name = self.schema.target.name
        unlabeled = int(totals.examples - sizes.sum()) - self._faults[name] - self._faults[None]
        if unlabeled > 0 and expects_labels(self.options) and not self._lacks_target:
            log.warning(
                f"warning: {self.name} has rows without {name!r}; "
                f"such rows are only predicted ({unlabeled:,} in all)"
            )
        if self.schema.positive is not None and sizes.sum() - sizes.max() >= MIN_RARE_ROWS:
            share = (1 + totals.label_sum / totals.labeled) / 2 if totals.labeled else 0
            constant = -sum(own * math.log(own) for own in (share, 1 - share) if own > 0)
            if totals.loss < SUSPECT_LOSS_SHARE * constant * totals.labeled:
                log.warning(
                    "warning: the loss is nearly 0, so a column may give the target away: "
                    "`mptrain explain` shows which, and --drop leaves it out"
                )
