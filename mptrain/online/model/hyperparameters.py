"""How a model learns: the options that are stored with it, under Vowpal Wabbit's names."""

import dataclasses
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from mptrain.errors import InputError
from mptrain.online.layout import LINKS, LOSSES, MAX_TERMS, NAMESPACE_INDICES

MAX_BITS = 31
MAX_CLASSES = 2**20
MAX_DELAY = 2**30
MAX_NGRAM = 255
FLOAT32_LIMIT = 3.4e38
# These decide which slot a feature has, so a model cannot change them.
UNCHANGEABLE = ("bit_precision", "hash", "hash_seed", "oaa")
# Their results are never negative, so --binary would predict 1 for every line.
POSITIVE_LINKS = ("logistic", "poisson")

log = logging.getLogger("mptrain")


def flag_of(name: str) -> str:
    return {"bit_precision": "-b", "learning_rate": "-l"}.get(name, f"--{name}")


def check_range(name: str, value: float | None, low: float, high: float = FLOAT32_LIMIT) -> None:
    if value is not None and not low <= value <= high:
        span = f"from {low:,} to {high:,}" if high < FLOAT32_LIMIT else "a finite number"
        least = f", at least {low:g}" if high == FLOAT32_LIMIT and low > -high else ""
        raise InputError(f"{flag_of(name)} must be {span}{least}, not {value}")


class Modes(NamedTuple):
    adaptive: bool
    normalized: bool
    invariant: bool


