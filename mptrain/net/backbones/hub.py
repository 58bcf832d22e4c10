"""Finds a backbone's files: on this machine, or by name on the Hugging Face Hub."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from mptrain.errors import InputError

EXAMPLE = "timm/resnet18.a1_in1k"
TEXT_EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"
# What a classifier of photographs gets unasked, and the value of --backbone that declines it.
DEFAULT = "facebook/dinov2-small"
DEFAULT_LICENCE = "apache-2.0"
NONE = "none"
LOCAL_ADVICE = "--backbone also takes a folder or a .safetensors file"
WEIGHTS = "model.safetensors"
CONFIG = "config.json"
CARD = "README.md"
# It says how a sentence encoder pools its tokens.
MODULES = "modules.json"
# These are pickles, and loading one runs whatever code is in it.
PICKLE_SUFFIXES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")
# OWNER/MODEL, and after an @ a branch, a tag or a commit.
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w.-]*(/\w[\w.-]*)*)?", re.ASCII)
COMMIT = re.compile(r"[0-9a-f]{40}")

log = logging.getLogger("mptrain")


class HubUnreachable(InputError):
    """No answer came from the Hub, as on a machine that is offline."""


class NoSuchFile(InputError):
    """The Hub has answered that the model lacks a file."""


def is_hub_name(backbone: str, folder: str | Path = "") -> bool:
    """Whether it names a model on the Hub. A path that exists in that folder never does."""
    exists = os.path.exists(os.path.join(folder, backbone))
    if exists or backbone.lower().endswith((".safetensors", *PICKLE_SUFFIXES)):
        return False
    return bool(HUB_NAME.fullmatch(backbone))


def weights_path(backbone: str) -> Path:
    return Path(backbone, WEIGHTS) if os.path.isdir(backbone) else Path(backbone)


def local_weights(backbone: str) -> Path:
    path = weights_path(backbone)
    if path.suffix.lower() in PICKLE_SUFFIXES:
        raise InputError(f"--backbone {path} is a pickle, which is never read: give safetensors")
    if not path.is_file():
        raise InputError(f"--backbone {path} is neither a file nor a name such as {EXAMPLE}")
    return path


def download(name: str, files_for: Callable[[Path], Sequence[str]]) -> Path:
    """The path of a model's weights in the Hub's cache, beside the same commit's other files.

    The Hub is asked only if the cache lacks them, or if the name has a branch or a tag, which may
    have moved. `files_for` is given the config. It names the further files to fetch if the model
    has them, or refuses the model before its weights are fetched.
    """
    import huggingface_hub

    repository, _, revision = name.partition("@")
    if not revision or COMMIT.fullmatch(revision):
        cached = huggingface_hub.try_to_load_from_cache(
            repository, WEIGHTS, revision=revision or None
        )
        if isinstance(cached, str) and (config := Path(cached).with_name(CONFIG)).is_file():
            files = files_for(config)
            # Another program may have cached the model without this file, and so it is no folder
            # of a bare BERT until the Hub has said so.
            _fetch_present(name, [MODULES] if MODULES in files else [], config.parent.name)
            with suppress(HubUnreachable):  # What is cached then serves as a folder would.
                _fetch_present(name, files, config.parent.name)
            return Path(cached)
    config = _fetch(name, CONFIG, revision or None)
    commit = config.parent.name
    _fetch_present(name, files_for(config), commit)
    weights = config.with_name(WEIGHTS)
    if weights.is_file():
        return weights
    with suppress(InputError):  # The card gives only the licence.
        _fetch(name, CARD, commit)
    licence = licence_of(name, config.with_name(CARD)) or "unknown"
    log.info(f"downloading {name} ({_size_of_weights(name, commit)}, licence: {licence})")
    return _fetch(name, WEIGHTS, commit)


def _fetch_present(name: str, files: Sequence[str], commit: str) -> None:
    """Fetches those of the files that the model has. The cache remembers those that it lacks."""
    import huggingface_hub

    for file in files:
        if huggingface_hub.try_to_load_from_cache(name.partition("@")[0], file, revision=commit):
            continue
        with suppress(NoSuchFile):
            _fetch(name, file, commit)


def _size_of_weights(name: str, commit: str) -> str:
    import huggingface_hub

    address = huggingface_hub.hf_hub_url(name.partition("@")[0], WEIGHTS, revision=commit)
    with _asking(name, WEIGHTS):
        size = huggingface_hub.get_hf_file_metadata(address).size
    return f"{max(1, round(size / 1e6)):,} MB" if size else "size unknown"


def _fetch(name: str, file: str, revision: str | None) -> Path:
    import huggingface_hub

    with _asking(name, file):
        repository = name.partition("@")[0]
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))


@contextmanager
def _asking(name: str, file: str) -> Iterator[None]:
    """Turns the failure of a request for that file into one line."""
    from huggingface_hub import errors

    try:
        with _quiet(has_bar=file == WEIGHTS and log.isEnabledFor(logging.INFO)):
            yield
    except Exception as error:  # Its HTTP library has kinds of its own, and has changed before.
        kind: type[InputError] = InputError
        cause = _cause(errors, error, file)
        if _is_unanswered(errors, error):
            kind = HubUnreachable
            cause = "the Hugging Face Hub cannot be reached"
        elif cause == f"it has no {file}" or _is_plain_404(errors, error):
            kind = NoSuchFile
        raise kind(f"cannot download {name}: {cause}. {LOCAL_ADVICE}") from None


@contextmanager
def _quiet(has_bar: bool) -> Iterator[None]:
    """Hides the client's retries and its advice on tokens, which would bury a failure's cause."""
    from huggingface_hub import utils

    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    hides_bars = not (has_bar or utils.are_progress_bars_disabled())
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


def _is_plain_404(errors: ModuleType, error: Exception) -> bool:
    """Whether a mirror has said that it lacks a file, without the Hub's own error code."""
    cause = error.__cause__
    is_answered = isinstance(error, errors.LocalEntryNotFoundError) and cause is not None
    return is_answered and getattr(getattr(cause, "response", None), "status_code", 0) == 404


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


def licence_of(name: str, card: Path) -> str | None:
    """The licence in a model card's front matter. The Hub lists an unusual one as `other`."""
    if not card.is_file():
        # Other programs cache a model without its card.
        return DEFAULT_LICENCE if name.partition("@")[0] == DEFAULT else None
    text = card.read_text("utf-8-sig", errors="replace")
    licence = _card_field(text, "license")
    if licence == "other":
        return _card_field(text, "license_name") or licence
    return licence


def _card_field(card: str, key: str) -> str | None:
    """A one-word value of YAML, or the first of a list."""
    match = re.search(rf"^{key}:(?:\s*\n\s*-)?[ \[]*['\"]?([\w.+-]+)", card, re.MULTILINE)
    return match[1] if match else None
