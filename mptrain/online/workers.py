"""How many workers a run takes. The command asks before it has loaded anything heavy."""

import os
from collections.abc import Mapping
from typing import Any

from mptrain.runtime.cpus import usable_cores

# Less text than this is learned before workers could start.
SMALL_BYTES = 4 * 2**20


def worker_count(flags: Mapping[str, Any]) -> int:
    """Return the workers for the flags that were given, or for the fields of an `Options`."""
    if "target" in flags.get("table", flags) and not flags.get("hogwild"):
        return 1  # Threads hash a table.
    path = flags.get("data") or ""
    is_small = os.path.isfile(path) and os.path.getsize(path) * flags.get("passes", 1) < SMALL_BYTES
    is_serial = is_small or flags.get("audit") or flags.get("split_table")
    return int(flags.get("workers") or (1 if is_serial else usable_cores()))