@dataclass(frozen=True)
class Hyperparameters:
    """A namespace index is one character, whose code is the first byte of a namespace's name."""

    bit_precision: int = 18
    hash: str = "strings"
    hash_seed: int = 0
    noconstant: bool = False
    interactions: tuple[str, ...] = ()
    ngram: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    oaa: int | None = None
    link: str = "identity"
    binary: bool = False
    loss_function: str = "squared"
    quantile_tau: float = 0.5
    min_prediction: float | None = None
    max_prediction: float | None = None
    sgd: bool = False
    adaptive: bool = False
    normalized: bool = False
    invariant: bool = False
    learning_rate: float | None = None
    power_t: float = 0.5
    initial_t: float | None = None
    decay_learning_rate: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    delay: int = 0

    def __post_init__(self) -> None:
        check_range("bit_precision", self.bit_precision, 1, MAX_BITS)
        check_range("hash_seed", self.hash_seed, 0, 2**32 - 1)
        check_range("oaa", self.oaa, 1, min(MAX_CLASSES, 2**self.bit_precision))
        check_range("delay", self.delay, 0, MAX_DELAY)
        check_range("quantile_tau", self.quantile_tau, 0, 1)
        for name in ("learning_rate", "power_t", "initial_t", "decay_learning_rate", "l1", "l2"):
            check_range(name, getattr(self, name), 0)
        for name in ("min_prediction", "max_prediction"):
            check_range(name, getattr(self, name), -FLOAT32_LIMIT)
        if self.first_range[0] > self.first_range[1]:
            raise InputError("--min_prediction is above --max_prediction (a missing one is 0)")
        choices = {"hash": ("strings", "all"), "link": LINKS, "loss_function": LOSSES}
        for name, known in choices.items():
            if (value := getattr(self, name)) not in known:
                raise InputError(f"--{name} must be one of {', '.join(known)}, not {value!r}")
        if self.oaa and self.binary:
            raise InputError("--binary and --oaa exclude each other")
        if any(
            ord(namespace_index) >= NAMESPACE_INDICES for namespace_index in self.named_namespaces
        ):
            raise InputError("a namespace index must be one byte")
        for terms in self.interactions:
            if not 2 <= len(terms) <= MAX_TERMS:
                raise InputError(f"an interaction has 2 to {MAX_TERMS} terms, unlike {terms!r}")
        self.ngram_lengths()

    @property
    def named_namespaces(self) -> set[str]:
        with_ngrams = [text[:1] for text in self.ngram if not text.isdecimal()]
        return set("".join([*self.interactions, *self.ignore, *self.keep, *with_ngrams]))

    @property
    def modes(self) -> Modes:
        """All of them, unless a mode is named."""
        named = Modes(self.adaptive, self.normalized, self.invariant)
        return named if self.sgd or any(named) else Modes(True, True, True)

    @property
    def first_time(self) -> float:
        if self.initial_t is not None:
            return self.initial_t
        return 0.0 if self.modes.adaptive or self.modes.normalized else 1.0

    @property
    def first_rate(self) -> float:
        usual = 0.5 if self.modes.adaptive and self.modes.normalized else 10.0
        rate = usual if self.learning_rate is None else self.learning_rate
        if self.modes.adaptive or self.modes.normalized:
            return rate
        try:
            return rate * self.first_time**self.power_t
        except OverflowError:
            raise InputError("--initial_t to the power --power_t is too large") from None

    @property
    def frozen(self) -> bool:
        return self.min_prediction is not None or self.max_prediction is not None

    @property
    def first_range(self) -> tuple[float, float]:
        if not self.frozen and self.loss_function in ("logistic", "poisson"):
            return -50.0, 50.0
        return self.min_prediction or 0.0, self.max_prediction or 0.0

    def ngram_lengths(self) -> list[int]:
        """The longest n-gram of each namespace index."""
        lengths = [1] * NAMESPACE_INDICES
        for text in self.ngram:
            everywhere = text[:1].isdecimal()
            digits = text if everywhere else text[1:]
            if not digits.isdecimal() or len(digits) > 3 or int(digits) > MAX_NGRAM:
                raise InputError(f"--ngram takes N or aN with N up to {MAX_NGRAM}, not {text!r}")
            for namespace_index in range(NAMESPACE_INDICES) if everywhere else [ord(text[0])]:
                lengths[namespace_index] = max(int(digits), 1)
        return lengths

    def dropped(self) -> list[bool]:
        """Whether each namespace index is left out."""
        ignored = "".join(self.ignore)
        kept = "".join(self.keep)
        indices = map(chr, range(NAMESPACE_INDICES))
        return [
            namespace_index not in kept if kept else namespace_index in ignored
            for namespace_index in indices
        ]

    def continued(self, flags: Mapping[str, Any]) -> "Hyperparameters":
        """A loaded model's hyperparameters under this run's flags, which win. As in Vowpal Wabbit,
        lists other than the interactions add up."""
        changes = dict(flags)
        for name, value in flags.items():
            stored = getattr(self, name)
            if name in UNCHANGEABLE and value != stored:
                made = "without it" if stored is None else f"with {stored}"
                raise InputError(f"{flag_of(name)} is {value}, but the model was made {made}")
            if name == "interactions":
                if not set(stored) <= set(value):
                    log.warning(f"warning: the flags replace the model's {self.as_flags([name])}")
            elif isinstance(stored, tuple):
                changes[name] = tuple(dict.fromkeys([*value, *stored]))
        if self.binary and "binary" not in flags and flags.get("link") in POSITIVE_LINKS:
            log.warning(f"warning: --link {flags['link']} replaces the model's --binary")
            changes["binary"] = False
        return dataclasses.replace(self, **changes)

    def as_flags(self, names: Iterable[str]) -> str:
        """The flags for those of the named options that are not at their defaults."""
        words = []
        for name in names:
            value = getattr(self, name)
            if isinstance(value, tuple):
                words += [f"--{name} {escape_namespaces(item)}" for item in value]
            elif value != getattr(Hyperparameters, name):
                words.append(f"--{name}" if value is True else f"--{name} {value}")
        return " ".join(words)


HYPERPARAMETER_NAMES = tuple(field.name for field in dataclasses.fields(Hyperparameters))


def escape_namespaces(indices: str) -> str:
    """As flags can take them: `\\x20` for a space, and likewise for other awkward bytes."""
    return re.sub(r"[^!-~]|[-\\]", lambda match: f"\\x{ord(match[0]):02x}", indices)
