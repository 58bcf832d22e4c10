"""The flags of a run, made from the fields of its groups of settings."""

import argparse
from collections.abc import Iterable
from typing import Any, get_args

from mptrain.api.settings import gather_settings, schema, task_groups
from mptrain.cli.common import Parser
from mptrain.settings.groups import COLUMN_LISTS, NEGATABLE, PATHS
from mptrain.settings.schema import choices, flag, is_of_type
from mptrain.settings.settings import SHARED_GROUPS, Settings

TRAIN_HELP = """\
examples:
  mptrain train --data shop.csv --target sold --out run
  mptrain train --data photos --shape 32x32x3 --val-split 0.1 --out run
  mptrain train --data digits.npz --net 'dense:64 relu dense:10' --out run
  mptrain train --out run --resume --epochs 50

Train a network. Only --data and --out are needed, and --target for a table.
Every flag is also a key of the config file, with _ for -; flags win."""

# These come first in the help, whatever group they would be in.
MAIN_SETTINGS = ("data", "target", "out", "task", "net", "preset", "epochs", "val", "resume")
# Longer lists of choices go into the text, to keep the column of flags narrow.
MAX_CHOICES_WIDTH = 12


class HelpFormatter(argparse.RawDescriptionHelpFormatter):
    """Keeps the lines of examples, and has each flag's text begin on the flag's own line."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=26)


def add_settings(parser: Parser, keys: Iterable[str] | None = None) -> None:
    """Adds a flag for each of those settings, or for all, in groups. One not given stays None."""
    defaults = Settings().flat()
    if keys is not None:
        for key in keys:
            _add_flag(parser, key, defaults.get(key))
        return
    section = parser.add_argument_group("main flags")
    for key in MAIN_SETTINGS:
        _add_flag(section, key, None)
    for group in (*SHARED_GROUPS, *task_groups()):
        section = parser.add_argument_group(group.title)
        for key in group.__struct_fields__:
            if key not in MAIN_SETTINGS:
                _add_flag(section, key, getattr(group(), key))


def _add_flag(group: argparse._ActionsContainer, key: str, default: Any) -> None:
    kind = schema().types[key]
    text = next((part for part in get_args(kind) if isinstance(part, str)), None)
    if text is None:
        return
    if key in NEGATABLE:
        group.add_argument(flag(key), action=argparse.BooleanOptionalAction, help=text)
        return
    if is_of_type(kind, bool):
        group.add_argument(flag(key), action="store_const", const=True, help=text)
        return
    allowed = [str(choice) for choice in choices(kind)]
    value_name = "|".join(allowed) or _value_name(key)
    if len(value_name) > MAX_CHOICES_WIDTH:
        value_name = "NAME"
        text = f"{', '.join(allowed[:-1])} or {allowed[-1]}: {text}"
    if default:
        text += f" (default {default})"
    adds_up = key in COLUMN_LISTS or any(key in own.lists for own in task_groups())
    action = "append" if adds_up else "store"
    group.add_argument(flag(key), action=action, metavar=value_name, help=text)


def _value_name(key: str) -> str:
    if key in schema().value_names:
        return schema().value_names[key]
    if key in PATHS:
        return "PATH"
    if key in schema().lists:
        return "LIST"
    if not is_of_type(schema().types[key], int) and not is_of_type(schema().types[key], float):
        return "TEXT"
    return "N" if is_of_type(schema().types[key], int) else "X"


def settings_of(flags: argparse.Namespace) -> Settings:
    given = {key: value for key, value in vars(flags).items() if key in schema().types}
    given = {key: value for key, value in given.items() if value is not False or key in NEGATABLE}
    return gather_settings(given, getattr(flags, "config", None))
