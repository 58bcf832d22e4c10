"""How a model learns: the options that are stored with it, under Vowpal Wabbit's names."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from mptrain.errors import InputError
from mptrain.online import layout
from mptrain.online.layout import LINKS, LOSSES, MAX_TERMS, NAMESPACE_INDICES
from mptrain.online.model.cost_options import MAX_CLASSES, CostOptions
from mptrain.online.model.low_rank import Pair, factor_slots, pairs_of
from mptrain.online.model.wording import (
    FLOAT32_LIMIT,
    check_range,
    escape_namespaces,
    flag_of,
    refuse_together,
)

MAX_BITS = 31
MAX_DELAY = 2**30
MAX_NGRAM = 255
# These decide which slot a feature has and what it holds, so a model cannot change them.
UNCHANGEABLE = ("bit_precision", "hash", "hash_seed", "oaa", "ftrl", "coin", "lrq", "lrqfa")
# Their results are never negative, so in Vowpal Wabbit --binary predicts 1 for every line.
POSITIVE_LINKS = ("logistic", "poisson")

log = logging.getLogger("mptrain")


class Modes(NamedTuple):
    adaptive: bool
    normalized: bool
    invariant: bool

    @property
    def per_feature(self) -> bool:
        """Whether each feature has a rate of its own."""
        return self.adaptive or self.normalized


@dataclass(frozen=True)
class Hyperparameters(CostOptions):
    """A model's options, checked as they are set.

    A namespace index is one character, whose code is the first byte of a namespace's name.
    """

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
    ftrl: bool = False
    coin: bool = False
    ftrl_alpha: float | None = None
    ftrl_beta: float = 1.0
    lrq: tuple[str, ...] = ()
    lrqdropout: bool = False
    lrqfa: tuple[str, ...] = ()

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
        self.check_costs()
        if self.cost_flag:
            others = ("oaa", "binary", "delay", "classweight")
            unfit = {f"--{name}": getattr(self, name) for name in others}
            unfit |= {self.variant: self.variant, "--link": self.link != "identity"}
            refuse_together(self.cost_flag, unfit)
        self._check_variant()

    def _check_variant(self) -> None:
        check_range("ftrl_alpha", self.ftrl_alpha, 1e-30)
        check_range("ftrl_beta", self.ftrl_beta, 0)
        if self.rule != layout.GRADIENT_DESCENT:
            named = {f"--{name}": getattr(self, name) for name in ("sgd", *Modes._fields)}
            refuse_together(self.variant, named | {"--coin": self.ftrl and self.coin})
        elif tuning := self.as_flags(["ftrl_alpha", "ftrl_beta"]):
            raise InputError(f"{tuning} needs --ftrl or --coin")
        if self.lrqdropout and not self.lrq:
            raise InputError("--lrqdropout needs --lrq")
        if self.variant:
            refuse_together(self.variant, {"--delay": self.delay})
        if self.feature_slots > 2**self.bit_precision:
            flag = self.low_rank or self.cost_flag
            raise InputError(
                f"{flag} needs {self.feature_slots:,} slots for each feature: raise -b"
            )

    @property
    def rule(self) -> int:
        if self.ftrl:
            return layout.FTRL
        return layout.COIN if self.coin else layout.GRADIENT_DESCENT

    @property
    def has_two_classes(self) -> bool:
        """Whether the labels are two classes, so that 0 stands for -1."""
        if self.oaa or self.cost_flag or self.loss_function == "poisson":
            return False
        return self.binary or self.loss_function in ("logistic", "hinge")

    @property
    def low_rank(self) -> str:
        """The flag that gives the features factors, if any does."""
        return next((f"--{name}" for name in ("lrq", "lrqfa") if getattr(self, name)), "")

    @property
    def variant(self) -> str:
        """A flag that makes this other than a linear model under gradient descent, if any does."""
        return next(
            (f"--{name}" for name in ("ftrl", "coin") if getattr(self, name)), self.low_rank
        )

    @property
    def pairs(self) -> list[Pair]:
        return pairs_of(self.lrq, self.lrqfa)

    @property
    def class_slots(self) -> int:
        """The slots of one feature for one class: its weight, then its factors."""
        return 1 + factor_slots(self.pairs)

    @property
    def feature_slots(self) -> int:
        return (self.oaa or self.regressors) * self.class_slots

    @property
    def slot_floats(self) -> int:
        return layout.COIN_FLOATS if self.coin else layout.SLOT_FLOATS

    @property
    def columns(self) -> list[int]:
        """The floats of a slot that it takes to go on learning."""
        if self.rule != layout.GRADIENT_DESCENT:
            return list(range(1 + (layout.LARGEST_SLOPE if self.coin else layout.SQUARES)))
        used = {layout.GRADIENTS: self.modes.adaptive, layout.SCALE: self.modes.normalized}
        return [layout.WEIGHT, *(column for column in used if used[column])]

    @property
    def named_namespaces(self) -> set[str]:
        with_ngrams = [text[:1] for text in self.ngram if not text.isdecimal()]
        paired = [pair.namespaces for pair in self.pairs]
        return set("".join([*self.interactions, *self.ignore, *self.keep, *with_ngrams, *paired]))

    @property
    def modes(self) -> Modes:
        """The modes of gradient descent: all of them, unless one is named."""
        named = Modes(self.adaptive, self.normalized, self.invariant)
        if self.sgd or any(named) or self.ftrl or self.coin:
            return named
        return Modes(adaptive=True, normalized=True, invariant=True)

    @property
    def first_time(self) -> float:
        if self.initial_t is not None:
            return self.initial_t
        decays = self.rule == layout.GRADIENT_DESCENT and not self.modes.per_feature
        return 1.0 if decays else 0.0

    @property
    def first_rate(self) -> float:
        usual = 0.5 if self.modes.adaptive and self.modes.normalized else 10.0
        rate = usual if self.learning_rate is None else self.learning_rate
        if self.modes.per_feature:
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
        """Return the longest n-gram of each namespace index."""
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
        """Return whether each namespace index is left out."""
        ignored = "".join(self.ignore)
        kept = "".join(self.keep)
        indices = map(chr, range(NAMESPACE_INDICES))
        return [
            namespace_index not in kept if kept else namespace_index in ignored
            for namespace_index in indices
        ]

    def continued(self, flags: Mapping[str, Any]) -> "Hyperparameters":
        """Return a loaded model's hyperparameters under this run's flags, which win.

        As in Vowpal Wabbit, lists other than the interactions and the class weights add up.
        """
        changes = dict(flags)
        for name, value in flags.items():
            stored = getattr(self, name)
            if name in UNCHANGEABLE and _spelled(value) != _spelled(stored):
                given = "given" if value is True else _spelled(value)
                lacks = stored is None or stored is False or stored == ()
                made = "without it" if lacks else f"with {_spelled(stored)}"
                raise InputError(f"{flag_of(name)} is {given}, but the model was made {made}")
            if name == "interactions":
                if not set(stored) <= set(value):
                    log.warning(f"warning: the flags replace the model's {self.as_flags([name])}")
            elif isinstance(stored, tuple) and name != "classweight":
                changes[name] = tuple(dict.fromkeys([*value, *stored]))
        if self.binary and "binary" not in flags and flags.get("link") in POSITIVE_LINKS:
            log.info(f"--link {flags['link']} replaces the model's --binary")
            changes["binary"] = False
        changed = dataclasses.replace(self, **changes)
        changed.check_continues(self)
        return changed

    def as_flags(self, names: Iterable[str]) -> str:
        """Return the flags for those of the named options that are not at their defaults."""
        words = []
        for name in names:
            value = getattr(self, name)
            if isinstance(value, tuple):
                spell = str.strip if name == "classweight" else escape_namespaces
                words += [f"--{name} {spell(item)}" for item in value]
            elif value != getattr(Hyperparameters, name):
                words.append(f"--{name}" if value is True else f"--{name} {value}")
        return " ".join(words)


HYPERPARAMETER_NAMES = tuple(field.name for field in dataclasses.fields(Hyperparameters))


def _spelled(value: object) -> str:
    return " ".join(sorted(set(value))) if isinstance(value, tuple) else str(value)
