"""The command that repeats a run."""

import itertools
import os
import shlex
from typing import Any

from mptrain.api.inputs import unasked_choices
from mptrain.api.settings import gather_settings, resolve
from mptrain.audit.stored import StoredRun, collected_log
from mptrain.errors import InputError
from mptrain.net.backbones.hub import NONE
from mptrain.settings.groups import OptimizerSettings, StoppingSettings
from mptrain.settings.schema import flag
from mptrain.settings.settings import Settings

# They decide no result, and suit one machine.
LOCAL = ("workers", "cpus", "profile")
# A recipe mostly chooses these, and the command is easier to read without them.
OF_RECIPES = (
    "net",
    "augment",
    *OptimizerSettings.__struct_fields__,
    *StoppingSettings.__struct_fields__,
)


def repeating_command(run: StoredRun) -> str:
    """It has the settings as flags, or names the run's config if flags cannot say them all."""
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
    given = {key: value for key, value in given.items() if key not in OF_RECIPES}
    # Whatever the recipe would now choose otherwise is given too, even if it equals a default.
    while True:
        try:
            with collected_log():
                again = resolve(gather_settings(given), run.inputs.train).stored()
        except InputError:
            return None
        differing = [
            key for key in stored.keys() | again.keys() if stored.get(key) != again.get(key)
        ]
        missing = [key for key in stored if key in differing and key not in given]
        if not missing:
            break
        # The other choices follow from the network, and some from the optimiser and the length.
        first = [key for key in ("net", "optimizer", "epochs", "batch_size") if key in missing][:1]
        given |= {key: stored[key] for key in first or missing}
    if set(differing).difference(LOCAL):
        return None
    if any(value is False for value in given.values()):
        return None
    with collected_log():
        # A run that began before photos got a backbone unasked has not declined it.
        if "backbone" in unasked_choices(gather_settings(given)):
            given["backbone"] = NONE
    return [word for key, value in given.items() for word in _words(key, value)]


def _words(key: str, value: Any) -> list[str]:
    if value is True:
        return [flag(key)]
    text = str(value)
    return [f"{flag(key)}={text}"] if text.startswith("-") else [flag(key), text]
