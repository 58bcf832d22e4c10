"""Decides, from a sample of a table's rows, what becomes of each column."""

import logging
from collections import Counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables import notices
from mptrain.data.tables.categories import TRUTH_VALUES
from mptrain.data.tables.missing_codes import without_codes
from mptrain.data.tables.parsing.cells import SAMPLE_TEXTS, Cells, Form
from mptrain.data.tables.parsing.forms import MAX_REMARKS
from mptrain.data.tables.raw import Texts, listed
from mptrain.data.tables.roles import read_weights
from mptrain.data.tables.screening import exclusion
from mptrain.data.tables.screening.readings import ColumnFlags, ColumnReader, Reading
from mptrain.errors import InputError
from mptrain.online.tables import leaks, numbers, stamps
from mptrain.online.tables.cells import tolerant
from mptrain.online.tables.sample import Sample
from mptrain.online.tables.schema import Column
from mptrain.online.tables.target import Target
from mptrain.runtime.patterns import deferred

DROPPED = "is named in --drop or --ignore"
NOT_KEPT = "is not named in --keep"
# Hashes and UUIDs. Some are all digits, so that the parsers of numbers would try each one.
HEXADECIMAL = deferred(r"(?i)[0-9a-f-]{6,}")
HEXADECIMAL_LETTER = deferred(r"(?i)[a-df]")
LIST_SEPARATOR = deferred(r"\s*[,;|]\s*")
# Dates that follow the rows' order so closely tell when each was logged. New rows come later.
MIN_LOGGED_CORRELATION = 0.9
# From here on, whole numbers are hashes or keys.
LONG_NUMBER = 1e15
# A column has to have such numbers in this share of its rows. Fewer are codes for a missing value.
MIN_LONG_SHARE = 0.1
# If more texts have one number of items, they are pairs such as "Paris, France", and no lists.
MAX_EQUAL_LISTS = 0.7
# So few texts do well as categories, whatever they mean.
MAX_ODD_TEXTS = 64
# Numbers may have different texts among them in this share of the rows.
MAX_STRAY_SHARE = 0.05

log = logging.getLogger("mptrain")


class Findings(NamedTuple):
    columns: list[Column]
    weight: Column | None
    left_out: dict[str, str]  # The reasons, by name.


def survey(sample: Sample, target: Target, read_options: ReadOptions) -> Findings:
    """Return what to make of the columns, and tell the user."""
    return _Survey(sample, target, read_options).findings()


class _Reader(ColumnReader):
    def _form(self, index: int) -> Form | None:
        """Texts that only look like quantities, as time zones and versions do, are categories."""
        cells = self._cells
        try:
            form = super()._form(index)
        except InputError:
            if len(cells.texts(index).distinct) > MAX_ODD_TEXTS:
                raise
            return None
        if form != "number" or index in self._flags.numeric or cells.plain(index):
            return form
        values = next(iter(cells.readings(index, form).values()))
        is_unread = np.isnan(values) & ~cells.blank(index)
        is_common = is_unread[cells.texts(index).codes].mean() > MAX_STRAY_SHARE
        return None if is_common and is_unread.sum() > MAX_REMARKS else form


