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
from mptrain.runtime.segment import new_array

FIND_UNNAMED = "mptrain.online.kernels.expand:find_unnamed"


class Namer:
    """Finds the names of features. It borrows the workspace's scratch, so workers must be idle."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._words = np.empty(0, np.int32)
        self._spans = np.empty(0, np.int32)
        self._named = np.zeros(len(workspace.model.table) // 8 + 1, np.uint8)
        self._ngrams = workspace.model.hyperparameters.ngram_lengths()
        self._dropped = workspace.model.hyperparameters.dropped()
        self.names: dict[int, bytes] = {}

    def _parse(self, buffer: BatchBuffer, index: int) -> int:
        chunk = buffer.chunks[index : index + 1].copy().view(np.int64)
        given = {"syntax": self._workspace.arrays["syntax"], "source": buffer.arrays["source"]}
        parse = load_kernel(KERNELS["parse"])
        while True:
            room = len(self._words)
            size = parse(**given, chunk=chunk, out=self._words, room=room, spans=self._spans)
            if size >= 0:
                return size
            self._words = new_array(
                (2 * room + CHUNK_BYTES,), np.int32, "parsed lines", shared=False
            )
            self._spans = np.empty_like(self._words)

    def _names(self, text: Any, start: int) -> list[bytes]:
        """Return the names of the example at word `start`, in the order of `expand`'s list."""
        runs_end = start + int(self._words[start:][:EXAMPLE_WORDS].view(EXAMPLE)["tag_start"][0])
        # Each feature's namespace and own name, by namespace index.
        prefixes: dict[str, list[bytes]] = {}
        features: dict[str, list[bytes]] = {}
        run = start + EXAMPLE_WORDS
        while run < runs_end:
            count, namespace_index = divmod(int(self._words[run]), layout.NAMESPACE_INDICES)
            first, *spans = self._spans[run : run + 1 + 2 * count].tolist()
            run += 1 + 2 * count
            if self._dropped[namespace_index]:
                continue
            letter = chr(namespace_index)
            prefix = b""
            if letter != " ":
                prefix = text[first : spans[0]].split()[0].split(b":")[0] + b"^"
            prefixes.setdefault(letter, []).extend([prefix] * count)
            for begin, end in zip(spans[::2], spans[1::2], strict=True):
                name, chained, value = text[begin:end].partition(b":")
                if chained:
                    name += b"^" + value.strip()
                features.setdefault(letter, []).append(name)
        for letter, plain in features.items():
            features[letter] = [
                prefixes[letter][at] + b"^".join(plain[at : at + length])
                for length in range(1, self._ngrams[ord(letter)] + 1)
                for at in range(len(plain) - length + 1)
            ]
        names = list(itertools.chain(*features.values()))
        if self._workspace.settings.constant:
            names.append(b"Constant")
        for terms in self._workspace.interactions:
            factors = [
                itertools.combinations_with_replacement(
                    features.get(letter, []), len(list(repeats))
                )
                for letter, repeats in itertools.groupby(terms)
            ]
            names += [b"*".join(itertools.chain(*parts)) for parts in itertools.product(*factors)]
        return names

    def examples(
        self, buffer: BatchBuffer, all_of_them: bool
    ) -> Iterator[tuple[list[bytes], Any, Any]]:
        """Yield names, slots and values, of all examples or of those with a new slot."""
        workspace = self._workspace
        find = load_kernel(FIND_UNNAMED)
        for index in range(buffer.batch.chunks):
            size = self._parse(buffer, index)
            at = np.zeros(1, np.int64)
            while True:
                scratch = workspace.arrays["scratches"]
                capacity = int(workspace.settings.capacity)
                given = {name: workspace.arrays[name] for name in ("settings", "interactions")}
                named = None if all_of_them else self._named
                count = find(
                    **given, scratch=scratch, examples=self._words, size=size, named=named, at=at
                )
                if count < 0:
                    break
                if count > capacity:
                    try:
                        workspace.make_room(count)
                    except TooWide:
                        return  # The learner will refuse it, and knows its line.
                    continue
                listed = scratch[workspace.settings.scratch_words - 2 * capacity :]
                values = listed[capacity:][:count].view(np.float32)
                yield self._names(buffer.text, int(at[0])), listed[:count].copy(), values.copy()
                at += self._words[at[0]]

    def remember(self, buffer: BatchBuffer) -> None:
        """Keep the first name of each slot. A class after the first is `name[offset]`, and a
        factor is `lrq^name^number`."""
        model = self._workspace.model
        class_slots = model.hyperparameters.class_slots
        forms = [b"%s", *(b"lrq^%%s^%d" % number for number in range(1, class_slots))]
        forms += [
            form + b"[%d]" % offset for offset in range(1, len(model.normalizers)) for form in forms
        ]
        for names, slots, _ in self.examples(buffer, all_of_them=False):
            for name, slot in zip(names, slots.tolist(), strict=True):
                if slot not in self.names:
                    for offset, form in enumerate(forms):
                        self.names[slot + offset] = form % name

    def audit(self, buffer: BatchBuffer) -> list[bytes]:
        """Return a line of features for each class, for a buffer of one line not yet learned."""
        model = self._workspace.model
        settings = self._workspace.settings
        lines = []
        for names, slots, values in self.examples(buffer, all_of_them=True):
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
        """Return each class's score for the example that was learned last."""
        scores = self._workspace.arrays["scratches"][layout.SCRATCH_WORDS :].view(np.float32)
        return scores[: len(self._workspace.model.normalizers)].tolist()

    def last_tag(self) -> bytes:
        """Return the tag of the line that was audited last."""
        example = layout.Record(self._words, EXAMPLE)
        return self._words[example.tag_start :].view(np.uint8)[: example.tag_length].tobytes()


class Named:
    """A source of text whose names are noted, or audited a line at a time, as it is learned."""

    def __init__(self, text: Any, namer: Namer, remember: bool, audit: Any) -> None:
        self._text = text
        self._namer = namer
        self._remember = remember
        self._write = audit
        self._lines: list[bytes] = []
        self._audited: list[bytes] = []
        self.size: int | None = text.size
        self.position = 0

    def _print_audit(self) -> None:
        for score, features in zip(self._namer.last_scores(), self._audited, strict=False):
            tag = self._namer.last_tag()
            number = b"%.*f" % (0 if score.is_integer() else 6, score)
            heading = number + b" " + tag if tag else number
            self._write(heading + b"\n" + features + b"\n")
        self._audited = []

    def fill(self, buffer: BatchBuffer, wait: bool) -> bool:
        if not wait:
            return False
        self._print_audit()
        if not self._lines:
            if not self._text.fill(buffer, wait):
                return False
            self.position = self._text.position
            if self._remember:
                self._namer.remember(buffer)
            if self._write:
                end = buffer.chunks["end"][buffer.batch.chunks - 1]
                self._lines = buffer.text[: end - 1].split(b"\n")[::-1]
        if self._write:
            line = self._lines.pop() + b"\n"
            buffer.room(len(line))[: len(line)] = line
            buffer.load_lines(len(line))
            self._audited = self._namer.audit(buffer)
        return True
