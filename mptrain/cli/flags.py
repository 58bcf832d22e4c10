"""The flags of a run, made from the fields of `Settings`."""

import argparse
from collections.abc import Iterable
from typing import get_args

from mptrain.cli.common import Parser
from mptrain.settings.config import gather_settings
from mptrain.settings.schema import COLUMN_LISTS, PATHS, Settings, choices, flag, setting_types

# Each heading in the help, by the first setting under it.
HEADINGS = {
    "data": "data",
    "target": "tables",
    "targets": "image to image",
    "net": "network",
    "batch_size": "learning",
    "block_size": "length and stopping",
    "greedy": "strategies",
    "engine": "machine",
    "out": "run folder",
}


def add_settings(parser: Parser, keys: Iterable[str] | None = None) -> None:
    """A flag for each of those settings, or for all. One that is not given stays None."""
    group: argparse._ActionsContainer = parser
    for key in setting_types() if keys is None else keys:
        kind, default = setting_types()[key], getattr(Settings(), key)
        notes = [part for part in get_args(kind) if isinstance(part, str)]
        if keys is None and key in HEADINGS:
            group = parser.add_argument_group(HEADINGS[key])
        if not notes:
            continue
        if default is False:
            group.add_argument(flag(key), action="store_const", const=True, help=notes[0])
            continue
        allowed = "|".join(map(str, choices(kind)))
        text = notes[0] + (f" (default {default})" if default else "")
        shown = allowed or ("PATH" if key in PATHS else "X")
        group.add_argument(
            flag(key), action="append" if key in COLUMN_LISTS else "store", metavar=shown, help=text
        )


def settings_of(flags: argparse.Namespace) -> Settings:
    given = {key: value for key, value in vars(flags).items() if key in setting_types()}
    given = {key: value for key, value in given.items() if value is not False}
    return gather_settings(given, getattr(flags, "config", None))
