"""How `sweep` and `collect` show their tables."""

import json
import math
import os
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mptrain.cli.common import shown
from mptrain.net.notation import number_or_text
from mptrain.sweep.results.lead import Lead, winners_lead
from mptrain.sweep.results.tables import Entry, Row, Tables, cell_text

MAX_SHOWN = 10
MAX_NAMED = 5
INTERVAL = "95% interval"
JUDGED_BY = {
    "rows": "compared row by row",
    "intervals": "by their intervals",
    "seeds": "by the spread over the seeds alone",
}


def aligned(rows: Sequence[Row], rounded: Callable[[str], bool] = lambda column: False) -> str:
    def text(column: str, value: Any) -> str:
        if type(value) is float and rounded(column):
            return f"{value:#.4g}"
        return shown(cell_text(value)) or "-"

    lines = [[shown(column) for column in rows[0]]]
    lines += [[text(column, value) for column, value in row.items()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def typed(row: Row) -> Row:
    """For JSON, with numbers that were typed as text as numbers."""

    def value(key: str, cell: Any) -> Any:
        number = number_or_text(cell) if isinstance(cell, str) and key != "job" else cell
        return cell if isinstance(number, float) and not math.isfinite(number) else number

    return {key: value(key, cell) for key, cell in row.items()}


def winner_command(tables: Tables, folder_of: Callable[[str], Path]) -> str | None:
    """The command that repeats the winner, if there is one."""
    ranking = tables.ranking()
    if not ranking or tables.unlike_key():
        return None
    best = ranking[0].best
    if best.command == "online":
        return shlex.join(["mptrain", "online", *best.arguments])
    config = str(folder_of(best.job) / "config.toml")
    if config.startswith("-"):
        config = f"./{config}"
    names = (f"winner{number if number > 1 else ''}" for number in range(1, 2**31))
    free = next(name for name in names if not os.path.exists(name))
    return shlex.join(["mptrain", "train", config, "--out", free])


def verdict(tables: Tables, folder_of: Callable[[str], Path]) -> list[str]:
    """Sentences on which jobs were not ranked, and on how far the winner can be believed."""
    return _sentences(tables, _lead(tables, folder_of))


def _lead(tables: Tables, folder_of: Callable[[str], Path]) -> Lead | None:
    return None if tables.unlike_key() else winners_lead(tables, folder_of)


def _sentences(tables: Tables, lead: Lead | None) -> list[str]:
    if unlike := tables.unlike_key():
        return [f"No job wins: scores with different values of {unlike} do not compare."]
    ranking = tables.ranking()
    if tables.unranked and not ranking:
        return [
            "No job wins: no two were scored on the same rows in the same way, so they are not "
            f"ranked ({_named([record.job for record, _ in tables.unranked])}). "
            "Give them one split, or one --val."
        ]
    sentences = []
    for reason in dict.fromkeys(reason for _, reason in tables.unranked):
        jobs = [record.job for record, own in tables.unranked if own == reason]
        sentences.append(f"Not ranked, as {reason}: {_named(jobs)}.")
    if lead:
        sentences.append(_of_lead(lead, "setting" if tables.seeded else "job", len(ranking)))
    if ranking and all(job.result.get("val_beats_trivial") is False for job in ranking[0].jobs):
        sentences.append("The winner is not clearly better than the trivial model.")
    return sentences


def _named(jobs: list[str]) -> str:
    more = f" and {len(jobs) - MAX_NAMED:,} more" if len(jobs) > MAX_NAMED else ""
    return ", ".join(map(shown, jobs[:MAX_NAMED])) + more


def _of_lead(lead: Lead, contender: str, count: int) -> str:
    what = f"The winner's lead over the next {contender}, {lead.amount:.3g} in {lead.measure},"
    if lead.amount <= 0:
        return f"The win is within noise: the next {contender} has as good a {lead.measure}."
    if lead.judged_by is None:
        return f"{what} may be noise: to tell, validate the jobs or vary their seed."
    how = JUDGED_BY[lead.judged_by] + (f", and for the best of {count:,}" if count > 2 else "")
    if lead.is_clear:
        return f"{what} is more than noise ({how})."
    return f"{what} is within noise ({how}): either may be the better."


def _with_interval(entry: Entry, measure: str) -> Row:
    """A job's cells, with the interval beside its first score."""
    low, high = (entry.best.result.get(f"{measure}_{end}") for end in ("low", "high"))
    cells: Row = {}
    for key, cell in entry.cells.items():
        cells[key] = cell
        if key == measure:
            is_known = isinstance(low, float) and isinstance(high, float)
            cells[INTERVAL] = f"{low:#.4g} to {high:#.4g}" if is_known else None
    return cells


def report(tables: Tables, folder_of: Callable[[str], Path], as_json: bool) -> str:
    """The ranking and the command that repeats the winner, or all of the tables as JSON."""
    ranking = tables.ranking()
    counts = Counter(record.status for record in tables.records)
    command = winner_command(tables, folder_of)
    lead = _lead(tables, folder_of)
    sentences = _sentences(tables, lead)
    if as_json:
        return json.dumps(
            {
                **{status: counts[status] for status in ("done", "failed", "pruned")},
                "best": typed(tables.row(ranking[0].best)) if command else None,
                "command": command,
                "lead": lead._asdict() if lead else None,
                "unranked": [{"job": own.job, "reason": why} for own, why in tables.unranked],
                "verdict": " ".join(sentences),
                "results": [typed(row) for row in tables.rows],
                "summary": [typed(row) for row in tables.summary()],
            }
        )
    lines = [", ".join(f"{count} {status}" for status, count in sorted(counts.items()))]
    if ranking:
        cells = [_with_interval(entry, tables.measures[0]) for entry in ranking[:MAX_SHOWN]]
        if not any(own.get(INTERVAL) for own in cells):
            cells = [entry.cells for entry in ranking[:MAX_SHOWN]]
        rows = [{"rank": n, **own} for n, own in enumerate(cells, 1)]
        lines += ["", aligned(rows, lambda column: column not in tables.keys.values())]
        if len(ranking) > MAX_SHOWN:
            lines.append(f"... and {len(ranking) - MAX_SHOWN} more")
    if sentences:
        lines += ["", *sentences]
    if command:
        lines += ["", f"The winner is in {shown(folder_of(ranking[0].best.job))}. To repeat it:"]
        lines.append(f"  {shown(command)}")
    return "\n".join(lines) if counts else "no job has ended"
