"""The files of a run folder, and how they are told from a user's files of the same names.

They are known by their content, so a folder may be copied, moved or left half-written.
"""

import os
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import safetensors

from mptrain.data.images.output import is_own_image
from mptrain.data.sources import files_of
from mptrain.errors import InputError
from mptrain.net.backbones.families import local_files
from mptrain.net.model import KEY
from mptrain.runtime.guard import NamedPath, check_outputs, check_replaceable
from mptrain.settings.config import MAX_BYTES, read_shared_config
from mptrain.settings.groups import DATA_PATHS, DataSettings, NetworkSettings
from mptrain.settings.schema import flag

# In the order that they are removed, so that a kill never leaves a checkpoint without the rest.
FILES = ("result.json", "last.safetensors", "best.safetensors", "metrics.csv", "config.toml")
PREVIEWS = ("preview.0.tga", "preview.1.tga", "preview.png")
OUT_OF_FOLD = "out-of-fold.csv"
HELD_OUT = "held-out.safetensors"
HELD_OUT_KEY = "mptrain-held-out"
# The best block's model, where one that has learnt the validation rows too has taken its place.
VALIDATED = "validated.safetensors"
# The best block's networks, where a table's blend has left them out. Training goes on from them.
NETWORKS = "networks.safetensors"
# Only some runs write these, and the others leave a user's file of such a name alone.
OPTIONAL = (*PREVIEWS, OUT_OF_FOLD, HELD_OUT, VALIDATED, NETWORKS)
# What every release has written. Nobody who writes a config by hand gives all of these.
CONFIG_KEYS = {"format", "split_seed", "test_crops", "schedule_stages", "restart_blocks", "stall"}
RESULT_KEYS = {"format", "samples", "stopped", "fingerprint"}
METRICS_HEADER = b"block,samples,epoch,train_error,train_loss,val_error,val_loss,best_error,"


def is_run_file(path: Path) -> bool:
    """Whether mptrain wrote this file, whose name is among FILES and OPTIONAL."""
    if path.name in PREVIEWS:
        return _holds_run(path.parent) and is_own_image(path)
    if path.name == HELD_OUT:
        return f'"{HELD_OUT_KEY}"'.encode() in _head(path)
    if path.suffix == ".safetensors":
        return _is_model(path)
    head = _head(path)
    if path.name == OUT_OF_FOLD:
        return _holds_run(path.parent) and head.startswith(b"row,fold,target")
    try:
        if path.name == "config.toml":
            # An edited copy of a run's config, away from that run, is the user's work.
            complete = tomllib.loads(head.decode("utf-8-sig")).keys() >= CONFIG_KEYS
            return complete and (_holds_run(path.parent) or _is_unedited(head))
        if path.name == "result.json":
            return msgspec.json.decode(head, type=dict).keys() >= RESULT_KEYS
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return False
    return head.startswith(METRICS_HEADER)


def _holds_run(folder: Path) -> bool:
    """The lock is the first thing that a run makes, but a copy of the folder may lack it."""
    return any((folder / name).exists() for name in (".lock", "last.safetensors"))


def _head(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(MAX_BYTES)


def _is_model(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "np") as stored:
            return '"preparation"' in (stored.metadata() or {}).get(KEY, "")
    except safetensors.SafetensorError:
        # One that has been cut short still starts with our metadata.
        return f'"__metadata__":{{"{KEY}"'.encode() in _head(path)


def _is_unedited(config: bytes) -> bool:
    return msgspec.toml.encode(tomllib.loads(config.decode("utf-8-sig"))) == config


def _run_files(folder: str | Path, name: str) -> list[NamedPath]:
    return [(name, Path(folder, file)) for file in (*FILES, *OPTIONAL)]


def model_files(path: str | Path, name: str = "MODEL") -> list[NamedPath]:
    """What a command must leave alone when it is given a model file, or a run folder."""
    return _run_files(path, name) if os.path.isdir(path) else [(name, path)]


def _data_files(settings: DataSettings) -> Iterator[NamedPath]:
    for key in DATA_PATHS:
        yield from files_of(flag(key), getattr(settings, key))


def inputs_of_runs(sources: Iterable[str | Path]) -> list[NamedPath]:
    """The files of the runs that some folders or model files belong to, and all that they read."""
    inputs: list[NamedPath] = []
    # A sweep's jobs mostly share their data, which is listed only once.
    data: dict[tuple[str, str], None] = {}
    for folder in _folders_of(sources):
        try:
            values = read_shared_config(folder / "config.toml")
        except InputError:  # A model may lie anywhere, even beside another program's config.
            continue
        inputs += _run_files(folder, "the run")
        inputs += backbone_files(values.get("backbone"))
        if "init_from" in values:
            inputs.append(initial_model(values["init_from"]))
        data |= {(key, values[key]): None for key in DATA_PATHS if key in values}
    for key, path in data:
        inputs += files_of(f"the run's {flag(key)}", path)
    return inputs


def _folders_of(sources: Iterable[str | Path]) -> Iterator[Path]:
    for source in map(Path, sources):
        if os.path.isdir(source):
            yield source
        else:
            yield source.parent
            yield Path(os.path.realpath(source)).parent  # It may be a link into a run's folder.


def backbone_files(backbone: str | None) -> list[NamedPath]:
    return [("--backbone", file) for file in local_files(backbone)]


def initial_model(path: str) -> NamedPath:
    return "--init-from", Path(path, "best.safetensors") if os.path.isdir(path) else path


def check_config(out: str | None, config: str | Path | None) -> None:
    """Refuse to write over the config that was given, unless it is the run's own, unedited."""
    if config is None or out is None:
        return
    own = Path(out, "config.toml")
    if Path(os.path.abspath(config)) == own and is_run_file(own) and _is_unedited(_head(own)):
        return
    check_outputs([("CONFIG.toml", config)], _run_files(out, "--out"))


def check_inputs(out: Path, data: DataSettings, network: NetworkSettings, resumes: bool) -> None:
    """Refuse a run that would write one of its own inputs."""
    outputs = _run_files(out, "--out")
    if not any(path and os.path.exists(path) for _, path in outputs):
        return  # Nothing can be lost, and listing a large folder of images takes time.
    inputs = [*_data_files(data), *backbone_files(network.backbone)]
    # To name the run in --out by that very path is to ask for it to be replaced.
    itself = [out / name for name in ("", "best.safetensors", "last.safetensors")]
    # A checkpoint takes the place of --init-from.
    if network.init_from and not resumes and Path(network.init_from) not in itself:
        inputs.append(initial_model(network.init_from))
    check_outputs(inputs, outputs)


def check_run_files(folder: Path, names: tuple[str, ...]) -> None:
    """Refuse a user's file of one of these names. Here, --overwrite only ever means the run."""
    paths = [folder / name for name in names]
    check_replaceable("--out", paths, is_run_file, remedy="move it")
