"""Notices that the table of another task's run is one of series."""

import shlex
from contextlib import closing, suppress

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.paths import Source, path_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables import notices
from mptrain.data.tables.source import table_chunks
from mptrain.errors import InputError
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.reading.keys import find_keys
from mptrain.tasks.forecast.reading.roles import year_and_parts
from mptrain.tasks.forecast.times.parts import read_parts

MIN_TIMES = 8
# Times come in steps if this share of their distances is so near the usual one.
MIN_EVEN_SHARE = 0.6
TOLERANCE = 0.12


def hint(source: Source, options: ReadOptions, data: Dataset, time: str) -> str | None:
    """The command that forecasts, if the table's first rows have one for each key and time."""
    assert options.target
    with suppress(InputError), notices.quiet():
        with closing(own for own in table_chunks(source, [time], options)) as chunks:
            table = next(chunks)
        target = table.find(options.target, "")
        others = [own for own in range(len(table.names)) if own != target]
        columns = [table.find(time, "")]
        if columns[0] in (parts := year_and_parts(table.names, others)):
            columns = parts
        time = ",".join(table.names[index] for index in columns)
        times = read_parts(table, columns, options).utc
        others = [own for own in others if own not in columns]
        keys = find_keys(table, times, others)
        is_amount = table.numbers(target) or not data.preprocessing.labels
        if keys is None or not is_amount or not _are_steps(times):
            return None
        names = ",".join(table.names[key] for key in keys)
        words = ["--data", str(path_of(source) or "FILE"), "--task", "forecast"]
        words += ["--target", table.names[target], "--time", time]
        words += ["--series", names] if keys else []
        return (
            f"this table holds {'several series' if keys else 'a series'} over {time!r}; to "
            f"predict the steps that follow: mptrain train {shlex.join(words)} --out DIR"
        )
    return None


def _are_steps(times: Integers) -> bool:
    """Whether the times are those of series, and not of single events."""
    distances = np.diff(np.unique(times))
    if len(distances) < MIN_TIMES - 1:
        return False
    return bool((abs(distances / np.median(distances) - 1) <= TOLERANCE).mean() >= MIN_EVEN_SHARE)