class _Survey:
    def __init__(self, sample: Sample, target: Target, read_options: ReadOptions) -> None:
        self._sample = sample
        self._head = head = sample.table
        self._options = read_options
        # A stray text among numbers is learned as a category.
        self._cells = Cells(head, tolerant(read_options))
        self._flags = ColumnFlags.of(head, read_options)
        self._target = target
        is_in_head = target.known.rows < head.rows
        self._rows = target.known.rows[is_in_head]
        self._targets = target.known.values[is_in_head]
        if not len(self._rows):
            self._rows = np.arange(head.rows)
            self._targets = np.zeros(head.rows, np.int32)
        self._telling = leaks.telling(exclusion.Target(self._targets, bool(target.classes)))
        self._bins = numbers.bins_for(head.rows, head.is_whole)
        self._identifiers: list[str] = []

    def findings(self) -> Findings:
        head = self._head
        places = range(len(head.names))
        unused = dict.fromkeys(head.find_all(self._options.drop, "--drop"), DROPPED)
        if kept := head.find_all(self._options.keep, "--keep"):
            unused = dict.fromkeys(set(places) - kept, NOT_KEPT) | unused
        unused[self._target.place] = "is the target"
        weight = self._weight(unused)
        inputs = [place for place in places if place not in unused]
        columns = []
        reasons = {place: why for place, why in sorted(unused.items()) if why == NOT_KEPT}
        for place, reading in self._readings(inputs).items():
            is_screened = place not in self._flags.kept and len(inputs) > 1
            if reason := is_screened and self._reason(place, reading):
                reasons[place] = reason.replace("--keep", "--categorical or --numeric")
            else:
                columns.append(self._column(place, reading))
        shown = {repr(head.names[place]): why for place, why in reasons.items()}
        if not columns:
            why = "".join(f"; {name} {reason}" for name, reason in list(shown.items())[:3])
            raise InputError(f"{head.where} has no column to learn from{why}")
        self._describe(columns)
        notices.report_left_out(shown)
        return Findings(
            columns, weight, {head.names[n]: why for n, why in (unused | reasons).items()}
        )

    def _weight(self, unused: dict[int, str]) -> Column | None:
        if not self._options.weight:
            return None
        place = self._head.find(self._options.weight, "for --weight")
        name = self._head.names[place]
        if place == self._target.place:
            raise InputError(f"{name!r} cannot be both --target and --weight")
        unused[place] = "is the weight"
        return Column(name, "number", read_weights(self._cells, place).spelling)

    def _readings(self, inputs: list[int]) -> dict[int, Reading]:
        """Return each column's kind and values. None of them is left out yet."""
        told = self._flags.categorical | self._flags.numeric | self._flags.text
        untold = [place for place in inputs if place not in told]
        categorical = self._flags.categorical.union(filter(self._is_key, untold))
        flags = self._flags._replace(categorical=categorical, kept=set(inputs))
        readings = _Reader(self._cells, flags, self._rows, None, True).read_all(inputs)
        for place, own in readings.items():
            is_guessed = own.evidence.kind == "category" and place not in categorical
            if is_guessed and _are_lists(self._cells.texts(place).distinct):
                readings[place] = own._replace(evidence=own.evidence._replace(kind="text"))
        return readings

    def _is_key(self, place: int) -> bool:
        """Return whether its cells must be told apart as texts: doubles would round them."""
        if plain := self._cells.plain(place):
            known = plain.values[np.isfinite(plain.values)]
            is_long = np.count_nonzero(abs(known) >= LONG_NUMBER) > MIN_LONG_SHARE * len(known)
            if is_long and not (known % 1).any():
                return not _is_stamp(self._head.names[place], known)
            if not np.isinf(plain.values).any():
                return False
        return self._is_hexadecimal(place)

    def _is_hexadecimal(self, place: int) -> bool:
        if self._cells.iso_dates(place) is not None:
            return False
        texts = list(filter(None, self._cells.texts(place).distinct[:SAMPLE_TEXTS]))
        lettered = sum(1 for text in texts if HEXADECIMAL_LETTER.search(text))
        # 68e91456 is a hash among others of its length.
        is_even = len(set(map(len, texts))) == 1 and not all(map(str.isdigit, texts))
        is_even = is_even and all(map(str.isalnum, texts))
        return (is_even or 2 * lettered > len(texts)) and all(map(HEXADECIMAL.fullmatch, texts))

    def _reason(self, place: int, reading: Reading) -> str | None:
        _, name, kind, values, *_ = reading.evidence
        texts = None
        if not reading.form:
            distinct, codes = self._cells.texts(place)
            texts = Texts(distinct, codes[self._rows])
        reason = leaks.reason_to_leave_out(name, values, texts, self._telling, self._sample)
        # Sentences and times differ from row to row, and still have something in common.
        is_described = kind in ("text", "date") or (reading.form and _is_stamp(name, values))
        return (
            None if is_described and reason not in (exclusion.COPY, exclusion.CONSTANT) else reason
        )

    def _column(self, place: int, reading: Reading) -> Column:
        name = self._head.names[place]
        if reading.evidence.kind == "text":
            return Column(name, "text")
        if not reading.quantities:
            return self._category(place)
        is_told = place in self._flags.numeric
        found = reading.quantities
        if reading.form == "number":
            # A code such as -999 has its own bin, and must not set the scale.
            with notices.quiet():
                found = without_codes(self._cells, place, found, is_target=False)
        values = found.values[self._rows]
        has_texts = any(fault.column == name for fault in self._cells.faults.values())
        column = Column(name, "number", reading.quantities.spelling, has_texts=has_texts)
        if reading.form == "date":
            return self._date(column, values)
        if not is_told and reading.form == "number":
            if digits := stamps.digits_of(name, values):
                return self._date(replace(column, digits=digits), stamps.days_of(values, digits))
            if per_day := stamps.steps_per_day(name, values):
                return self._date(replace(column, per_day=per_day), values / per_day)
        return self._number(column, values, is_told or reading.form == "time")

    def _category(self, place: int) -> Column:
        texts = list(filter(None, self._cells.texts(place).distinct))
        lowered = set(map(str.lower, texts))
        if place in self._flags.categorical:
            cased = not lowered <= TRUTH_VALUES
        else:
            cased = len(lowered) < len(texts) and _is_case_meant(texts)
        return Column(
            self._head.names[place], "category", many=len(texts) > numbers.FEW, cased=cased
        )

    def _date(self, column: Column, days: np.ndarray) -> Column:
        rows = self._sample.rows[self._rows][~np.isnan(days)]
        days = days[~np.isnan(days)]
        is_log = _follow_rows(days, rows, self._head.is_whole)
        scale = None if is_log else numbers.scale_of(days, self._bins)
        # The first rows of a long log may all be of the hour after midnight.
        hours = bool((days % 1).any()) or (is_log and not self._head.is_whole)
        return replace(
            column, kind="date", scale=scale, hours=hours and column.digits != "YYYYMMDD"
        )

    def _number(self, column: Column, values: np.ndarray, is_told: bool) -> Column:
        is_known = ~np.isnan(values)
        values = values[is_known]
        count = len(np.unique(values))
        is_whole = count > 0 and not (values % 1).any()
        is_few = is_whole and count <= numbers.FEW
        name = column.name
        are_identifiers = is_whole and exclusion.are_labels(name, values)
        exact = is_few
        if is_whole and not is_few and not are_identifiers:
            is_named = bool(exclusion.ENTITY_NAME.fullmatch(name))
            exact, are_identifiers = numbers.judge_whole(values, self._targets[is_known], is_named)
        if are_identifiers and not is_told:
            self._identifiers.append(name)
            return Column(name, "category", many=count > numbers.FEW)
        # What little the first rows of a long table show may yet become any number, or a text.
        is_open = count < 2 and not self._head.is_whole
        scale = numbers.scale_of(values, 0 if is_few and not is_open else self._bins)
        is_switch = is_few and count == 2 and not is_told
        return replace(
            column,
            scale=None if is_switch else scale,
            exact=exact or are_identifiers or not count,
            many=not is_few,
            mixed=not count and not is_told,
        )

    def _describe(self, columns: list[Column]) -> None:
        if self._identifiers:
            log.info(f"identifiers: {listed(self._identifiers)} (--numeric overrides it)")
        others = [column for column in columns if column.name not in self._identifiers]
        for kind, heading in notices.HEADINGS.items():
            if names := [column.name for column in others if column.kind == kind]:
                log.info(f"{heading}: {listed(names)}")


