"""The kinds of data on which `tools/bench.py honesty` compares a run's score with new data's.

Each module here has `KINDS`: by name, functions of a seed and an empty folder that give a `Trial`.
"""

from pathlib import Path
from typing import Any, NamedTuple

import mptrain

# Every run's settings, to which `--set` adds.
SETTINGS: dict[str, Any] = {"workers": 1}


class Trial(NamedTuple):
    result: dict[str, Any]  # The run's.
    new_error: float  # Its model's, on new data.
    coverage: float | None = None  # The share of the new data within its 90% intervals.


def train(folder: Path, **settings: Any) -> dict[str, Any]:
    """Return the result of a run in `folder`/run."""
    return mptrain.train(out=str(folder / "run"), **SETTINGS | settings)
