"""A section's results."""

import sys
from dataclasses import dataclass, field
from typing import Any


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
    return "" if value is None else str(value)


@dataclass
class Table:
    note: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    # For each row, the measurements that its medians were taken of.
    turns: list[dict[str, list[float]]] = field(default_factory=list)

    def add(self, row: dict[str, Any], turns: dict[str, list[float]] | None = None) -> None:
        self.rows.append(row)
        self.turns.append(turns or {})
        print(", ".join(f"{key} {_cell(value)}" for key, value in row.items()), file=sys.stderr)

    def markdown(self) -> str:
        columns = list(dict.fromkeys(key for row in self.rows for key in row))
        lines = [columns, ["---"] * len(columns)]
        lines += [[_cell(row.get(key)) for key in columns] for row in self.rows]
        return "\n".join([self.note, "", *(f"| {' | '.join(line)} |" for line in lines)])