def _follow_rows(days: np.ndarray, rows: np.ndarray, is_whole: bool) -> bool:
    """Return whether the dates tell when each row was logged."""
    if len(days) < 2 or np.ptp(days) == 0 or (not is_whole and (np.diff(days) >= 0).all()):
        return True
    return bool(abs(np.corrcoef(rows, days)[0, 1]) > MIN_LOGGED_CORRELATION)


def _is_stamp(name: str, values: np.ndarray) -> bool:
    return bool(stamps.digits_of(name, values) or stamps.steps_per_day(name, values))


def _are_lists(texts: list[str]) -> bool:
    """Return whether different texts have varying numbers of items, which recur: tags, say."""
    lists = [LIST_SEPARATOR.split(text) for text in texts if text]
    lengths = Counter(map(len, lists))
    if len(lists) <= numbers.FEW or max(lengths.values()) > MAX_EQUAL_LISTS * len(lists):
        return False
    items = [item for own in lists for item in own]
    return len(items) >= 2 * len(set(items))


def _is_case_meant(texts: list[str]) -> bool:
    """Return whether texts that differ only in case are codes, unlike Male, male and MALE."""
    spellings: dict[str, list[str]] = {}
    for text in texts:
        spellings.setdefault(text.lower(), []).append(text)
    for key, alike in spellings.items():
        usual = {key, key.upper(), key.title(), key.capitalize()}
        if alike[1:] and not (usual.issuperset(alike) and (len(key) > 2 or key == "no")):
            return True
    return False
