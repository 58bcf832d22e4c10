"""The hyperparameters about costs: contextual bandits, cost-sensitive classes, class weights."""

import dataclasses
import re
from dataclasses import dataclass

from mptrain.errors import InputError
from mptrain.online.costs import layout
from mptrain.online.layout import MAX_CLASS_WEIGHTS
from mptrain.online.model.wording import check_range, refuse_together

MAX_CLASSES = 2**20
# Of two, the first counts: Vowpal Wabbit adds the later ones to a model by itself.
BANDITS = ("cb_explore", "cb", "cb_explore_adf", "cb_adf")
REDUCTIONS = (*BANDITS, "csoaa", "csoaa_ldf")
REGRESSORS = ("m", "multiline")
CLASSIFIERS = ("mc", "multiline-classifier")
CLASS_WEIGHT = re.compile(r"\s*([-+]?\d{1,7}):(\d*\.?\d+(?:[eE][-+]?\d+)?|\d+\.)")


@dataclass(frozen=True)
class CostOptions:
    """The part of `Hyperparameters` that a model of version 2 lacks."""

    cb_adf: bool = False
    cb_explore_adf: bool = False
    cb: int | None = None
    cb_explore: int | None = None
    cb_type: str = "mtr"
    clip_p: float = 0.0
    rank_all: bool = False
    epsilon: float | None = None
    first_only: bool = False
    squarecb: bool = False
    gamma_scale: float = 10.0
    gamma_exponent: float = 0.5
    csoaa: int | None = None
    csoaa_ldf: str | None = None
    csoaa_rank: bool = False
    classweight: tuple[str, ...] = ()

    def _given(self, *names: str) -> dict[str, bool]:
        return {f"--{name}": getattr(self, name) != getattr(CostOptions, name) for name in names}

    def _require(self, condition: object, what: str, *names: str) -> None:
        for flag, is_given in self._given(*names).items():
            if is_given and not condition:
                raise InputError(f"{flag} needs {what}")

    def check_costs(self) -> None:
        for name in ("cb", "cb_explore", "csoaa"):
            check_range(name, getattr(self, name), 1, MAX_CLASSES)
        for name in ("clip_p", "epsilon"):
            check_range(name, getattr(self, name), 0, 1)
        for name in ("gamma_scale", "gamma_exponent"):
            check_range(name, getattr(self, name), 0)
        if self.cb_type not in layout.METHODS:
            raise InputError(f"--cb_type must be mtr, ips or dr, not {self.cb_type!r}")
        if self.csoaa_ldf not in (None, *REGRESSORS, *CLASSIFIERS):
            raise InputError(f"--csoaa_ldf must be m or mc, not {self.csoaa_ldf!r}")
        bandit = "--cb_adf, --cb_explore_adf, --cb or --cb_explore"
        explorer = "--cb_explore_adf or --cb_explore"
        self._require(self.is_bandit, bandit, "cb_type", "clip_p", "rank_all")
        self._require(self.explores, explorer, "epsilon", "first_only", "squarecb")
        self._require(self.squarecb, "--squarecb", "gamma_scale", "gamma_exponent")
        self._require(self.cb_type == "mtr", "--cb_type mtr", "squarecb")
        self._require(self.is_bandit or self.csoaa_ldf, "--csoaa_ldf", "csoaa_rank")
        if self.cb and self.cb_explore and self.cb != self.cb_explore:
            raise InputError(f"--cb is {self.cb}, but --cb_explore is {self.cb_explore}")
        if self.is_bandit:
            classifies = self.csoaa_ldf in CLASSIFIERS
            refuse_together(self.cost_flag, {"--csoaa": self.csoaa, "--csoaa_ldf mc": classifies})
        elif self.csoaa:
            refuse_together("--csoaa", self._given("csoaa_ldf"))
        if len(self.class_weights()) > MAX_CLASS_WEIGHTS:
            raise InputError(f"--classweight takes up to {MAX_CLASS_WEIGHTS:,} classes")

    def check_continues(self, stored: "CostOptions") -> None:
        """Refuse options under which the stored model's weights would mean something else."""
        before, after = (each._spelled_kind() for each in (stored, self))
        if (stored.event_form, stored.choices, stored.regressors) != (
            self.event_form,
            self.choices,
            self.regressors,
        ):
            made = f"with {before}" if before else "without it"
            raise InputError(f"the flags ask for {after}, but the model was made {made}")

    def _spelled_kind(self) -> str:
        count = f" {self.choices}" if self.choices else ""
        method = f" --cb_type {self.cb_type}" if self.is_bandit else ""
        return f"{self.cost_flag}{count}{method}"

    @property
    def cost_flag(self) -> str:
        """The flag that makes this a model of costs, if any does."""
        return next((f"--{name}" for name in REDUCTIONS if getattr(self, name)), "")

    @property
    def is_bandit(self) -> bool:
        return any(getattr(self, name) for name in BANDITS)

    @property
    def explores(self) -> bool:
        return bool(self.cb_explore_adf or self.cb_explore)

    @property
    def choices(self) -> int:
        """The number of actions or classes, or 0 if each event lists its own."""
        return self.cb_explore or self.cb or self.csoaa or 0

    @property
    def ranks(self) -> bool:
        """Whether the answer lists every action, and not only the best."""
        return self.explores or self.rank_all if self.is_bandit else self.csoaa_rank

    @property
    def first_action(self) -> int:
        """What labels add to the numbers that -p prints: --cb counts its actions from 1."""
        return 1 if self.is_bandit and self.choices else 0

    @property
    def is_multiline(self) -> bool:
        """Whether an event has a line for each action, and ends with a blank one."""
        return bool(self.cost_flag) and not self.choices

    @property
    def event_form(self) -> int | None:
        if self.is_bandit:
            return layout.ACTION_NUMBERS if self.choices else layout.ACTION_LINES
        if self.csoaa:
            return layout.CLASS_NUMBERS
        return layout.CLASS_LINES if self.csoaa_ldf else None

    @property
    def regressors(self) -> int:
        """The number of weights that each feature has for costs."""
        return self.csoaa or (2 if self.cb_type == "dr" else 1)

    @property
    def regresses_costs(self) -> bool:
        """Whether scores are expected costs, so that a file with no loss means the squared one."""
        return bool(self.cost_flag) and self.csoaa_ldf not in CLASSIFIERS

    @property
    def bandit_counts(self) -> list[str]:
        """The counts of the state that are in use, in the order of Vowpal Wabbit's files."""
        rounds = ["rounds"] if self.squarecb else []
        return [*rounds, "events", "actions"] if self.is_bandit else []

    def class_weights(self) -> dict[int, float]:
        weights = {}
        for item in (item for text in self.classweight for item in text.split(",")):
            if not (match := CLASS_WEIGHT.fullmatch(item)):
                raise InputError(
                    f"--classweight takes a whole label and a weight, as in 1:5, not {item!r}"
                )
            check_range("classweight", float(match[2]), 0)
            weights[int(match[1])] = float(match[2])
        return weights


COST_NAMES = tuple(field.name for field in dataclasses.fields(CostOptions))
