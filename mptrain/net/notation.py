"""The short form of a chain of layers, such as `conv:32:3 relu maxpool:2 dense:10`."""

import re
from collections import Counter
from typing import Any

import msgspec

from mptrain.errors import InputError
from mptrain.net.graph import MAX_LAYERS, decode_layers
from mptrain.net.layers import KINDS
from mptrain.net.layers.base import Layer

TYPE_WORDS = {"int": "one whole number", "float": "a number", "bool": "true or false"}


def parse_net(text: str) -> dict[str, Layer]:
    """The layers of a chain, named by kind and count unless they have a `name=`."""
    words = text.split()
    if not 1 <= len(words) <= MAX_LAYERS:
        raise InputError(f"--net takes 1 to {MAX_LAYERS} layers, not {len(words)}")
    counts: Counter[str] = Counter()
    tables: dict[str, dict[str, Any]] = {}
    for word in words:
        table = _table(word)
        counts[table["kind"]] += 1
        name = table.pop("name", f"{table['kind']}{counts[table['kind']]}")
        if name in tables:
            raise InputError(f"--net has two layers named {name}")
        _check_types(word, table)
        tables[name] = table
    return decode_layers(tables)


def _check_types(word: str, table: dict[str, Any]) -> None:
    """Say in the notation's terms what msgspec would say in Python's."""
    try:
        msgspec.convert(table, KINDS[table["kind"]], strict=False)
    except msgspec.ValidationError as error:
        match = re.fullmatch(r"Expected `(\w+)[^`]*`(.*) - at `\$\.(\w+)(.*)`", str(error))
        if not match or match[1] not in TYPE_WORDS:
            return  # `decode_layers` names the layer and the cause.
        kind, limit, key, element = match.groups()
        subject = f"each part of its {key}" if element else f"its {key}"
        limit = "" if limit.startswith(", got") else limit
        wanted = TYPE_WORDS[kind]
        if kind == "int" and " | array" in str(error):
            wanted += ", or two as in 1x7"
        raise InputError(f"--net has {word!r}, but {subject} must be {wanted}{limit}") from None


def _table(word: str) -> dict[str, Any]:
    kind, *parts = word.split(":")
    kind = kind.lower()
    if kind not in KINDS:
        raise InputError(f"--net has {word!r}, but the layers are: {', '.join(KINDS)}")
    table: dict[str, Any] = {"kind": kind}
    positional = list(KINDS[kind].positional)
    for part in parts:
        key, named, value = part.rpartition("=")
        if not named and not positional:
            form = ":".join([kind, *map(str.upper, KINDS[kind].positional)])
            raise InputError(f"--net has {word!r}, but it is written {form}, then :key=value")
        key = key.replace("-", "_") if named else positional.pop(0)
        if key in table:
            raise InputError(f"--net has {word!r}, which gives {key} twice")
        if key == "shape":
            table[key] = re.split("[xX×]", value)
        elif key in ("size", "stride", "pad") and re.fullmatch("[0-9]+[xX×][0-9]+", value):
            table[key] = list(map(int, re.split("[xX×]", value)))
        elif key in ("inputs", "coefficients", "class_weights", "channel_weights"):
            table[key] = value.split(",")
        else:
            table[key] = value if key in ("name", "share") else number_or_text(value)
    return table


def number_or_text(text: str) -> int | float | str:
    """The number that a text spells, even as `.5` or `007`, or else the text itself."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return text
