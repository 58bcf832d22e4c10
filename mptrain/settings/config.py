"""Config files and presets, and how they are merged with the flags."""

import itertools
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from mptrain.data.arrays.access import open_input
from mptrain.errors import InputError
from mptrain.net.backbones.hub import NONE, is_hub_name
from mptrain.net.model import check_format
from mptrain.settings.groups import ENGINE_ONLY, MPI_SETTINGS, PATHS, VERDICT_SETTINGS
from mptrain.settings.schema import Schema, flag, seconds_of
from mptrain.settings.settings import Settings, shared_schema
from mptrain.settings.split_folders import with_split_folders

FORMAT = 1
MAX_BYTES = 2**20
PRESETS = Path(__file__).with_name("presets")
# Giving one of these pairs replaces both of the pair that came from a config.
EXCLUSIVE = (
    ("net", "layers"),
    ("val", "val_split"),
    ("split_by", "split_time"),
    ("shape", "patch"),
    ("targets", "degrade"),
    ("no_header", "header_line"),
)
ALTERNATIVES = (("epochs", "blocks"), VERDICT_SETTINGS, *EXCLUSIVE)
INCOMPATIBLE = (
    *EXCLUSIVE,
    *itertools.combinations(VERDICT_SETTINGS, 2),
    ("average", "hybrid"),
    ("val", "split_time"),
    ("folds", "mpi"),
)
UNUSED_BY_OPTIMIZER = {"adagrad": ["momentum"], "rprop": ["momentum", "weight_decay"]}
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


def read_config(path: str | Path, schema: Schema) -> dict[str, Any]:
    """The settings that a file gives. Its paths are relative to its own folder."""
    return _read(path, schema.checked)


def read_shared_config(path: str | Path) -> dict[str, Any]:
    """Those of a file's settings that all tasks share. Its other keys are passed over."""
    schema = shared_schema()

    def shared(values: dict[str, Any]) -> dict[str, Any]:
        return schema.checked({key: values[key] for key in values if key in schema.types})

    return _read(path, shared)


def _read(path: str | Path, check: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    with open_input(path) as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise InputError(f"a config has at most {MAX_BYTES:,} bytes")
        values = tomllib.loads(_plain_toml(content.decode("utf-8-sig")))
        check_format(values.pop("format", FORMAT), FORMAT, "it")
        return _anchored(check(values), Path(path).parent)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text: save it in UTF-8, as TOML requires") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def _plain_toml(text: str) -> str:
    """The text without what an editor or a web page adds. Strings and line numbers are kept."""
    text = re.sub(r"\r\n?", "\n", text)
    return _DECORATION.sub(lambda match: match["kept"] or " ", text)


def encode_config(settings: Settings) -> bytes:
    return msgspec.toml.encode({"format": FORMAT, **settings.stored()})


def merged(schema: Schema, given: Mapping[str, Any], config: str | Path | None) -> dict[str, Any]:
    """All that the user has chosen, without any default.

    `given` wins over the config, that over the preset, and that over a run being resumed.
    """
    values = _anchored(schema.checked(given), Path())
    if config is not None:
        values = _over(values, read_config(config, schema))
    if name := values.get("preset"):
        if name not in presets():
            raise InputError(f"--preset cannot be {name!r}: it is one of {', '.join(presets())}")
        values = _over(values, read_config(PRESETS / f"{name}.toml", schema))
    if values.get("resume") and values.get("overwrite"):
        raise InputError("--resume and --overwrite cannot go together")
    if values.get("resume"):
        values = _over(values, _of_resumed_run(schema, values))
    values = with_split_folders(values)
    _check_together(values)
    return values


def as_begun(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's stored settings. One that has no `split` was split at random, and must stay so."""
    return {"split": "random"} | stored


def _of_resumed_run(schema: Schema, values: dict[str, Any]) -> dict[str, Any]:
    """The settings of the run in --out, but for those that suited the machine that it was on."""
    folder = Path(values.get("out", ""))
    if not all(os.path.exists(folder / name) for name in ("config.toml", "last.safetensors")):
        return {}
    earlier = as_begun(read_config(folder / "config.toml", schema))
    local = ["workers", *ENGINE_ONLY["cpu"], *MPI_SETTINGS]
    if "engine" in values:
        local += ENGINE_ONLY["xla"]
    return {key: value for key, value in earlier.items() if key not in local}


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    paths = {key: os.path.expanduser(values[key]) for key in PATHS if key in values}
    if values.get("backbone", "").lower() == NONE:
        values = values | {"backbone": NONE}
    elif "backbone" in values and not is_hub_name(values["backbone"], folder):
        paths["backbone"] = os.path.expanduser(values["backbone"])
    return values | {key: os.path.abspath(folder / path) for key, path in paths.items()}


def _over(upper: dict[str, Any], lower: dict[str, Any]) -> dict[str, Any]:
    replaced = {key for group in ALTERNATIVES if upper.keys() & group for key in group}
    return {key: value for key, value in lower.items() if key not in replaced} | upper


def _check_together(values: dict[str, Any]) -> None:
    for one, other in INCOMPATIBLE:
        if values.get(one) and values.get(other):
            raise InputError(f"{flag(one)} and {flag(other)} cannot go together")
    for key in ("val_labels", "val_targets", "test_labels", "test_targets"):
        owner = key.partition("_")[0]
        if key in values and owner not in values:
            raise InputError(f"{flag(key)} needs {flag(owner)}")
    if values.get("blocks", 0) % 1 > 0:
        raise InputError(f"--blocks takes a whole number or inf, not {values['blocks']}")
    if "max_time" in values:
        seconds_of(values["max_time"])
    optimizer = values.get("optimizer")
    for key in UNUSED_BY_OPTIMIZER.get(optimizer or "", []):
        if values.get(key):
            raise InputError(f"{optimizer} has no {flag(key)}: leave it out, or give 0")
    if "beta2" in values and optimizer not in (None, "adam", "adamw", "muon"):
        raise InputError("--beta2 needs --optimizer adam, adamw or muon")
    if "add_momentum" in values and optimizer != "sgd":
        raise InputError("--add-momentum needs --optimizer sgd")
    _check_backbone(values)


def _check_backbone(values: dict[str, Any]) -> None:
    if values.get("backbone", NONE) == NONE:
        return
    if values.get("normalize", "standard") != "standard":
        raise InputError("--normalize does not apply: a backbone scales its input as it learnt to")
    for key in ("restart_above", "restart_margin"):
        if key in values:
            raise InputError(f"{flag(key)} would discard the weights of --backbone")
