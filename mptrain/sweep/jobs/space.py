"""The values that `--grid` and `--random` give to keys, and the jobs that follow from them."""

import csv
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mptrain.errors import InputError
from mptrain.sweep.jobs.job import MAX_JOBS, JobFactory

SCALES = ("log", "uniform")
# How often a draw that repeats an earlier one is made again.
REDRAWS = 200

Varied = dict[str, Any]


@dataclass(frozen=True)
class Range:
    """The numbers between two ends, which are both included."""

    low: float
    high: float
    log: bool
    whole: bool

    def draw(self, source: random.Random) -> float:
        low, high = (self.low - 0.5, self.high + 0.5) if self.whole else (self.low, self.high)
        share = source.random()
        return self.tidy(low * (high / low) ** share if self.log else low + (high - low) * share)

    def tidy(self, value: float) -> float:
        """A value with no more digits than are worth reading."""
        step = value if self.log else self.high - self.low
        digits = 0 if self.whole else 3 - math.floor(math.log10(step))
        value = min(max(round(value, digits), self.low), self.high)
        return int(value) if self.whole else value


Axis = Range | list[str]


def _values(text: str, where: str) -> list[str]:
    try:
        cells = next(csv.reader([text], skipinitialspace=True, strict=True), [])
    except csv.Error as error:
        raise InputError(f"{where}: {error}") from None
    if not any(cell.strip() for cell in cells):
        raise InputError(f"{where} has no values")
    # A comma at the end is a slip; an empty value elsewhere leaves the flag out.
    if text.endswith(","):
        cells.pop()
    return list(dict.fromkeys(cell.strip() for cell in cells))


def _range(text: str, kind: type, where: str) -> Range:
    scale, *ends = text.split(":")
    try:
        low, high = map(float, ends)
    except ValueError:
        raise InputError(f"{where}: a range is {scale}:LOW:HIGH, with two numbers") from None
    if not -1e30 < low < high < 1e30 or (scale == "log" and low < 1e-30):
        above = ", and above 0" if scale == "log" else ""
        raise InputError(f"{where}: LOW must be below HIGH, and both finite{above}")
    if kind not in (int, float) or (kind is int and (low % 1 or high % 1)):
        takes = "whole numbers" if kind is int else "a list of values, and no range"
        raise InputError(f"{where}: this key takes {takes}")
    return Range(low, high, scale == "log", kind is int)


def read_axes(flag: str, texts: Sequence[str], factory: JobFactory) -> dict[str, Axis]:
    """Each key's values, from `KEY=A,B,...` or, for `--random`, `KEY=SCALE:LOW:HIGH`."""
    axes: dict[str, Axis] = {}
    for text in texts:
        name, equals, rest = text.partition("=")
        if not equals:
            raise InputError(f"{flag} takes KEY=VALUE,VALUE,..., not {text!r}")
        key = factory.key(name)
        where = f"{flag} {text}"
        rest = rest.strip()
        if key in axes:
            raise InputError(f"{flag} has {key} twice: give all its values at once, with commas")
        kind = factory.kinds[key]
        scale = rest.partition(":")[0]
        if scale in SCALES and ":" in rest:
            if flag != "--random":
                raise InputError(f"{where}: a range goes with --random")
            axes[key] = _range(rest, kind, where)
        elif flag == "--random" and kind is not str and ":" in rest:
            raise InputError(f"{where}: a range is log:LOW:HIGH or uniform:LOW:HIGH")
        else:
            axes[key] = _values(rest, where)
    return axes


def draws(axes: dict[str, Axis], seed: int) -> Iterator[Varied]:
    """Different settings, until no new one turns up. The first ones never depend on how many
    are taken, so more trials only add jobs."""
    source = random.Random(seed)
    misses = 0
    seen: set[tuple[Any, ...]] = set()
    while misses < REDRAWS:
        drawn = {
            key: axis.draw(source)
            if isinstance(axis, Range)
            else axis[int(source.random() * len(axis))]
            for key, axis in sorted(axes.items())
        }
        values = tuple(drawn.values())
        misses = misses + 1 if values in seen else 0
        if not misses:
            seen.add(values)
            yield {key: drawn[key] for key in axes}


def cross(factors: Sequence[Sequence[Varied]]) -> Iterator[Varied]:
    """Every way to take one of each, the last changing fastest."""
    if (count := math.prod(map(len, factors))) > MAX_JOBS:
        raise InputError(f"that makes {count:,} jobs, and a sweep has at most {MAX_JOBS:,}")
    keys = [key for factor in factors for key in {key for part in factor for key in part}]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"{twice[0]} is varied by more than one of --jobs, --random and --grid")
    return (
        {k: v for part in parts for k, v in part.items()} for parts in itertools.product(*factors)
    )
