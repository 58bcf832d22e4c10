"""Which rows each job was scored on. Only scores on the same rows compare."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from mptrain.sweep.results.record import Record

# The settings that choose the rows. They stand in where a result has no `val_rows`.
TRAINING_ROWS = ("data", "labels", "targets", "sheet")
GIVEN_ROWS = ("val", "val_labels", "val_targets")
SPLIT_ROWS = (*TRAINING_ROWS, "val_split", "split_seed", "split_by", "split_time")
# With other values of these, the same rows are predicted from other knowledge, or count otherwise.
CONDITIONS = ("split_by", "split_time", "weight")


class Scoring(NamedTuple):
    """Equal for jobs whose scores compare."""

    is_validated: bool
    rows: str
    conditions: str = ""


def scorings(records: Sequence[Record]) -> list[Scoring]:
    """Each job's. One without `val_rows` has that of a job with the same rows by its settings."""
    same = {_by_settings(own): _by_result(own) for own in records if _has_plain_split(own)}
    return [_by_result(own) or same.get(_by_settings(own)) or _by_settings(own) for own in records]


def _values(record: Record, keys: Sequence[str]) -> str:
    return json.dumps([record.settings.get(key) or None for key in keys])


def _by_result(record: Record) -> Scoring | None:
    if not (rows := record.result.get("val_rows")):
        return None
    split = record.result.get("split")
    conditions = _values(record, ("weight",) if split == "given" else CONDITIONS)
    return Scoring(True, str(rows), f"{split} {conditions}")


def _by_settings(record: Record) -> Scoring:
    if record.result.get("val_error") is None:
        return Scoring(False, _values(record, TRAINING_ROWS))
    return Scoring(True, _values(record, GIVEN_ROWS if record.settings.get("val") else SPLIT_ROWS))


def _has_plain_split(record: Record) -> bool:
    """Whether its settings alone chose the split, and nothing that the run found in the data."""
    is_asked = record.settings.get("split_by") or record.settings.get("split_time")
    return bool(is_asked) or record.result.get("split") in ("random", "given")


def difference(own: frozenset[Scoring], ranked: frozenset[Scoring]) -> str:
    """Why a job or a setting with those scorings does not compare with the ranked ones."""
    if any(scoring.is_validated for scoring in own) != any(s.is_validated for s in ranked):
        is_validated = any(scoring.is_validated for scoring in own)
        return "validated, unlike the others" if is_validated else "not validated"
    if {scoring.rows for scoring in own} == {scoring.rows for scoring in ranked}:
        return "scored with another split or other weights"
    return "scored on other rows"
