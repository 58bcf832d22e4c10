"""Options as flags: how they are spelled, and how a bad one is refused."""

import re
from collections.abc import Mapping

from mptrain.errors import InputError

FLOAT32_LIMIT = 3.4e38


def flag_of(name: str) -> str:
    return {"bit_precision": "-b", "learning_rate": "-l"}.get(name, f"--{name}")


def check_range(name: str, value: float | None, low: float, high: float = FLOAT32_LIMIT) -> None:
    if value is not None and not low <= value <= high:
        span = f"from {low:,} to {high:,}" if high < FLOAT32_LIMIT else "a finite number"
        least = f", at least {low:g}" if high == FLOAT32_LIMIT and low > -high else ""
        raise InputError(f"{flag_of(name)} must be {span}{least}, not {value}")


def refuse_together(what: str, flags: Mapping[str, object]) -> None:
    if clashes := [flag for flag, value in flags.items() if value]:
        raise InputError(f"{what} cannot be used with {', '.join(clashes)}")


def escape_namespaces(indices: str) -> str:
    """Return namespace indices as flags take them, such as `\\x20` for a space."""
    return re.sub(r"[^!-~]|[-\\]", lambda match: f"\\x{ord(match[0]):02x}", indices)
