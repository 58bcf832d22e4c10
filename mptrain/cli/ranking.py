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
from mptrain.sweep.results.tables import Row, Tables, cell_text

MAX_SHOWN = 10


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


def _winner_command(tables: Tables, folder_of: Callable[[str], Path]) -> str:
    best = tables.ranking()[0].best
    if best.command == "online":
        return shlex.join(["mptrain", "online", *best.arguments])
    config = str(folder_of(best.job) / "config.toml")
    if config.startswith("-"):
        config = f"./{config}"
    names = (f"winner{number if number > 1 else ''}" for number in range(1, 2**31))
    free = next(name for name in names if not os.path.exists(name))
    return shlex.join(["mptrain", "train", config, "--out", free])


def report(tables: Tables, folder_of: Callable[[str], Path], as_json: bool) -> str:
    """The ranking and the command that repeats the winner, or all of the tables as JSON."""
    ranking = tables.ranking()
    counts = Counter(record.status for record in tables.records)
    unlike = tables.unlike_key()
    command = _winner_command(tables, folder_of) if ranking and not unlike else None
    if as_json:
        return json.dumps(
            {
                **{status: counts[status] for status in ("done", "failed", "pruned")},
                "best": typed(tables.row(ranking[0].best)) if command else None,
                "command": command,
                "results": [typed(row) for row in tables.rows],
                "summary": [typed(row) for row in tables.summary()],
            }
        )
    lines = [", ".join(f"{count} {status}" for status, count in sorted(counts.items()))]
    if ranking:
        rows = [{"rank": n, **entry.cells} for n, entry in enumerate(ranking[:MAX_SHOWN], 1)]
        lines += ["", aligned(rows, lambda column: column not in tables.keys.values())]
        if len(ranking) > MAX_SHOWN:
            lines.append(f"... and {len(ranking) - MAX_SHOWN} more")
    if unlike:
        lines += ["", f"No job wins: scores with different values of {unlike} do not compare."]
    elif command:
        lines += ["", f"The winner is in {shown(folder_of(ranking[0].best.job))}. To repeat it:"]
        lines.append(f"  {shown(command)}")
    return "\n".join(lines) if counts else "no job has ended"
