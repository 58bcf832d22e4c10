"""Settles what a column's dates leave open: the century of short years, and the time zone."""

import logging

import numpy as np
from msgspec.structs import replace

from mptrain.data.arrays.access import spread
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.columns import Spelling
from mptrain.data.tables.parsing import centuries, dates, zones
from mptrain.data.tables.raw import RawTable, Texts
from mptrain.errors import InputError

# A column has no short years if so many of its different cells, evenly spread, have none.
SAMPLE_DATES = 2000
SECONDS_A_DAY = 86_400

log = logging.getLogger("mptrain")


class Timeline:
    """Gives dates their final values. `trained` is a model's spelling, and None in training."""

    def __init__(self, raw_table: RawTable, read_options: ReadOptions) -> None:
        self._raw_table = raw_table
        self._first_year = read_options.first_year
        self._allow_drift = read_options.allow_drift
        self._spelling_only = read_options.spelling_only

    def of_texts(
        self,
        index: int,
        texts: Texts,
        days: np.ndarray,
        order: str,
        trained: Spelling | None,
        utc: bool,
    ) -> tuple[np.ndarray, Spelling]:
        """Each row's days and their spelling, from a first reading of the distinct texts."""
        first_year = self._century(index, texts.distinct, days, trained)
        if utc or first_year:
            start = first_year or dates.FIRST_YEAR
            days = np.array([dates.days(text, order, start, utc) for text in texts.distinct], float)
        if utc:
            return days[texts.codes], Spelling(first_year=first_year)
        offsets = np.array([zones.offset_of(text) for text in texts.distinct], float)
        days, found = self.of_clocks(index, days[texts.codes], offsets[texts.codes], trained)
        return days, replace(found, first_year=first_year)

    def of_clocks(
        self, index: int, days: np.ndarray, offsets: np.ndarray, trained: Spelling | None
    ) -> tuple[np.ndarray, Spelling]:
        """Each row's days by training's clock and their spelling, from the clocks as written."""
        days = np.ascontiguousarray(days)
        found = Spelling(offsets=zones.listed_offsets(offsets))
        if trained is None:
            return days, replace(found, zone=zones.find_zone(days, offsets))
        converted = zones.on_clock(days, offsets, trained, self._spelling_only)
        if converted is None and not self._allow_drift:
            had = "the local times of several zones" if trained.offsets else "no zone"
            raise InputError(
                f"{self._column(index)} has times in a zone, and training had {had}: write them "
                "as training did, or give --allow-drift to take the clock as it is written"
            )
        return days if converted is None else converted, found

    def of_times(
        self, index: int, texts: Texts, seconds: np.ndarray, trained: Spelling | None
    ) -> tuple[np.ndarray, Spelling]:
        """Each row's time of day by training's clock, from the seconds of the distinct texts."""
        seconds = seconds[texts.codes]
        offsets = np.array([zones.offset_of(text) for text in texts.distinct], float)[texts.codes]
        if trained is None:
            return seconds, Spelling(offsets=zones.listed_offsets(offsets))
        written = seconds / SECONDS_A_DAY
        days, found = self.of_clocks(index, written, offsets, trained)
        shifts = np.round((days - written) * SECONDS_A_DAY)
        return np.where(abs(shifts) > 0, (seconds + shifts) % SECONDS_A_DAY, seconds), found

    def _century(
        self, index: int, texts: list[str], days: np.ndarray, trained: Spelling | None
    ) -> int | None:
        """The first of the hundred years that two digits mean, if the column has such years."""
        read = np.flatnonzero(~np.isnan(days))
        sample = read[spread(len(read), SAMPLE_DATES)] if len(read) else read
        if all(dates.short_year(texts[place]) is None for place in sample):
            return None
        if told := self._first_year or (trained and trained.first_year):
            return told
        years = [dates.short_year(texts[place]) for place in read]
        short = [year for year in years if year is not None]
        whole = days[read[[year is None for year in years]]]
        first_year: int | None
        if len(whole) > len(short):
            first_year = centuries.first_year_around(float(whole.mean()))
        else:
            first_year = centuries.first_year_of(self._raw_table.names[index], short)
        if first_year is None:
            raise InputError(
                f"{self._column(index)} has years of two digits that span a whole century: "
                "give --first-year, the earliest that they can mean"
            )
        log.info(
            f"{self._column(index)}: took years of two digits for {first_year} to "
            f"{first_year + 99} (--first-year moves that)"
        )
        return first_year

    def _column(self, index: int) -> str:
        return f"column {self._raw_table.names[index]!r} of {self._raw_table.where}"
