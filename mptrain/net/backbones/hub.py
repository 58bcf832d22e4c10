"""Finds a backbone's files: on this machine, or by name on the Hugging Face Hub."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from mptrain.errors import InputError, import_extra

EXAMPLE = "timm/resnet18.a1_in1k"
WEIGHTS = "model.safetensors"
CONFIG = "config.json"
CARD = "README.md"
# These are pickles, and loading one runs whatever code is in it.
PICKLE_SUFFIXES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")
# OWNER/MODEL, and after an @ a branch, a tag or a commit.
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w.-]*(/\w[\w.-]*)*)?", re.ASCII)
COMMIT = re.compile(r"[0-9a-f]{40}")

log = logging.getLogger("mptrain")


class HubUnreachable(InputError):
    """No answer came from the Hub, as on a machine that is offline."""


def is_hub_name(backbone: str, folder: str | Path = "") -> bool:
    """Whether it names a model on the Hub. A path that exists in that folder never does."""
    exists = os.path.exists(os.path.join(folder, backbone))
    if exists or backbone.lower().endswith((".safetensors", *PICKLE_SUFFIXES)):
        return False
    return bool(HUB_NAME.fullmatch(backbone))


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


def download(name: str, check_config: Callable[[Path], object]) -> Path:
    """The path of a model's weights in the Hub's cache, beside the same commit's config and card.

    The Hub is asked only if the cache lacks them, or if the name has a branch or a tag, which may
    have moved. `check_config` can refuse the model before its weights are fetched.
    """
    client = import_extra("huggingface_hub", "hub")
    repository, _, revision = name.partition("@")
    if not revision or COMMIT.fullmatch(revision):
        cached = client.try_to_load_from_cache(repository, WEIGHTS, revision=revision or None)
        if isinstance(cached, str) and Path(cached).with_name(CONFIG).is_file():
            return Path(cached)
    config = _fetch(client, name, CONFIG, revision or None)
    check_config(config)
    weights = config.with_name(WEIGHTS)
    if weights.is_file():
        return weights
    commit = config.parent.name
    with suppress(InputError):  # The card gives only the licence.
        _fetch(client, name, CARD, commit)
    log.info(f"downloading {name}")
    return _fetch(client, name, WEIGHTS, commit)


def _fetch(client: ModuleType, name: str, file: str, revision: str | None) -> Path:
    repository = name.partition("@")[0]
    try:
        with _quiet():
            return Path(client.hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # Its HTTP library has kinds of its own, and has changed before.
        errors = import_extra("huggingface_hub.errors", "hub")
        unanswered = _is_unanswered(errors, error)
        cause = "the Hugging Face Hub cannot be reached"
        if not unanswered:
            cause = _cause(errors, error, file)
        kind = HubUnreachable if unanswered else InputError
        raise kind(
            f"cannot download {name}: {cause}. --backbone also takes a local .safetensors file"
        ) from None


@contextmanager
def _quiet() -> Iterator[None]:
    """Hides the client's retries and its advice on tokens, which would bury a failure's cause."""
    utils = import_extra("huggingface_hub.utils", "hub")
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    hides_bars = not (log.isEnabledFor(logging.INFO) or utils.are_progress_bars_disabled())
    logger.setLevel(logging.ERROR)
    if hides_bars:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        logger.setLevel(level)
        if hides_bars:
            utils.enable_progress_bars()


def _is_unanswered(errors: ModuleType, error: Exception) -> bool:
    """Whether no answer came. The client reports some refusals in the same way, with a cause."""
    is_missing = isinstance(error, errors.LocalEntryNotFoundError)
    return is_missing and not isinstance(error.__cause__, errors.HfHubHTTPError)


def _cause(errors: ModuleType, error: Exception, file: str) -> str:
    """The Hub's refusal in words. Subclasses come before their bases."""
    causes = {
        errors.GatedRepoError: "it is gated, so accept its terms on its page and run hf auth login",
        errors.RepositoryNotFoundError: "the Hugging Face Hub has no public model of that name",
        errors.RevisionNotFoundError: "it has no such branch, tag or commit",
        errors.LocalEntryNotFoundError: f"the Hugging Face Hub refuses to send its {file}",
        errors.EntryNotFoundError: f"it has no {file}",
    }
    for kind, cause in causes.items():
        if isinstance(error, kind):
            return cause
    return (str(error).strip() or type(error).__name__).splitlines()[0]
