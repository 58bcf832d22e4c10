"""The rows of `results.csv` and `summary.csv`, and the ranking, from the records of jobs."""

import json
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from mptrain.net.notation import number_or_text
from mptrain.sweep.results.record import Record
from mptrain.sweep.results.scoring import Scoring, difference, scorings

# A table has these columns even if no job has a result.
RESULTS = {
    "train": (
        "train_error",
        "train_loss",
        "val_error",
        "val_loss",
        "best_block",
        "test_error",
        "test_loss",
        "blocks",
        "samples",
        "seconds",
        "samples_per_second",
        "stopped",
    ),
    "online": ("loss", "examples", "features", "passes", "stopped", "seconds"),
}
FACTS = ("performer", "engine", "reason")
SEEDS = ("seed", "random_seed", "split_seed")
# Higher is better in results whose names end so.
RISING = ("auc", "precision")
QUALITIES = ("error", "loss", *RISING)
# The settings that decide what a score measures.
MEASURED = ("target", "loss_function", "quantile_tau")

Row = dict[str, Any]


class Entry(NamedTuple):
    """A place in the ranking: one job, or one setting over its seeds."""

    cells: Row
    jobs: list[Record]  # Those that are done, best first.

    @property
    def best(self) -> Record:
        return self.jobs[0]


def measures(records: Sequence[Record]) -> list[str]:
    """The results that these jobs compare by, in order: all must have them."""
    results = [record.result for record in records if record.result]
    metrics = {record.settings.get("metric", "error") for record in records if record.result}
    first = str(metrics.pop()).replace("-", "_") if len(metrics) == 1 else "error"
    if results and all(_known(own.get("auc")) and _known(own.get("loss")) for own in results):
        # These are online jobs. Unlike their losses, their AUCs compare under any loss function.
        done = [record for record in records if record.result]
        return ["auc"] if _unlike(done) == "loss_function" else ["loss", "auc"]
    for part in ("val_", "train_", ""):
        names = dict.fromkeys(part + name for name in (first, "error", "loss"))
        common = [n for n in names if results and all(_known(r.get(n)) for r in results)]
        if common:
            return common
    return ["loss"] if any(_known(result.get("loss")) for result in results) else []


def _unlike(records: Sequence[Record]) -> str | None:
    """A setting in which these jobs differ so that their losses measure different things."""
    # These score the share of wrong answers, whatever loss is minimised.
    if all(record.settings.get("binary") or record.settings.get("oaa") for record in records):
        return None
    for key in MEASURED:
        if len({cell_text(record.settings.get(key)) for record in records}) > 1:
            return key
    return None


def rank_key(measure: str, value: Any) -> float:
    """A score in a form in which lower is better, as in `Block.rank`."""
    if not _known(value):
        return math.inf
    return 1 - value if measure.endswith(RISING) else value


