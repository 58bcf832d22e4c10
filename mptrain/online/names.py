"""Feature names, for --audit and --invert_hash. Kernels say where each name is in the text."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.io.batch import CHUNK_BYTES, BatchBuffer
from mptrain.online.layout import EXAMPLE, EXAMPLE_WORDS, GRADIENTS, WEIGHT
from mptrain.online.pipeline import KERNELS
from mptrain.online.workspace import TooWide, Workspace
from mptrain.runtime.cache import load_kernel

FIND_UNNAMED = "mptrain.online.kernels.expand:find_unnamed"


class Namer:
    """It borrows the workspace's scratch, so workers must be idle."""

    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._words = self._spans = np.empty(0, np.int32)
        self._named = np.zeros(len(space.model.table) // 8 + 1, np.uint8)
        self._ngrams = space.model.hyperparameters.ngram_lengths()
        self._dropped = space.model.hyperparameters.dropped()
        self.names: dict[int, bytes] = {}

    def _parse(self, tray: BatchBuffer, index: int) -> int:
        chunk = tray.chunks[index : index + 1].copy().view(np.int64)
        given = {"syntax": self._space.arrays["syntax"], "source": tray.arrays["source"]}
        parse = load_kernel(KERNELS["parse"])
        while True:
            room = len(self._words)
            size = parse(**given, chunk=chunk, out=self._words, room=room, spans=self._spans)
            if size >= 0:
                return size
            self._words, self._spans = np.empty((2, 2 * room + CHUNK_BYTES), np.int32)

    def _names(self, text: Any, start: int) -> list[bytes]:
        """Of the example at word `start`, in the order in which `expand` lists its features."""
        runs_end = start + int(self._words[start:][:EXAMPLE_WORDS].view(EXAMPLE)["tag_start"][0])
        spaces: dict[str, list[bytes]] = {}
        groups: dict[str, list[bytes]] = {}
        run = start + EXAMPLE_WORDS
        while run < runs_end:
            count, group = divmod(int(self._words[run]), 256)
            first, *spans = self._spans[run : run + 1 + 2 * count].tolist()
            run += 1 + 2 * count
            if self._dropped[group]:
                continue
            space = b"" if group == 32 else text[first : spans[0]].split()[0].split(b":")[0] + b"^"
            spaces.setdefault(chr(group), []).extend([space] * count)
            for begin, end in zip(spans[::2], spans[1::2], strict=True):
                name, chained, value = text[begin:end].partition(b":")
                groups.setdefault(chr(group), []).append(
                    name + b"^" + value.strip() if chained else name
                )
        for letter, plain in groups.items():
            groups[letter] = [
                spaces[letter][at] + b"^".join(plain[at : at + length])
                for length in range(1, self._ngrams[ord(letter)] + 1)
                for at in range(len(plain) - length + 1)
            ]
        names = list(itertools.chain(*groups.values()))
        names += [b"Constant"] * int(self._space.settings.constant)
        for terms in self._space.interactions:
            factors = [
                itertools.combinations_with_replacement(groups.get(letter, []), len(list(repeats)))
                for letter, repeats in itertools.groupby(terms)
            ]
            names += [b"*".join(itertools.chain(*parts)) for parts in itertools.product(*factors)]
        return names

    def examples(
        self, tray: BatchBuffer, all_of_them: bool
    ) -> Iterator[tuple[list[bytes], Any, Any]]:
        """Names, slots and values: of every example, or of those with a slot not seen before."""
        space, find = self._space, load_kernel(FIND_UNNAMED)
        for index in range(tray.batch.chunks):
            size, at = self._parse(tray, index), np.zeros(1, np.int64)
            while True:
                desk, capacity = space.arrays["desks"], int(space.settings.capacity)
                given = {name: space.arrays[name] for name in ("settings", "crosses")}
                named = None if all_of_them else self._named
                count = find(
                    **given, desk=desk, examples=self._words, size=size, named=named, at=at
                )
                if count < 0:
                    break
                if count > capacity:
                    try:
                        space.make_room(count)
                    except TooWide:
                        return  # The learner will refuse it, and knows its line.
                    continue
                listed = desk[space.settings.desk_words - 2 * capacity :]
                values = listed[capacity:][:count].view(np.float32)
                yield self._names(tray.text, int(at[0])), listed[:count].copy(), values.copy()
                at += self._words[at[0]]

    def remember(self, tray: BatchBuffer) -> None:
        """Keep the first name of each slot. A class after the first is `name[offset]`."""
        for names, slots, _ in self.examples(tray, all_of_them=False):
            for name, slot in zip(names, slots.tolist(), strict=True):
                if slot not in self.names:
                    self.names[slot] = name
                    for offset in range(1, len(self._space.model.normalizers)):
                        self.names[slot + offset] = b"%s[%d]" % (name, offset)

    def audit(self, tray: BatchBuffer) -> list[bytes]:
        """For a tray of one line that is not learned yet, a line of features for each class."""
        model, settings, lines = self._space.model, self._space.settings, []
        for names, slots, values in self.examples(tray, all_of_them=True):
            for offset in range(len(model.normalizers)):
                rows = model.table[slots + offset]
                weights = model.regularized(rows[:, WEIGHT])
                with np.errstate(all="ignore"):
                    order = np.argsort(-np.abs(weights * values), kind="stable")
                items = []
                for at in order.tolist():
                    items.append(b"\t%s:%d" % (names[at], slots[at] + offset))
                    items.append(b":%g:%g" % (values[at], weights[at]))
                    if settings.adaptive and settings.training:
                        items.append(b"@%g" % rows[at, GRADIENTS])
                lines.append(b"".join(items))
        return lines

    def last_scores(self) -> list[float]:
        """Of the example that was learned last, for each class."""
        scores = self._space.arrays["desks"][layout.SCRATCH_WORDS :].view(np.float32)
        return scores[: len(self._space.model.normalizers)].tolist()

    def last_tag(self) -> bytes:
        """Of the line that was audited last."""
        example = layout.record_at(self._words, EXAMPLE)
        return self._words[example.tag_start :].view(np.uint8)[: example.tag_length].tobytes()


class Named:
    """A source of text whose names are noted, or audited a line at a time, as it is learned."""

    def __init__(self, text: Any, namer: Namer, remember: bool, audit: Any) -> None:
        self._text, self._namer, self._remember, self._write = text, namer, remember, audit
        self._lines: list[bytes] = []
        self._audited: list[bytes] = []
        self.size: int | None = text.size
        self.position = 0

    def _print_audit(self) -> None:
        for score, features in zip(self._namer.last_scores(), self._audited, strict=False):
            tag = self._namer.last_tag()
            number = b"%.*f" % (0 if score.is_integer() else 6, score)
            self._write(number + b" " * bool(tag) + tag + b"\n" + features + b"\n")
        self._audited = []

    def fill(self, tray: BatchBuffer, wait: bool) -> bool:
        if not wait:
            return False
        self._print_audit()
        if not self._lines:
            if not self._text.fill(tray, wait):
                return False
            self.position = self._text.position
            if self._remember:
                self._namer.remember(tray)
            if self._write:
                end = tray.chunks["end"][tray.batch.chunks - 1]
                self._lines = tray.text[: end - 1].split(b"\n")[::-1]
        if self._write:
            line = self._lines.pop() + b"\n"
            tray.room(len(line))[: len(line)] = line
            tray.load_lines(len(line))
            self._audited = self._namer.audit(tray)
        return True
