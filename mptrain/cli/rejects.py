"""The file of --rejects, and the empty predictions of the rows that it lists."""

import argparse
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from mptrain.api.tasks import task_of_model
from mptrain.cli.common import Parser
from mptrain.cli.outputs import head_rows
from mptrain.cli.writers import Write, form_of, output_file, table_writer
from mptrain.data.pipes import Pipe
from mptrain.data.tables.faults import Reject
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Columns
from mptrain.net.model import Model
from mptrain.runtime.guard import check_replaceable

HEADER = ["line", "row", "column", "reason", "text", "file"]

log = logging.getLogger("mptrain")


def add_rejects_flag(parser: Parser) -> None:
    text = "write a table's unreadable rows there, each with its line and reason, and go on"
    parser.add_argument("--rejects", type=Path, metavar="FILE", help=text)
    parser.add_overwrite()


class Rejects:
    """Without the flag it takes no rows, and changes nothing."""

    def __init__(self, flags: argparse.Namespace, model: Model) -> None:
        self.count = 0
        self._path: Path | None = flags.rejects
        self._is_of_pipe = isinstance(flags.data, Pipe)
        self._write: Write
        # The rows whose predictions are yet to come, and how many predictions have passed.
        self._waiting: deque[int] = deque()
        self._passed = 0
        self._is_predicted = hasattr(flags, "out")
        if not self._path:
            return
        task_of_model(model).check_use("--rejects")
        if not model.preprocessing.has_rows:
            raise InputError("--rejects is for tables: --skip-bad leaves out unreadable images")
        if not self._path.parent.is_dir():
            raise InputError(
                f"--rejects must name a file in a folder that exists, not {self._path}"
            )
        check_replaceable("--rejects", [self._path], _is_own, flags.overwrite)

    @property
    def facts(self) -> dict[str, int]:
        return {"rejected": self.count} if self._path else {}

    @contextmanager
    def written(self) -> Iterator[None]:
        """Keep the file open. Behind a pipe, which may never end, it is written in place."""
        if not (path := self._path):
            yield
            return
        form = form_of(path)
        with ExitStack() as stack:
            in_place = self._is_of_pipe and form != "parquet"
            file = stack.enter_context(open(path, "wb") if in_place else output_file(path))  # noqa: SIM115
            self._write = stack.enter_context(table_writer(file, form))
            self.add([])
            yield
        if self.count:
            rows = "1 row that" if self.count == 1 else f"{self.count:,} rows that"
            log.warning(f"wrote {rows} could not be read to {path}")

    def add(self, rejects: list[Reject]) -> None:
        self.count += len(rejects)
        if self._is_predicted:
            self._waiting += (own.row for own in rejects)
        lines = np.array([own.line for own in rejects], np.int64)
        rows = np.array([own.row + 1 for own in rejects], np.int64)
        texts = [[getattr(own, name) or None for own in rejects] for name in HEADER[2:]]
        self._write(list(zip(HEADER, [lines, rows, *texts], strict=True)))

    def emptied(self, parts: Iterable[Columns], ids: int) -> Iterator[Columns]:
        """Yield the parts with no results in the rejected rows. The first `ids` columns stay."""
        for columns in parts:
            if places := self._next_places(len(columns[0][1])):
                columns[ids:] = [(name, _without(cells, places)) for name, cells in columns[ids:]]
            yield columns

    def with_nan(self, batches: Iterable[PredictionBatch]) -> Iterator[PredictionBatch]:
        for batch in batches:
            if places := self._next_places(len(batch)):
                batch.outputs[places] = np.nan
            yield batch

    def _next_places(self, count: int) -> list[int]:
        """Return the places of the rejected rows among the next so many."""
        places = []
        while self._waiting and self._waiting[0] < self._passed + count:
            places.append(self._waiting.popleft() - self._passed)
        self._passed += count
        return places


def _without(cells: Iterable[object], places: list[int]) -> np.ndarray | list[object]:
    if isinstance(cells, np.ndarray):
        return np.ma.masked_array(cells, np.isin(np.arange(len(cells)), places))
    emptied = list(cells)
    for place in places:
        emptied[place] = None
    return emptied


def _is_own(path: Path) -> bool:
    return head_rows(path)[:1] == [HEADER]
