"""Recognises the files that each output flag writes, which a later run may replace unasked."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from mptrain.online.io.cache import is_cache
from mptrain.online.model.storage import KIND
from mptrain.online.model.vw_binary import is_vw_model

SAMPLE_BYTES = 2**18
# The start of the header, so that a model that was cut short can be replaced too.
MODEL = rb'(?s).{8}\{"__metadata__": ?\{("checksum":"\w+",)?"mptrain": ?' + re.escape(
    json.dumps(f'{{"kind": "{KIND}"')[:-1].encode()
)
TEXT_MODEL = rb"Version [^\n]+\nId [^\n]*\nMin label:"
NUMBER = rb"(?:-?(?:0|[1-9]\d*)(?:\.\d{6})?|-?\d(?:\.\d+)?e\+\d+|-?inf|-?nan)"
SCORES = rb"(?: ?\d+:[-+.\w]+)(?:,\d+:[-+.\w]+| \d+:[-+.\w]+(?![^ ]))*+"
# A tag may follow, and under --active an importance. A bandit's answer ends with a blank line.
PREDICTION = re.compile(rb"(?:%b|%b)(?: [^ |]*(?: %b)?)?|" % (NUMBER, SCORES, NUMBER))
# What -r writes under --csoaa for a line that lists no class.
TAG_ALONE = re.compile(rb" [^ |]+")


def _head(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(SAMPLE_BYTES)


def is_model(path: Path) -> bool:
    return bool(re.match(MODEL, _head(path)))


def is_text_model(path: Path) -> bool:
    return bool(re.match(TEXT_MODEL, _head(path)))


def is_predictions(path: Path) -> bool:
    """Return whether the first and last lines of a file are all as `-p` or `-r` writes them."""
    with open(path, "rb") as file:
        lines = (file.read(SAMPLE_BYTES) + file.readline(2**26)).split(b"\n")
        file.seek(max(file.tell(), os.path.getsize(path) - SAMPLE_BYTES) - 1)
        tail = file.read().split(b"\n")
    if lines.pop() or tail.pop():  # Every prediction ends with a line feed.
        return False
    return all(PREDICTION.fullmatch(line) or TAG_ALONE.fullmatch(line) for line in lines + tail[1:])


RECOGNISERS: dict[str, Callable[[Path], bool]] = {
    "-f": is_model,
    "--vw_model": lambda path: is_vw_model(str(path)),
    "--readable_model": is_text_model,
    "--invert_hash": is_text_model,
    "-p": is_predictions,
    "-r": is_predictions,
    "-c": is_cache,
    "--cache_file": is_cache,
}
