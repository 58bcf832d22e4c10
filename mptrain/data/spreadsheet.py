"""Keeps users' text as text in the CSV files that mptrain writes."""

import re
from typing import Any

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def as_text(cell: Any) -> Any:
    """Keeps a spreadsheet from running a label or a file's name as a formula."""
    formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if formula and not NUMBER.fullmatch(cell) else cell
