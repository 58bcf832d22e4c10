"""The flags of a run, made from the fields of `Settings`."""

import argparse
from collections.abc import Iterable
from typing import get_args

from mptrain.cli.common import Parser
from mptrain.settings.config import gather_settings
from mptrain.settings.schema import (
    COLUMN_LISTS,
    LISTS,
    PATHS,
    Settings,
    choices,
    flag,
    is_of_type,
    setting_types,
)

TRAIN_HELP = """\
examples:
  mptrain train --data shop.csv --target sold --out run
  mptrain train --data photos --shape 32x32x3 --val-split 0.1 --out run
  mptrain train --data digits.npz --net 'dense:64 relu dense:10' --out run
  mptrain train --out run --resume --epochs 50

Train a network. Only --data and --out are needed, and --target for a table.
Every flag is also a key of the config file, with _ for -; flags win."""

# These come first in the help, whatever group they would be in.
MAIN_SETTINGS = ("data", "target", "out", "net", "preset", "epochs", "val", "resume")
# Each further heading, by the first setting under it.
HEADINGS = {
    "data": "data",
    "target": "tables",
    "targets": "image to image",
    "backbone": "pretrained networks",
    "net": "network and loss",
    "batch_size": "optimiser",
    "block_size": "length and stopping",
    "greedy": "when learning stalls",
    "engine": "machine",
    "out": "run folder",
}
# What the help shows for a flag's value, where its type does not say.
VALUE_NAMES = {
    "target": "COLUMN",
    "weight": "COLUMN",
    "split_by": "COLUMN",
    "split_time": "COLUMN",
    "text": "COLUMNS",
    "loss": "KIND",
    "drop": "COLUMNS",
    "keep": "COLUMNS",
    "categorical": "COLUMNS",
    "numeric": "COLUMNS",
    "missing": "TEXTS",
    "not_missing": "TEXTS",
    "shape": "HxWxC",
    "patch": "HxW",
    "net": "LAYERS",
    "positive": "CLASS",
    "max_time": "TIME",
    "first_year": "YEAR",
    "encoding": "NAME",
    "sheet": "NAME",
    "preset": "NAME",
    "backbone": "NAME",
    "out": "DIR",
}
# Longer lists of choices go into the text, to keep the column of flags narrow.
MAX_CHOICES_WIDTH = 12


class HelpFormatter(argparse.RawDescriptionHelpFormatter):
    """Keeps the lines of examples, and has each flag's text begin on the flag's own line."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=26)


def add_settings(parser: Parser, keys: Iterable[str] | None = None) -> None:
    """A flag for each of those settings, or for all, in groups. One not given stays None."""
    if keys is not None:
        for key in keys:
            _add_flag(parser, key)
        return
    group = parser.add_argument_group("main flags")
    for key in MAIN_SETTINGS:
        _add_flag(group, key)
    for key in setting_types():
        if key in HEADINGS:
            group = parser.add_argument_group(HEADINGS[key])
        if key not in MAIN_SETTINGS:
            _add_flag(group, key)


def _add_flag(group: argparse._ActionsContainer, key: str) -> None:
    kind = setting_types()[key]
    text = next((part for part in get_args(kind) if isinstance(part, str)), None)
    if text is None:
        return
    if is_of_type(kind, bool):
        group.add_argument(flag(key), action="store_const", const=True, help=text)
        return
    allowed = [str(choice) for choice in choices(kind)]
    value_name = "|".join(allowed) or _value_name(key)
    if len(value_name) > MAX_CHOICES_WIDTH:
        value_name = "NAME"
        text = f"{', '.join(allowed[:-1])} or {allowed[-1]}: {text}"
    if default := getattr(Settings(), key):
        text += f" (default {default})"
    action = "append" if key in COLUMN_LISTS else "store"
    group.add_argument(flag(key), action=action, metavar=value_name, help=text)


def _value_name(key: str) -> str:
    if key in VALUE_NAMES:
        return VALUE_NAMES[key]
    if key in PATHS:
        return "PATH"
    if key in LISTS:
        return "LIST"
    return "N" if is_of_type(setting_types()[key], int) else "X"


def settings_of(flags: argparse.Namespace) -> Settings:
    given = {key: value for key, value in vars(flags).items() if key in setting_types()}
    given = {key: value for key, value in given.items() if value is not False}
    return gather_settings(given, getattr(flags, "config", None))
