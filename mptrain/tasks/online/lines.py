"""The reader of a model that was learned from Vowpal Wabbit's text. A namespace is a column."""

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from mptrain.data.paths import Source
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.chunking import ChunkSize, chunk_sizes
from mptrain.data.tables.columns import Column
from mptrain.data.tables.faults import Fault, Origin
from mptrain.errors import InputError
from mptrain.online import layout
from mptrain.online.io.source import Text
from mptrain.online.line_scorer import Lines, LineScorer
from mptrain.online.model.history import chances_of
from mptrain.online.model.state import Model as SparseModel
from mptrain.tasks.online.reader import Chunk, CodedCells, OnlineReader
from mptrain.tasks.online.text import WANTED, opened, wants_tags, where_of

NAME = re.compile(rb"[^ \t:\r]*")
# What explanations call the namespace without a name, and a line's initial value.
NAMELESS = "(no name)"
INITIAL = "(initial)"
# A chunk's text is kept for --rejects and explanations, so its bytes count so many times.
TEXT_COST = 4
# Of lines × namespaces that are told apart at a time.
MAX_CELLS = 2**24


class LineReader(OnlineReader):
    noun = "lines"
    blank = b""

    def __init__(self, sparse: SparseModel) -> None:
        super().__init__(sparse)
        count = sparse.hyperparameters.oaa
        first = abs(int(sparse.state.first_class))
        self.classes = tuple(range(first, first + count)) if count else _two_labels(sparse)
        self.positive = 1 if len(self.classes) == 2 else None

    @functools.cached_property
    def _scorer(self) -> LineScorer:
        return LineScorer(self.sparse)

    def chunks(
        self, source: Source, read_options: ReadOptions, first: ChunkSize | None
    ) -> Iterator[Chunk]:
        where = where_of(source)
        with ExitStack() as files:
            batches = self._batches(opened(source, files), where, "y" in read_options.wanted)
            pieces = _joined(batches, first) if first else ((own, False) for own in batches)
            start = 0
            for lines, is_whole in pieces:
                yield self._chunk(lines, start, where, is_whole, read_options)
                start += len(lines.examples)

    def _batches(self, text: Text, where: str, with_labels: bool) -> Iterator[Lines]:
        start = 0
        is_vetted = False

        def place(line: int) -> str:
            return f"{where}, line {start + line}"

        while True:
            with self.lock:
                lines = self._scorer.next_batch(text, place, with_labels)
            if lines is None:
                return
            is_vetted = is_vetted or _vetted(lines, where)
            start += len(lines.examples)
            yield lines

    def _chunk(
        self, lines: Lines, start: int, where: str, is_whole: bool, read_options: ReadOptions
    ) -> Chunk:
        """Return the lines that are examples. `start` is the number of lines before these."""
        places = np.flatnonzero(lines.examples["form"] >= layout.UNLABELED)
        examples = lines.examples[places]
        reasons = dict(
            zip(
                np.searchsorted(places, list(lines.faults)).tolist(),
                lines.faults.values(),
                strict=True,
            )
        )
        targets = weights = None
        if "y" in read_options.wanted:
            targets, unknown = self._targets(examples)
            reasons = unknown | reasons
            weights = examples["importance"].astype(np.float64)
        if reasons and not read_options.on_rejects:
            row = min(reasons)
            raise InputError(f"{where}, line {start + places[row] + 1}: {reasons[row]}")
        texts = functools.cache(lambda: lines.text.split(b"\n"))

        def origin(row: int) -> Origin:
            text = texts()[places[row]].rstrip(b"\r").decode(errors="replace")
            return Origin(start + int(places[row]) + 1, text)

        def tags(rows: np.ndarray) -> list[str] | None:
            if not wants_tags(read_options):
                return None
            ends = lines.examples["tag_length"].cumsum()[places[rows]]
            spans = zip((ends - examples["tag_length"][rows]).tolist(), ends.tolist(), strict=True)
            return [lines.tags[begin:end].decode(errors="replace") for begin, end in spans]

        def contents(rows: np.ndarray) -> np.ndarray:
            pairs = zip(places[rows].tolist(), examples["initial"][rows].tolist(), strict=True)
            return np.array([_content(texts()[place], initial) for place, initial in pairs], object)

        faults = {row: Fault(reason) for row, reason in reasons.items()}
        weights = None if weights is None or (weights == 1).all() else weights
        outputs = self._outputs(lines.scores[places])
        return Chunk(outputs, targets, weights, faults, is_whole, origin, tags, contents)

    def _targets(self, examples: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
        """Return the class numbers or values, and what is wrong with each label of no class."""
        labels = np.where(examples["form"] == layout.LABELED, examples["label"], np.nan)
        labels = labels.astype(np.float64)
        if not self.classes:
            is_wrong = (labels < 0) & self.is_rate
            cause = "is no count"
            targets = labels
        else:
            is_numbered = bool(self.sparse.hyperparameters.oaa)
            targets = (
                labels - int(self.classes[0]) if is_numbered else np.where(labels == -1, 0, labels)
            )
            is_wrong = ~np.isin(targets, np.arange(len(self.classes))) & ~np.isnan(labels)
            between = "to" if len(self.classes) > 2 else "and"
            cause = (
                f"is none of the model's classes, {self.classes[0]} {between} {self.classes[-1]}"
            )
        rows = np.flatnonzero(is_wrong).tolist()
        return targets, {row: f"the label {labels[row]:g} {cause}" for row in rows}

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        recipe = self.sparse.hyperparameters
        if not self.classes:
            return np.exp(scores) if self.is_rate else scores
        if recipe.oaa:
            chances = chances_of(scores, recipe, -1)
            return (chances / chances.sum(1, keepdims=True)).astype(np.float32)
        chances = chances_of(scores[:, 0], recipe, int(self.classes[0]))
        return np.stack([1 - chances, chances], 1).astype(np.float32)

    def as_columns(
        self, contents: np.ndarray, known: Sequence[Column] = ()
    ) -> tuple[tuple[Column, ...], list[np.ndarray]]:
        names = [INITIAL, *(column.name for column in known)]
        cells = {name: np.full(len(contents), b"", object) for name in names}
        for row, content in enumerate(contents.tolist()):
            cells[INITIAL][row], *namespaces = content.split(b"|")
            for text in namespaces:
                name = NAME.match(text)[0].decode(errors="replace") or NAMELESS  # type: ignore[index]
                if name not in cells:
                    if len(cells) * len(contents) > MAX_CELLS:
                        raise InputError(
                            f"the lines have over {len(cells):,} namespaces to explain"
                        )
                    cells[name] = np.full(len(contents), b"", object)
                cells[name][row] += b"|%b " % text.rstrip()
        is_used = any(column.name == INITIAL for column in known) or any(cells[INITIAL])
        order = dict.fromkeys([*names[1:], *cells])
        columns = tuple(Column(name, "text") for name in order if is_used or name != INITIAL)
        return columns, [cells[column.name] for column in columns]

    def outputs_of(
        self, columns: Sequence[Column], cells: Sequence[CodedCells], read_options: ReadOptions
    ) -> np.ndarray:
        order = sorted(range(len(columns)), key=lambda place: columns[place].name != INITIAL)
        pieces = np.full((len(cells[0].codes), len(columns) + 1), b"|\n", object)
        for place, (distinct, codes) in enumerate(map(cells.__getitem__, order)):
            pieces[:, place] = np.array(distinct, object)[codes]
        with self.lock:
            scores = list(self._scorer.each_scores(b"".join(pieces.ravel().tolist())))
        return self._outputs(np.concatenate(scores))

    def spelt(self, cell: Any) -> str:
        # A namespace's name, or an initial value's label and importance, come first.
        texts = [
            text.split()[1:] if text[:1].strip() else text.split() for text in cell.split(b"|")
        ]
        words = [word for own in texts for word in own]
        return b" ".join(words if cell.startswith(b"|") else words[1:]).decode(errors="replace")


def _two_labels(sparse: SparseModel) -> tuple[int, ...]:
    """Return the labels of a model of two classes, or nothing for a regression."""
    if sparse.history:
        return sparse.history.labels
    return (-1, 1) if sparse.hyperparameters.has_two_classes else ()


def _vetted(lines: Lines, where: str) -> bool:
    """Return whether any of the lines is an example. Refuses them if most have no bar."""
    events = lines.examples["parse_event"][lines.examples["form"] >= layout.UNLABELED]
    if len(events) and 2 * (events == layout.EventCode.NO_BAR).sum() > len(events):
        raise InputError(f"{where} has no '|' in its lines, as in a table, but {WANTED}")
    return bool(len(events))


def _joined(batches: Iterator[Lines], first: ChunkSize) -> Iterator[tuple[Lines, bool]]:
    """Yield the lines in chunks, each with whether it is the only one."""
    coming = next(batches, None)
    for number, size in enumerate(chunk_sizes(first)):
        parts: list[Lines] = []
        count = text_bytes = 0
        while coming and not size.is_reached(count, coming.scores.shape[1], text_bytes):
            parts.append(coming)
            count += len(coming.examples)
            text_bytes += TEXT_COST * len(coming.text)
            coming = next(batches, None)
        if not parts:
            return
        yield Lines.joined(parts), not (number or coming)


def _content(line: bytes, initial: float) -> bytes:
    """Return a line without its label and tag. An initial value needs two numbers before it."""
    _, bar, features = line.partition(b"|")
    return (b"1 1 %.7g " % initial if initial else b"") + bar + features
