"""The options in a binary model of Vowpal Wabbit, to hyperparameters and back."""

import dataclasses
import logging
import os
import re

from mptrain.errors import InputError
from mptrain.online.layout import UNDECIDED
from mptrain.online.model.cost_options import COST_NAMES
from mptrain.online.model.hyperparameters import (
    HYPERPARAMETER_NAMES,
    POSITIVE_LINKS,
    Hyperparameters,
)
from mptrain.online.model.wording import escape_namespaces
from mptrain.online.options import Options, parse_options

NGRAM_BYTES = 3
FORGOTTEN_BY_VW = (
    "loss_function",
    "quantile_tau",
    "l1",
    "l2",
    "min_prediction",
    "max_prediction",
    "decay_learning_rate",
    "ftrl_alpha",
    "ftrl_beta",
    "classweight",
)
ALWAYS_STORED = (
    *("hash", "hash_seed", "noconstant", "ignore", "keep"),
    *("oaa", "link", "binary"),
    *("ftrl", "coin", "lrq", "lrqdropout", "lrqfa"),
    *(name for name in COST_NAMES if name not in FORGOTTEN_BY_VW),
)
STORED_TO_RESUME = ("sgd", "adaptive", "normalized", "invariant", "learning_rate", "power_t")
INTERACTION_FLAGS = {2: "quadratic", 3: "cubic"}
# A model may have these too. Only the class of the first label and the seed are taken from them.
OTHER_NAMES = (*INTERACTION_FLAGS.values(), "indexing", "random_seed", "active", "mellowness")

log = logging.getLogger("mptrain")


def _check_field_classes(hyperparameters: Hyperparameters) -> None:
    if hyperparameters.lrqfa and hyperparameters.oaa:
        raise InputError(
            "a model with --lrqfa and --oaa cannot move to or from Vowpal Wabbit, "
            "whose classes all use the first one's factors"
        )


def check_writable(hyperparameters: Hyperparameters, path: str) -> None:
    """Refuse what Vowpal Wabbit would misread, and warn of what it will not find."""
    _check_field_classes(hyperparameters)
    for text in hyperparameters.ngram:
        if len(text) > NGRAM_BYTES:
            raise InputError(f"--vw_model has room for 3 characters of --ngram, unlike {text!r}")
    # Without adaptive or normalized updates, it is a factor on the rate.
    timing = () if hyperparameters.modes.per_feature else ("initial_t",)
    if flags := hyperparameters.as_flags([*FORGOTTEN_BY_VW, *timing]):
        log.warning(f"warning: {path} has no place for {flags}: give that to Vowpal Wabbit again")
    if hyperparameters.delay:
        log.warning(f"warning: {path} will lack the last updates, which --delay holds back")


def options_text(hyperparameters: Hyperparameters, first_class: int, resumable: bool) -> bytes:
    if hyperparameters.binary and hyperparameters.link in POSITIVE_LINKS:
        hyperparameters = dataclasses.replace(hyperparameters, link="identity")
    flags = [hyperparameters.as_flags(ALWAYS_STORED)]
    if resumable:
        flags.append(hyperparameters.as_flags(STORED_TO_RESUME))
    for terms in hyperparameters.interactions:
        name = INTERACTION_FLAGS.get(len(terms), "interactions")
        flags.append(f"--{name} {escape_namespaces(terms)}")
    if first_class != UNDECIDED:
        flags.append(f"--indexing {first_class}")
    return "".join(f" {flag}" for flag in flags if flag).encode()


def read_options(text: bytes, bits: int, ngrams: list[bytes]) -> Options:
    """Return a header's options. A value is not quoted, and a space in it is a namespace index."""
    words = [f"--bit_precision={bits}", *(f"--ngram={os.fsdecode(ngram)}" for ngram in ngrams)]
    lacking = []
    for flag in re.split(r"(?:^| )--(?=\w)", os.fsdecode(text))[1:]:
        name, _, value = flag.partition(" ")
        if name not in HYPERPARAMETER_NAMES + OTHER_NAMES:
            lacking.append(f"--{name}")
        words.append(f"--{name}={value}" if value else f"--{name}")
    if lacking:
        names = ", ".join(dict.fromkeys(lacking))
        raise InputError(f"the model uses {ascii(names)[1:-1]}, which mptrain online does not have")
    options = parse_options(words)
    _check_field_classes(Hyperparameters(**options.learning))
    return options
