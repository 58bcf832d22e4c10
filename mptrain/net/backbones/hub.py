"""Finds a backbone's files: on this machine, or by name on the Hugging Face Hub."""

import logging
import os
import re
from pathlib import Path

from mptrain.errors import InputError, import_extra

EXAMPLE = "timm/resnet18.a1_in1k"
WEIGHTS = "model.safetensors"
CONFIG = "config.json"
CARD = "README.md"
# These are pickles, and loading one runs whatever code is in it.
PICKLE_SUFFIXES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")

log = logging.getLogger("mptrain")


def is_hub_name(backbone: str, folder: str | Path = "") -> bool:
    """A path that exists in that folder is never one."""
    exists = os.path.exists(os.path.join(folder, backbone))
    if exists or backbone.lower().endswith((".safetensors", *PICKLE_SUFFIXES)):
        return False
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", backbone, re.ASCII))


def _weights_path(backbone: str) -> Path:
    return Path(backbone, WEIGHTS) if os.path.isdir(backbone) else Path(backbone)


def local_weights(backbone: str) -> Path:
    path = _weights_path(backbone)
    if path.suffix.lower() in PICKLE_SUFFIXES:
        raise InputError(f"--backbone {path} is a pickle, which is never read: give safetensors")
    if not path.is_file():
        raise InputError(f"--backbone {path} is neither a file nor a name such as {EXAMPLE}")
    return path


def local_files(backbone: str | None) -> list[Path]:
    """Every file that reading it opens, with the weights first. A name on the Hub has none."""
    if not backbone or is_hub_name(backbone):
        return []
    weights = _weights_path(backbone)
    if weights.name != WEIGHTS:
        return [weights]
    beside = (weights.with_name(name) for name in (CONFIG, CARD))
    return [weights, *filter(os.path.isfile, beside)]


def cached(name: str, file: str) -> Path | None:
    """From the Hub's cache, which takes no network."""
    known = import_extra("huggingface_hub", "hub").try_to_load_from_cache(name, file)
    return Path(known) if isinstance(known, str) else None


def fetch(name: str, file: str, needed: bool = True) -> Path | None:
    if path := cached(name, file):
        return path
    hub = import_extra("huggingface_hub", "hub")
    if file == WEIGHTS:
        log.info(f"downloading {name}")
    # Its retries and its advice on tokens would bury the one line that names the cause.
    hub.logging.set_verbosity_error()
    if not log.isEnabledFor(logging.INFO):
        hub.utils.disable_progress_bars()
    try:
        return Path(hub.hf_hub_download(name, file))
    except Exception as error:  # Its HTTP library has kinds of its own, and has changed before.
        if isinstance(error, hub.errors.LocalEntryNotFoundError):
            cause = "the Hugging Face Hub cannot be reached, or refuses it"
        elif isinstance(error, hub.errors.EntryNotFoundError):
            if not needed:
                return None
            cause = f"it has no {file}"
        elif isinstance(error, hub.errors.RepositoryNotFoundError):
            cause = "the Hugging Face Hub has no public model of that name"
        else:
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"cannot download {name}: {cause}. --backbone also takes a local .safetensors file"
        ) from None
