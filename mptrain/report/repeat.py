"""The command that repeats a run."""

import itertools
import os
import shlex
from typing import Any

from mptrain.api.settings import gather_settings, resolve
from mptrain.audit.stored import StoredRun, collected_log
from mptrain.errors import InputError
from mptrain.settings.schema import flag
from mptrain.settings.settings import Settings

# They decide no result, and suit one machine.
LOCAL = ("workers", "cpus", "profile")


def repeating_command(run: StoredRun) -> str:
    """It has every setting as a flag, or names the run's config if flags cannot say them all."""
    names = (f"again{number if number > 1 else ''}" for number in itertools.count(1))
    out = next(name for name in names if not os.path.exists(name))
    words = _flags(run)
    if words is None:
        data = run.settings.data
        words = [str((run.folder / "config.toml").absolute())]
        words += ["--data", data.data] if data.data else []
        words += ["--split", "random"] if data.split == "random" else []
    return shlex.join(["mptrain", "train", *words, "--out", out])


def _flags(run: StoredRun) -> list[str] | None:
    stored = {key: value for key, value in run.settings.stored().items() if key not in LOCAL}
    if not run.inputs or "layers" in stored:
        return None
    usual = Settings(run.task.options).stored()
    given = {key: value for key, value in stored.items() if value != usual.get(key)}
    # A value that equals its default must be given too, if a recipe would choose another.
    try:
        with collected_log():
            again = resolve(gather_settings(given), run.inputs.train).stored()
    except InputError:
        return None
    given |= {key: value for key, value in stored.items() if value != again.get(key)}
    if any(value is False for value in given.values()):
        return None
    return [word for key, value in given.items() for word in _words(key, value)]


def _words(key: str, value: Any) -> list[str]:
    if value is True:
        return [flag(key)]
    text = str(value)
    return [f"{flag(key)}={text}"] if text.startswith("-") else [flag(key), text]
