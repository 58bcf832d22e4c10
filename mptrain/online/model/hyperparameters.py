"""How a model learns: the options that are stored with it, under Vowpal Wabbit's names."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mptrain.errors import InputError
from mptrain.online.layout import GROUPS, LINKS, LOSSES, MAX_TERMS

MAX_BITS = 31
MAX_CLASSES = 1 << 20
MAX_DELAY = 1 << 30
MAX_NGRAM = 255
FLOAT32_LIMIT = 3.4e38
# These decide which slot a feature has, so a model cannot change them.
FIXED = ("bit_precision", "hash", "hash_seed", "oaa")

log = logging.getLogger("mptrain")


def flag_of(name: str) -> str:
    return {"bit_precision": "-b", "learning_rate": "-l"}.get(name, f"--{name}")


def check_range(name: str, value: float | None, low: float, high: float = FLOAT32_LIMIT) -> None:
    if value is not None and not low <= value <= high:
        span = f"from {low:,} to {high:,}" if high < FLOAT32_LIMIT else "a finite number"
        least = f", at least {low:g}" if high == FLOAT32_LIMIT and low > -high else ""
        raise InputError(f"{flag_of(name)} must be {span}{least}, not {value}")


@dataclass(frozen=True)
class Hyperparameters:
    """A group is one character, whose code is the first byte of its namespaces' names."""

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
        check_range("oaa", self.oaa, 1, min(MAX_CLASSES, 1 << self.bit_precision))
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
        if any(ord(group) >= GROUPS for group in self.named_groups):
            raise InputError("a namespace group must be one byte")
        for terms in self.interactions:
            if not 2 <= len(terms) <= MAX_TERMS:
                raise InputError(f"an interaction has 2 to {MAX_TERMS} terms, unlike {terms!r}")
        self.ngram_lengths()

    @property
    def named_groups(self) -> set[str]:
        ngram_groups = [text[:1] for text in self.ngram if not text.isdecimal()]
        return set("".join([*self.interactions, *self.ignore, *self.keep, *ngram_groups]))

    @property
    def modes(self) -> tuple[bool, bool, bool]:
        """Adaptive, normalized, invariant: all of them, unless a mode is named."""
        named = (self.adaptive, self.normalized, self.invariant)
        return named if self.sgd or any(named) else (True, True, True)

    @property
    def first_time(self) -> float:
        return float(not any(self.modes[:2])) if self.initial_t is None else self.initial_t

    @property
    def first_rate(self) -> float:
        usual = 0.5 if all(self.modes[:2]) else 10.0
        rate = usual if self.learning_rate is None else self.learning_rate
        if any(self.modes[:2]):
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
        """The longest n-gram of each group."""
        lengths = [1] * GROUPS
        for text in self.ngram:
            everywhere = text[:1].isdecimal()
            digits = text if everywhere else text[1:]
            if not digits.isdecimal() or len(digits) > 3 or int(digits) > MAX_NGRAM:
                raise InputError(f"--ngram takes N or aN with N up to {MAX_NGRAM}, not {text!r}")
            for group in range(GROUPS) if everywhere else [ord(text[0])]:
                lengths[group] = max(int(digits), 1)
        return lengths

    def dropped(self) -> list[bool]:
        """Whether each group is left out."""
        ignored, kept = "".join(self.ignore), "".join(self.keep)
        groups = map(chr, range(GROUPS))
        return [group not in kept if kept else group in ignored for group in groups]

    def continued(self, flags: Mapping[str, Any]) -> "Hyperparameters":
        """A loaded model's recipe under this run's flags, which win. As in Vowpal Wabbit, lists
        other than the interactions add up."""
        changes = dict(flags)
        for name, value in flags.items():
            stored = getattr(self, name)
            if name in FIXED and value != stored:
                made = "without it" if stored is None else f"with {stored}"
                raise InputError(f"{flag_of(name)} is {value}, but the model was made {made}")
            if name == "interactions":
                if not set(stored) <= set(value):
                    log.warning(f"warning: the flags replace the model's {self.as_flags([name])}")
            elif isinstance(stored, tuple):
                changes[name] = tuple(dict.fromkeys([*value, *stored]))
        return dataclasses.replace(self, **changes)

    def as_flags(self, names: Iterable[str]) -> str:
        """The flags for those of the named options that are not at their defaults."""
        words = []
        for name in names:
            value = getattr(self, name)
            if isinstance(value, tuple):
                words += [f"--{name} {escape_groups(item)}" for item in value]
            elif value != getattr(Hyperparameters, name):
                words.append(f"--{name}" if value is True else f"--{name} {value}")
        return " ".join(words)


HYPERPARAMETER_NAMES = tuple(field.name for field in dataclasses.fields(Hyperparameters))


def escape_groups(groups: str) -> str:
    plain = (" " < group <= "~" and group not in "-\\" for group in groups)
    return "".join(g if ok else f"\\x{ord(g):02x}" for g, ok in zip(groups, plain, strict=True))
