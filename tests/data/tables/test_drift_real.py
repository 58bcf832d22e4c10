"""The check of new data, on parts of real tables and on broken copies. No network is trained."""

import itertools
import json
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.apply import apply_table
from mptrain.data.tables.drift.check import NewColumn, check_drift
from mptrain.data.tables.raw import MemoryTable
from mptrain.errors import InputError

pytestmark = pytest.mark.slow

SIZES = (20, 30, 60, 200, 1000)
MAX_FILTERS = 60  # For each column: its commonest values.
BROKEN_ROWS = 500


class Trial(NamedTuple):
    """A whole table's columns, as a model that learnt from some of its rows reads them."""

    name: str
    frame: pd.DataFrame
    columns: list[NewColumn]
    texts: dict[str, np.ndarray]

    def part(self, rows):
        columns = []
        for column, values, *_ in self.columns:
            own = values[rows]
            is_unseen = column.kind == "category" and (own < 0).any()
            unseen = sorted(set(self.texts[column.name][rows][own < 0])) if is_unseen else ()
            columns.append(NewColumn(column, own, unseen=unseen))
        return columns


def refusal(columns):
    try:
        check_drift(columns, "the part")
    except InputError as error:
        return str(error)
    return None


def trial_of(path, task):
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
    kind = "classes" if task["task"] == "classify" else "numbers"
    categorical = ",".join(task["categorical"]) or None
    options = ReadOptions(
        target=task["target"], target_kind=kind, categorical=categorical, features="rich"
    )
    training = frame.sample(frac=0.8, random_state=0)
    preprocessing = load_dataset(training, options).preprocessing
    table = preprocessing.table
    found = apply_table(
        MemoryTable(frame), preprocessing, ReadOptions(arrays=("x",), allow_drift=True)
    )
    columns = list(map(NewColumn, table.columns, found.values))
    if kind == "numbers":
        columns.append(NewColumn(table.target, frame[task["target"]].to_numpy(float)))
    names = [column.name for column in table.columns if column.kind == "category"]
    return Trial(path.stem, frame, columns, {name: frame[name].to_numpy(str) for name in names})


@pytest.fixture
def trials(real_data):
    def each():
        for folder in (real_data / "tables14", real_data / "tables17"):
            for name, task in json.loads((folder / "tasks.json").read_text()).items():
                yield trial_of(folder / f"{name}.csv", task)

    return each()


def parts_of(frame):
    random = np.random.default_rng(0)
    count = len(frame)
    sizes = [size for size in (*SIZES, count // 10, count // 4, count // 2) if size < count]
    orders = [np.arange(count), *(random.permutation(count) for _ in range(5))]
    for name in frame:
        orders.append(frame[name].sort_values(kind="stable").index.to_numpy())
        codes, distinct = pd.factorize(frame[name], use_na_sentinel=False)
        if len(distinct) <= MAX_FILTERS or not pd.api.types.is_float_dtype(frame[name]):
            for code in np.argsort(-np.bincount(codes))[:MAX_FILTERS]:
                yield np.flatnonzero(codes == code)
    for order in orders:
        for size in sizes:
            yield order[:size]
            yield order[-size:]
    yield np.arange(count)


def test_no_part_of_a_table_is_refused(trials):
    count = 0
    alarms = []
    for trial in trials:
        for rows in parts_of(trial.frame):
            count += 1
            if message := refusal(trial.part(rows)):
                alarms.append(f"{trial.name}, {len(rows)} rows: {message}")
    print(f"{count:,} parts, {len(alarms)} false alarms")
    assert count > 10_000
    assert not alarms


def breaks_of(columns):
    """Each kind of break, in each column that matters, as the columns that it changes."""
    measured = []
    for new in columns:
        column, values, *_ = new
        if not column.profile.matters:
            continue
        yield "all missing", [new._replace(values=values * np.nan)]
        if column.kind == "category":
            unseen = [f"code {'x' * int(place)}" for place in np.unique(values[values >= 0])]
            yield "recoded", [new._replace(values=values * 0 - 1, unseen=unseen)]
        elif column.kind == "number" and len(np.unique(values[abs(values) > 0])) > 20:
            measured.append(new)
            yield "times 100", [new._replace(values=values * 100)]
            yield "over 100", [new._replace(values=values / 100)]
            yield "times 10.76", [new._replace(values=values * 10.76)]
            yield "over 10.76", [new._replace(values=values / 10.76)]
            yield "to Fahrenheit", [new._replace(values=values * 1.8 + 32)]
            yield "all zeros", [new._replace(values=np.zeros(len(values)))]
    for one, other in itertools.pairwise(measured):
        yield "swapped", [one._replace(values=other.values), other._replace(values=one.values)]


LEAST_CAUGHT = {
    "all missing": 0.9,
    "recoded": 0.9,
    "times 100": 0.95,
    "over 100": 0.95,
    "times 10.76": 0.85,
    "over 10.76": 0.75,
    "to Fahrenheit": 0.7,
    "all zeros": 0.65,
    "swapped": 0.5,
}


def test_most_breaks_are_caught(trials):
    """The rest look like a part of the training table, as zeros do where zeros were common."""
    tried = Counter()
    caught = Counter()
    for trial in trials:
        rows = np.random.default_rng(0).permutation(len(trial.frame))[:BROKEN_ROWS]
        part = trial.part(rows)
        for kind, changed in breaks_of(part):
            tried[kind] += 1
            broken = {new.column.name: new for new in [*part, *changed]}
            caught[kind] += bool(refusal(list(broken.values())))
    print({kind: f"{caught[kind]} of {count}" for kind, count in tried.items()})
    for kind, count in tried.items():
        assert caught[kind] >= LEAST_CAUGHT[kind] * count, kind
