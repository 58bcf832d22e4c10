"""Config files and presets, and how they and the flags add up to one `Settings`."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from mptrain.data.arrays.access import open_input
from mptrain.errors import InputError
from mptrain.net.backbones.hub import is_hub_name
from mptrain.net.model import check_format
from mptrain.settings.photos import with_photo_settings
from mptrain.settings.schema import (
    ALTERNATIVES,
    ENGINE_ONLY,
    EXCLUSIVE,
    MPI_SETTINGS,
    PATHS,
    UNSTORED,
    Settings,
    checked,
    flag,
    seconds_of,
)

FORMAT = 1
MAX_BYTES = 2**20
PRESETS = Path(__file__).with_name("presets")
# Strings and comments, which are kept; then Markdown's fences, and spaces that TOML does not know.
_DECORATION = re.compile(
    r"(?P<kept>#.*"
    r'|"""(?:[^\\]|\\[\s\S])*?(?:"{3,5}|\Z)'
    r"|'''[\s\S]*?(?:'{3,5}|\Z)"
    r'|"(?:[^"\\\n]|\\.)*+"?'
    r"|'[^'\n]*+'?)"
    r"|^[ \t]*+(?:```|~~~).*"
    r"|[\u00a0\u2000-\u200b\u202f\u3000\ufeff]",
    re.MULTILINE,
)


def presets() -> dict[str, str]:
    """Each preset's summary, which is its first line."""
    files = sorted(PRESETS.glob("*.toml"))
    return {path.stem: path.read_text("utf-8").partition("\n")[0].strip("# ") for path in files}


def read_config(path: str | Path) -> dict[str, Any]:
    """The settings that a file gives. Its paths are relative to its own folder."""
    with open_input(path) as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise InputError(f"a config has at most {MAX_BYTES:,} bytes")
        values = tomllib.loads(_plain_toml(content.decode("utf-8-sig")))
        check_format(values.pop("format", FORMAT), FORMAT, "it")
        return _anchored(checked(values), Path(path).parent)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text: save it in UTF-8, as TOML requires") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def _plain_toml(text: str) -> str:
    """Without what an editor or a web page adds. Strings and line numbers stay as they are."""
    text = re.sub(r"\r\n?", "\n", text)
    return _DECORATION.sub(lambda match: match["kept"] or " ", text)


def stored_settings(settings: Settings) -> dict[str, Any]:
    """What a run keeps of its settings."""
    values = msgspec.structs.asdict(settings)
    return {k: v for k, v in values.items() if v is not None and k not in UNSTORED}


def encode_config(settings: Settings) -> bytes:
    return msgspec.toml.encode({"format": FORMAT, **stored_settings(settings)})


def gather_settings(given: Mapping[str, Any], config: str | Path | None = None) -> Settings:
    """`given` wins over the config, that over the preset, and that over a run being resumed."""
    values = _anchored(checked(given), Path())
    if config is not None:
        values = _over(values, read_config(config))
    if name := values.get("preset"):
        if name not in presets():
            raise InputError(f"--preset cannot be {name!r}: it is one of {', '.join(presets())}")
        values = _over(values, read_config(PRESETS / f"{name}.toml"))
    if values.get("resume") and values.get("overwrite"):
        raise InputError("--resume and --overwrite cannot go together")
    folder = Path(values.get("out", ""))
    started = all(os.path.exists(folder / name) for name in ("config.toml", "last.safetensors"))
    if values.get("resume") and started:
        earlier = read_config(folder / "config.toml")
        # These suited the machine that the run was on.
        local = ["workers", *ENGINE_ONLY["cpu"], *MPI_SETTINGS]
        if "engine" in values:
            local += ENGINE_ONLY["xla"]
        values = _over(values, {key: earlier[key] for key in earlier if key not in local})
    if "class_weight" in values:
        # The plain error would prefer a model that ignores the rare class.
        values.setdefault("metric", "loss")
    settings = Settings(**with_photo_settings(values))
    _check_together(settings)
    return settings


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    paths = {key: os.path.expanduser(values[key]) for key in PATHS if key in values}
    if "backbone" in values and not is_hub_name(values["backbone"], folder):
        paths["backbone"] = os.path.expanduser(values["backbone"])
    return values | {key: os.path.abspath(folder / path) for key, path in paths.items()}


def _over(upper: dict[str, Any], lower: dict[str, Any]) -> dict[str, Any]:
    replaced = {key for group in ALTERNATIVES if upper.keys() & group for key in group}
    return {key: value for key, value in lower.items() if key not in replaced} | upper


def _check_together(settings: Settings) -> None:
    for one, other in EXCLUSIVE:
        if getattr(settings, one) and getattr(settings, other):
            raise InputError(f"{flag(one)} and {flag(other)} cannot go together")
    for key in ("val_labels", "val_targets", "test_labels", "test_targets"):
        owner = key.partition("_")[0]
        if getattr(settings, key) and not getattr(settings, owner):
            raise InputError(f"{flag(key)} needs {flag(owner)}")
    if settings.blocks is not None and settings.blocks % 1 > 0:
        raise InputError(f"--blocks takes a whole number or inf, not {settings.blocks}")
    if settings.max_time is not None:
        seconds_of(settings.max_time)
    unused = {"adagrad": ["momentum"], "rprop": ["momentum", "weight_decay"]}
    for key in unused.get(settings.optimizer or "", []):
        if getattr(settings, key):
            raise InputError(f"{settings.optimizer} has no {flag(key)}: leave it out, or give 0")
    for one, other in (("average", "hybrid"), ("val", "split_time"), ("folds", "mpi")):
        if getattr(settings, one) and getattr(settings, other):
            raise InputError(f"{flag(one)} and {flag(other)} cannot go together")
    if settings.beta2 and settings.optimizer not in (None, "adam", "adamw", "muon"):
        raise InputError("--beta2 needs --optimizer adam, adamw or muon")
    if settings.add_momentum and settings.optimizer != "sgd":
        raise InputError("--add-momentum needs --optimizer sgd")
