"""The results on tables, as a file of records, and the figures that they add up to.

A loss may be compared with one from another run on the same split. A time is compared only with
one of its own record, which was taken on the same core within minutes.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean, mean
from typing import NamedTuple

import msgspec

from tools.benchmarks.table import Table
from tools.benchmarks.table_cases import COLLECTIONS, GROUPS
from tools.benchmarks.trees import PEERS

EFFORTS = ("fast", "default", "best")
SCRIPT = "lightgbm script"
EACH_NOTE = (
    "Log-loss or RMSE on a random fifth, or the latest of a dated table, as the geometric mean "
    "over the splits. CPU seconds are those of mptrain's whole command, of a peer's fit alone, and "
    "of a whole script for LightGBM. Coverage is of the default's 90% intervals."
)
MEASURES_NOTE = (
    "Ratios on the same splits, as the geometric mean over the tables, with the worst table and "
    "the number of tables. The held-out ones played no part in tuning."
)


class Record(msgspec.Struct):
    """One split of one table, with the results by contender."""

    case: str
    group: str
    is_held_out: bool
    seed: int
    losses: dict[str, float] = {}
    seconds: dict[str, float] = {}
    coverage: dict[str, float] = {}
    # Whether a run's interval for its loss overlaps the test's.
    overlaps: dict[str, bool] = {}

    def progress(self) -> str:
        parts = [f"{name} {loss:.5g}" for name, loss in self.losses.items()]
        parts += [f"{name} {seconds:.2f} s" for name, seconds in self.seconds.items()]
        return f"{self.case}, seed {self.seed}: {', '.join(parts)}"


def read_records(path: Path) -> list[Record]:
    return msgspec.json.Decoder(Record).decode_lines(path.read_bytes()) if path.exists() else []


def append_record(path: Path, record: Record) -> None:
    with path.open("ab") as file:
        file.write(msgspec.json.encode(record) + b"\n")


def _losses_by_seed(records: Sequence[Record]) -> list[dict[str, float]]:
    """One table's losses on each split. A later result replaces an earlier one."""
    merged: dict[int, dict[str, float]] = defaultdict(dict)
    for record in records:
        merged[record.seed] |= record.losses
    return list(merged.values())


def loss_ratio(records: Sequence[Record], name: str, rivals: Sequence[str]) -> float | None:
    """One table's loss over the best rival's, on the splits that they all have."""
    splits = [own for own in _losses_by_seed(records) if own.keys() >= {name, *rivals}]
    if not splits:
        return None
    return max(geometric_mean(own[name] / own[rival] for own in splits) for rival in rivals)


def time_ratio(records: Sequence[Record], name: str, rivals: Sequence[str]) -> float | None:
    (rival,) = rivals
    latest = {each.seed: each.seconds for each in records if each.seconds.keys() >= {name, rival}}
    return geometric_mean(own[name] / own[rival] for own in latest.values()) if latest else None


class Measure(NamedTuple):
    title: str
    groups: Sequence[str]
    name: str
    rivals: Sequence[str]
    ratio: Callable[[Sequence[Record], str, Sequence[str]], float | None] = loss_ratio


MEASURES = (
    Measure("loss over CatBoost's", COLLECTIONS, "default", ["catboost"]),
    Measure("the same on tables14", ["tables14"], "default", ["catboost"]),
    Measure("the same on tables17", ["tables17"], "default", ["catboost"]),
    Measure("the same under 1,000 rows", ["small"], "default", ["catboost"]),
    Measure("loss over LightGBM's", COLLECTIONS, "default", ["lightgbm"]),
    Measure("the same with 100 noise columns", ["noise"], "default", ["lightgbm"]),
    Measure("loss over the best peer's", COLLECTIONS, "default", PEERS),
    Measure("the same on drawn tables", ["drawn"], "default", PEERS),
    Measure("CPU time over CatBoost's", COLLECTIONS, "default", ["catboost"], time_ratio),
    Measure("fast: loss over LightGBM's", COLLECTIONS, "fast", ["lightgbm"]),
    Measure("fast: CPU time over a LightGBM script's", COLLECTIONS, "fast", [SCRIPT], time_ratio),
    Measure("best: loss over the default's", COLLECTIONS, "best", ["default"]),
    Measure("best: CPU time over the default's", COLLECTIONS, "best", ["default"], time_ratio),
)


def _measures(records: Sequence[Record]) -> list[Measure]:
    """The fixed measures, and those of runs with more flags or from another checkout."""
    names = dict.fromkeys(name for record in records for name in record.losses)
    measures = list(MEASURES)
    for name in (name for name in names if name not in (*PEERS, *EFFORTS)):
        for effort in EFFORTS:
            measures.append(Measure(f"{name}: loss over {effort}", GROUPS, name, [effort]))
            measures.append(
                Measure(f"{name}: time over {effort}", GROUPS, name, [effort], time_ratio)
            )
    return measures


def _measure_row(measure: Measure, cases: dict[str, list[Record]]) -> dict[str, object]:
    ratios = {}
    for case, own in cases.items():
        ratio = measure.ratio(own, measure.name, measure.rivals)
        if ratio is not None and own[0].group in measure.groups:
            ratios[case] = ratio
    held_out = {case: ratio for case, ratio in ratios.items() if cases[case][0].is_held_out}
    row: dict[str, object] = {}
    for prefix, part in (("", ratios), ("held-out ", held_out)):
        if part:
            worst = max(part, key=part.__getitem__)
            row[f"{prefix}mean"] = f"{geometric_mean(part.values()):.3f}"
            row[f"{prefix}worst"] = f"{part[worst]:.3f} ({worst})"
            row[f"{prefix}tables"] = len(part)
    return row


def _case_row(records: list[Record]) -> dict[str, object]:
    splits = _losses_by_seed(records)
    row: dict[str, object] = {"held out": "yes" if records[0].is_held_out else ""}
    row["splits"] = len(splits)
    for name in dict.fromkeys(name for own in splits for name in own):
        if all(name in own for own in splits):
            row[name] = f"{geometric_mean(own[name] for own in splits):.5g}"
    for title, rivals in (("over catboost", ["catboost"]), ("over best peer", PEERS)):
        if ratio := loss_ratio(records, "default", rivals):
            row[title] = f"{ratio:.3f}"
    fullest = max(reversed(records), key=lambda record: len(record.seconds))
    row |= {f"{name} s": seconds for name, seconds in fullest.seconds.items()}
    if shares := [each.coverage["default"] for each in records if "default" in each.coverage]:
        row["coverage"] = f"{mean(shares):.1%}"
    return row


def summaries(records: Sequence[Record]) -> dict[str, Table]:
    cases: dict[str, list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: (GROUPS.index(record.group), record.case)):
        cases[record.case].append(record)
    each = Table(EACH_NOTE, [{"table": case, **_case_row(own)} for case, own in cases.items()])
    measures = Table(MEASURES_NOTE)
    for measure in _measures(records):
        if row := _measure_row(measure, cases):
            measures.rows.append({"measure": measure.title, **row})
    for effort in EFFORTS:
        found = {
            (own.case, own.seed): own.overlaps[effort] for own in records if effort in own.overlaps
        }
        if found:
            title = f"{effort}: splits where the run's interval for its loss meets the test's"
            measures.rows.append(
                {"measure": title, "mean": f"{sum(found.values())} of {len(found)}"}
            )
    return {"each": each, "measures": measures}
