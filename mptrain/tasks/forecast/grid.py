"""The steps that all series share: their times, their seasons and their place in the calendar."""

from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from mptrain.data.tables.parsing.zones import offsets_at

Integers = NDArray[np.int64]
Unit = Literal["number", "second", "day", "month"]

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 31_556_952


class Grid(msgspec.Struct, frozen=True, omit_defaults=True):
    """Numbered steps, in the past and the future. A *tick* is a time in `unit`s since 1970.

    Step 0 is at `origin`, and a step is `stride` ticks long. If some steps never occur, such as
    Sundays or nights, then of each `cycle` strides only those in `open` are numbered.
    """

    unit: Unit = "number"
    stride: int = 1
    origin: int = 0
    cycle: int = 1
    open: tuple[int, ...] = (0,)
    # Where seconds are counted in UTC: the zone of the local time, or else its seconds ahead.
    zone: str = ""
    utc_offset: int = 0

    def ticks(self, steps: Integers) -> Integers:
        """The time of each step."""
        cycles, place = np.divmod(steps, len(self.open))
        strides = cycles * self.cycle + np.array(self.open, np.int64)[place]
        return self.origin + strides * self.stride

    def steps(self, ticks: Integers) -> tuple[Integers, NDArray[np.bool_]]:
        """The first step at or after each time, and whether the time is exactly that step's."""
        strides = -((self.origin - ticks) // self.stride)
        cycles, place = np.divmod(strides, self.cycle)
        steps = cycles * len(self.open) + np.searchsorted(self.open, place)
        return steps, self.ticks(steps) == ticks

    def local(self, ticks: Integers) -> Integers:
        """The times as a clock on the wall shows them."""
        return ticks + (zone_offsets(self.zone, ticks) if self.zone else self.utc_offset)

    @property
    def seconds(self) -> float:
        """The length of a step, on average. It is 0 for steps that are mere numbers."""
        return self.stride * {"number": 0, "second": 1, "day": DAY, "month": YEAR / 12}[self.unit]

    @property
    def cycles(self) -> tuple[str, ...]:
        """The cycles of the calendar that hold at least two steps."""
        lengths = {"day": DAY, "week": WEEK, "month": YEAR / 12, "year": YEAR}
        return tuple(name for name, length in lengths.items() if 0 < 2 * self.seconds <= length)

    def phases(self, steps: Integers) -> NDArray[np.float32]:
        """How far each step is through each of `cycles`, from 0 up to 1, along a new last axis."""
        phases = np.empty((*steps.shape, len(self.cycles)), np.float32)
        if not self.cycles:
            return phases
        unit = {"second": "s", "day": "D", "month": "M"}[self.unit]
        times = self.local(self.ticks(steps)).astype(f"datetime64[{unit}]")
        for column, name in enumerate(self.cycles):
            phases[..., column] = _phase(times, name)
        return phases

    def seasons(self) -> tuple[int, ...]:
        """The steps in each season that the calendar suggests, the main one first; or (1,)."""
        if self.unit == "number":
            return (1,)
        share_open = len(self.open) / self.cycle
        lengths = []
        if self.seconds < DAY and DAY % self.seconds == 0:
            lengths.append(self._steps_in_a_day())
        if self.seconds < WEEK and WEEK % self.seconds == 0:
            lengths.append(round(WEEK / self.seconds * share_open))
        if self.seconds >= DAY:
            lengths.append(round(YEAR / self.seconds * share_open))
        return tuple(dict.fromkeys(length for length in lengths if length > 1)) or (1,)

    def _steps_in_a_day(self) -> int:
        """The steps of a day on which any occur; 1 if such days differ in that."""
        if self.cycle == 1:
            return DAY // self.stride
        days = self.local(self.ticks(np.arange(len(self.open), dtype=np.int64))) // DAY
        counts = np.unique(days % max(1, self.cycle * self.stride // DAY), return_counts=True)[1]
        return int(counts[0]) if counts.min() == counts.max() else 1


def zone_offsets(zone: str, seconds: Integers) -> Integers:
    """The seconds that a zone's clocks are ahead of UTC at each time."""
    minutes = offsets_at(zone, seconds.ravel() / DAY)
    return np.round(60 * minutes).astype(np.int64).reshape(seconds.shape)


def _phase(times: NDArray[np.datetime64], cycle: str) -> NDArray[np.float64]:
    if cycle == "week":
        # 1970 began on a Thursday, and a week begins on Monday.
        seconds = times.astype("datetime64[s]").astype(np.int64)
        return (seconds + 3 * DAY) % WEEK / WEEK
    start = times.astype({"day": "datetime64[D]", "month": "datetime64[M]"}.get(cycle, "M8[Y]"))
    first = start.astype(times.dtype)
    return np.asarray((times - first) / ((start + 1).astype(times.dtype) - first))
