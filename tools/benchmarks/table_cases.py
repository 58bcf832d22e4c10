"""The tables that the benchmark runs, in groups, and their splits."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mptrain.api.inputs import load_inputs
from mptrain.settings.settings import Settings
from tools.benchmarks.drawn_tables import DRAWN

COLLECTIONS = ("tables14", "tables17")
GROUPS = (*COLLECTIONS, "noise", "small", "drawn")
# The copies of its rows are dropped, or the test would have rows of the training data.
WITH_COPIES = "tables17"
# These play no part in any choice of the defaults.
HELD_OUT = (
    *("cells", "credit_data", "deliveries", "diamonds"),
    *("anneal", "credit_g", "insurance", "protein", "sick", "vehicle"),
)
WITH_NOISE = ("concrete", "hpc_data", "mlc_churn", "phoneme", "insurance", "sick")
NOISE_COLUMNS = 100
# Those that have more rows are cut to a random `SMALL_ROWS`.
SMALL = (
    *("anneal", "credit_g", "insurance", "vehicle"),
    *("concrete", "credit_a", "fish", "maternal", "pima", "segment"),
)
SMALL_ROWS = 900
TEST_SHARE = 0.2


class Case(NamedTuple):
    group: str
    table: str
    task: dict[str, Any]
    source: Path | None = None  # None if it is drawn.

    @property
    def name(self) -> str:
        return self.table if self.group in COLLECTIONS else f"{self.table}.{self.group}"

    @property
    def size(self) -> int:
        """The bytes of its file, by which long runs can be started first."""
        return self.source.stat().st_size if self.source and self.group != "small" else 0

    @property
    def settings(self) -> dict[str, str]:
        """What mptrain is told beside the target. The peers are told the same."""
        categorical = self.task["categorical"]
        settings = {"categorical": ",".join(categorical)} if categorical else {}
        return settings | ({} if self.task["task"] == "classify" else {"task": "regress"})


def all_cases(data: Path) -> list[Case]:
    real = {}
    for group in COLLECTIONS:
        for name, task in json.loads((data / group / "tasks.json").read_text()).items():
            real[name] = Case(group, name, task, data / group / f"{name}.csv")
    cases = list(real.values())
    cases += [real[name]._replace(group="noise") for name in WITH_NOISE if name in real]
    cases += [real[name]._replace(group="small") for name in SMALL if name in real]
    for name, (_, _, task) in DRAWN.items():
        cases.append(Case("drawn", name, {"target": "y", "task": task, "categorical": []}))
    return cases


def _rows_of(case: Case, seed: int) -> pd.DataFrame:
    """All the rows. A file's cells stay as they are written."""
    random = np.random.default_rng([seed, 1])
    if case.source is None:
        draw, rows, _ = DRAWN[case.table]
        return draw(random, rows)
    frame = pd.read_csv(case.source, dtype=str, keep_default_na=False)
    if case.source.parent.name == WITH_COPIES:
        frame = frame.drop_duplicates(ignore_index=True)
    if case.group == "small":
        frame = frame[random.permutation(len(frame)) < SMALL_ROWS]
    if case.group == "noise":
        noise = random.normal(size=(len(frame), NOISE_COLUMNS)).round(4)
        frame = frame.join(pd.DataFrame(noise).add_prefix("noise"))
    return frame


def _latest_rows(case: Case) -> np.ndarray | None:
    """The places of the latest rows, if a run finds that the table runs along a date."""
    if case.group != "tables14":
        return None
    settings = Settings(data=str(case.source), target=case.task["target"], **case.settings)
    splitter = load_inputs(settings).train.any_splitter()
    return None if splitter.times is None else splitter.rows[splitter.held_out(TEST_SHARE, 0)]


def write_split(case: Case, seed: int, folder: Path) -> tuple[Path, Path]:
    """Writes the training rows and the test's: a random fifth, or the latest of a dated table."""
    frame = _rows_of(case, seed)
    held = np.random.default_rng(seed).permutation(len(frame)) < TEST_SHARE * len(frame)
    if (latest := _latest_rows(case)) is not None:
        held = np.isin(np.arange(len(frame)), latest)
    frame[~held].to_csv(folder / "train.csv", index=False)
    frame[held].to_csv(folder / "test.csv", index=False)
    return folder / "train.csv", folder / "test.csv"
