"""The types of settings, and the check that turns text or Python's values into them."""

import difflib
import os
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from mptrain.errors import InputError
from mptrain.net.notation import number_or_text
from mptrain.settings.groups import Group

# Text that both a path and a config file can hold.
STORABLE = r"[^\0\ud800-\udfff]+"
SIZES = ("shape", "patch")
# A number is as good as its digits for a flag whose value has one of these names.
NAMED_BY_NUMBERS = ("COLUMN", "COLUMNS", "TEXTS", "CLASS")
SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Schema:
    """The keys of some groups, with their types."""

    def __init__(self, groups: Iterable[type[Group]]) -> None:
        self.groups = tuple(groups)
        self.types: dict[str, Any] = {}
        self.value_names: dict[str, str] = {}
        self.lists: set[str] = set()
        for group in self.groups:
            hints = get_type_hints(group, include_extras=True)
            for key in group.__struct_fields__:
                if key in self.types:
                    raise TypeError(f"two groups have the setting {key}")
                self.types[key] = hints[key]
            self.value_names |= group.value_names
            self.lists.update(group.lists)

    def checked(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values in their own types and within range. Those that are None are left out."""
        given = {key: value for key, value in values.items() if value is not None}
        converted = {key: self._converted(key, value) for key, value in given.items()}
        known = {key: value for key, value in converted.items() if value is not None}
        if known.get("no_header") and known.get("header_line"):
            raise InputError("--no-header and --header-line cannot go together")
        return known

    def _converted(self, key: str, value: Any) -> Any:
        if key not in self.types:
            near = difflib.get_close_matches(key[:100].lower(), self.types, 1)
            raise InputError(f"{key!r} is no setting" + (f": is it {near[0]}?" if near else ""))
        kind = self.types[key]
        value = self._plain(key, value)
        if isinstance(value, str) and choices(kind):
            value = value.lower().replace("_", "-")
        if isinstance(value, str) and not re.fullmatch(STORABLE, value):
            raise InputError(f"{flag(key)} cannot be {reprlib.repr(value)}")
        textual = isinstance(value, str) and not is_of_type(kind, str)
        try:
            return msgspec.convert(number_or_text(value) if textual else value, kind, strict=False)
        except (msgspec.ValidationError, OverflowError) as error:
            allowed = ", ".join(map(str, choices(kind)))
            reason = f"it is one of {allowed}" if allowed else re.sub(r"`| \| null", "", str(error))
            raise InputError(
                f"{flag(key)} cannot be {reprlib.repr(value)}: {reason[0].lower()}{reason[1:]}"
            ) from None

    def _plain(self, key: str, value: Any) -> Any:
        """A path, an array, a list or a column's number, as the command line would give it."""
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, tuple | list) and key in (*SIZES, *self.lists):
            separator = "x" if key in SIZES else ","
            return separator.join(map(str, value)) or None
        is_name = key in ("sheet", "cpus") or self.value_names.get(key) in NAMED_BY_NUMBERS
        return str(value) if isinstance(value, int) and is_name else value


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def choices(kind: Any) -> list[Any]:
    """The values that a type allows, if they are few."""
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for part in get_args(kind) for choice in choices(part)]


def is_of_type(kind: Any, plain: type) -> bool:
    """Whether a setting's type is `plain`, or has it among its alternatives."""
    return kind is plain or any(is_of_type(part, plain) for part in get_args(kind))


def seconds_of(time: float | str) -> float:
    """The seconds in a number, or in text such as 90s, 1.5m, 2h or 1d."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smhd]?)", str(time).strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"--max-time takes a time such as 90s, 30m or 2h, not {time!r}")
    return float(match[1]) * SECONDS_IN[match[2]]