def _known(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def cell_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)
    if isinstance(value, bool | dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


class Tables:
    def __init__(self, records: Sequence[Record], keys: Sequence[str]) -> None:
        self.records = records
        usual = RESULTS[records[0].command] if records else ()
        self.results = list(dict.fromkeys([*usual, *(k for r in records for k in r.result)]))
        # Each varied key's column.
        self.keys = {k: f"set_{k}" if k in (*self.results, *FACTS) else k for k in keys}
        seeds = [key for key in keys if key in SEEDS]
        self.seeded = len({self._group(record, seeds) for record in records}) > 1
        self.rows = [self.row(record) for record in records]
        # The jobs that are done but do not compare with the ranked ones, each with the reason.
        self.unranked: list[tuple[Record, str]] = self._unranked()
        self._left_out = {id(record) for record, _ in self.unranked}
        self.measures = measures([r for r in records if id(r) not in self._left_out] or records)

    def _repeats(self) -> list[list[Record]]:
        """The jobs of each setting, which differ only in their seeds."""
        keys = [key for key in self.keys if key not in SEEDS]
        groups: dict[tuple[Any, ...], list[Record]] = {}
        for record in self.records:
            groups.setdefault(self._group(record, keys), []).append(record)
        return list(groups.values())

    def _unranked(self) -> list[tuple[Record, str]]:
        """All but the largest set of jobs or settings that were scored on the same rows."""
        scoring_of = dict(zip(map(id, self.records), scorings(self.records), strict=True))
        contenders: list[tuple[list[Record], frozenset[Scoring], bool]] = []
        for group in self._repeats() if self.seeded else [[record] for record in self.records]:
            if done := [record for record in group if record.status == "done"]:
                own = frozenset(scoring_of[id(record)] for record in done)
                contenders.append((done, own, any(r.status == "failed" for r in group)))
        counts = Counter(own for _, own, _ in contenders)
        if len(counts) < 2:
            return []

        def members(scored: frozenset[Scoring]) -> list[bool]:
            # A setting that failed on some split ranks last anyway.
            return [own == scored or (failed and own < scored) for _, own, failed in contenders]

        def merit(scored: frozenset[Scoring]) -> tuple[bool, bool, int, int]:
            count = sum(members(scored)) if len(scored) > 1 else counts[scored]
            return count > 1, all(own.is_validated for own in scored), count, len(scored)

        ranked = max(counts, key=merit)
        is_alone = sum(members(ranked)) < 2
        return [
            (record, difference(own, ranked) if own != ranked else "scored like no other job")
            for (done, own, _), is_member in zip(contenders, members(ranked), strict=True)
            if is_alone or not is_member
            for record in done
        ]

    def _setting(self, record: Record, keys: Sequence[str]) -> Row:
        return {self.keys[k]: record.varied.get(k, record.settings.get(k)) for k in keys}

    def _group(self, record: Record, keys: Sequence[str]) -> tuple[Any, ...]:
        texts = [cell_text(value) for value in self._setting(record, keys).values()]
        return tuple(text if text == "nan" else number_or_text(text) for text in texts)

    def row(self, record: Record) -> Row:
        return {
            "job": record.job,
            "status": record.status,
            **self._setting(record, list(self.keys)),
            **{key: record.result.get(key) for key in self.results},
            **{key: getattr(record, key) or None for key in FACTS},
        }

    def _rank(self, record: Record) -> list[float]:
        return [rank_key(measure, record.result.get(measure)) for measure in self.measures]

    def _done(self, records: Sequence[Record]) -> list[Record]:
        """The jobs that are done and have a score, best first."""
        done = [record for record in records if record.status == "done"]
        return sorted(
            (r for r in done if min(self._rank(r), default=math.inf) < math.inf), key=self._rank
        )

    def _settings(self) -> list[tuple[Row, list[Record]]]:
        """Each setting's row of the summary, and its finished jobs; best first. A setting that
        failed on some seeds comes after all that failed on none, whatever its mean, and one that
        is not ranked after those."""
        keys = [key for key in self.keys if key not in SEEDS]
        qualities = [
            name
            for name in dict.fromkeys([*self.measures, *self.results])
            if name.endswith(QUALITIES) and any(_known(r.result.get(name)) for r in self.records)
        ]
        settings = []
        for group in self._repeats():
            done = self._done(group)
            failed = sum(record.status == "failed" for record in group)
            row = self._setting(group[0], keys) | {"count": len(done), "failed": failed}
            for name in qualities:
                values: list[Any] = [r.result[name] for r in done if _known(r.result.get(name))]
                row[f"{name}_mean"] = statistics.fmean(values) if values else None
                row[f"{name}_deviation"] = statistics.stdev(values) if len(values) > 1 else None
            settings.append((row, done))

        def rank(setting: tuple[Row, Any]) -> list[float]:
            row, done = setting
            is_unranked = any(id(record) in self._left_out for record in done)
            means = [rank_key(measure, row.get(f"{measure}_mean")) for measure in self.measures]
            return [not row["count"], is_unranked, bool(row["failed"]), *means]

        return sorted(settings, key=rank)

    def unlike_key(self) -> str | None:
        """A setting in which the jobs differ so that their scores measure different things."""
        done = [record for record in self.records if record.status == "done"]
        return None if self.measures == ["auc"] else _unlike(done)

    def summary(self) -> list[Row]:
        return [row for row, _ in self._settings()] if self.seeded else []

    def ranking(self) -> list[Entry]:
        if not self.measures:
            return []
        if self.seeded:
            shown = [*self.keys.values(), "count", "failed"]
            shown += [f"{self.measures[0]}_{part}" for part in ("mean", "deviation")]
            return [
                Entry({key: row[key] for key in shown if key in row}, done)
                for row, done in self._settings()
                if done and id(done[0]) not in self._left_out
            ]
        shown = ["job", *self.keys.values(), *self.measures]
        rows = [(self.row(r), r) for r in self._done(self.records) if id(r) not in self._left_out]
        return [Entry({key: row[key] for key in shown}, [record]) for row, record in rows]
