"""Vowpal Wabbit's flags, and mptrain's own, as the options of one run."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from mptrain.errors import InputError
from mptrain.online.layout import LINKS, LOSSES
from mptrain.online.recipe import RECIPE_NAMES, Recipe, check_range

# Examples with at least this many features are shared out by shard. It changes the order of
# their sums, and so the last bits of results: `tools/benchmarks/online.py --sharding` measures it.
SHARD_FEATURES = 4096
STANDARD_OUTPUT = ("-", "stdout", "/dev/stdout")


@dataclass(frozen=True)
class Options:
    """`learning` has those fields of a `Recipe` that were given as flags."""

    learning: dict[str, Any] = field(default_factory=dict)
    data: str | None = None
    no_stdin: bool = False
    strict_parse: bool = False
    cache: bool = False
    cache_file: str | None = None
    kill_cache: bool = False
    passes: int = 1
    holdout_off: bool = False
    holdout_period: int = 10
    holdout_after: int = 0
    early_terminate: int = 3
    testonly: bool = False
    initial_regressor: str | None = None
    final_regressor: str | None = None
    predict_only_model: bool = False
    readable_model: str | None = None
    invert_hash: str | None = None
    predictions: str | None = None
    raw_predictions: str | None = None
    probabilities: bool = False
    audit: bool = False
    progress: str = "2.0"
    active: bool = False
    simulation: bool = False
    mellowness: float = 1.0
    random_seed: int = 0
    workers: int | None = None
    hogwild: bool = False
    shard_features: int = SHARD_FEATURES
    mpi: bool = False
    quiet: bool = False
    print_json: bool = False

    def __post_init__(self) -> None:
        for name in ("passes", "holdout_period", "early_terminate", "shard_features"):
            check_range(name, getattr(self, name), 1, 2**31)
        check_range("holdout_after", self.holdout_after, 0, 2**62)
        check_range("random_seed", self.random_seed, 0, 2**64 - 1)
        check_range("workers", self.workers, 1, 256)
        check_range("mellowness", self.mellowness, 0)
        if not re.fullmatch(r"0*[1-9]\d{0,14}|0*[1-9]\d{0,8}\.\d*", self.progress):
            raise InputError(f"-P takes a whole step or a factor like 2.0, not {self.progress!r}")
        if self.simulation and not self.active:
            raise InputError("--simulation needs --active")
        to_stdout = self.answers in STANDARD_OUTPUT or self.raw_predictions in STANDARD_OUTPUT
        if self.print_json and (self.audit or to_stdout):
            raise InputError("--print-json needs stdout to itself: drop --audit, give -p a file")

    @property
    def answers(self) -> str | None:
        """Where predictions go. Active learning always answers."""
        return self.predictions or ("-" if self.active and not self.simulation else None)

    @property
    def holds_out(self) -> bool:
        return not self.holdout_off and (self.passes > 1 or self.holdout_after > 0)

    def check_against(self, recipe: Recipe) -> None:
        """Refuse what cannot go together with the model's options."""
        if self.probabilities and not recipe.oaa:
            raise InputError("--probabilities needs --oaa; for two classes use --link logistic")
        if self.active and recipe.oaa:
            raise InputError("--active and --oaa exclude each other")
        in_order = {
            "--l1": recipe.l1,
            "--l2": recipe.l2,
            "--delay": recipe.delay,
            "--active": self.active,
            "--audit": self.audit,
            "--probabilities": self.probabilities,
            "-r with --oaa": recipe.oaa and self.raw_predictions,
        }
        if self.hogwild:
            refuse_together("--hogwild", in_order)


def refuse_together(what: str, flags: dict[str, object]) -> None:
    if clashes := [flag for flag, value in flags.items() if value]:
        raise InputError(f"{what} cannot be used with {', '.join(clashes)}")


def _groups(text: str) -> str:
    """A character for each byte; `\\x20` names a byte by its code."""
    plain = re.sub(rb"\\x([0-9a-fA-F]{2})", lambda m: bytes([int(m[1], 16)]), os.fsencode(text))
    return plain.decode("latin-1")


# Names, the value's type (None for a switch), its placeholder, and help.
FLAGS: tuple[tuple[str, Any, str, str], ...] = (
    ("-d --data", str, "FILE", "examples, plain or gzipped; by default stdin"),
    ("--compressed", None, "", "accepted; gzip is recognised by itself"),
    ("--no_stdin", None, "", "never read stdin"),
    ("--strict_parse", None, "", "make a malformed line an error"),
    ("-c --cache", None, "", "keep parsed examples in FILE.cache"),
    ("--cache_file", str, "FILE", "keep them there"),
    ("-k --kill_cache", None, "", "rebuild the cache"),
    ("-b --bit_precision", int, "BITS", "the table has 2^BITS slots (18)"),
    ("--hash", str, "strings|all", "all: hash names of digits too"),
    ("--hash_seed", int, "N", "seed of the hash (0)"),
    ("--noconstant", None, "", "no bias feature"),
    ("-q --quadratic", _groups, "ab", "cross two groups; : is any group"),
    ("--cubic", _groups, "abc", "cross three groups"),
    ("--interactions", _groups, "abcd", "cross any number of groups"),
    ("--ngram", _groups, "[a]N", "add n-grams up to length N"),
    ("--ignore", _groups, "GROUPS", "leave these groups out"),
    ("--keep", _groups, "GROUPS", "leave all other groups out"),
    ("--loss_function", str, "LOSS", ", ".join(LOSSES)),
    ("--quantile_tau", float, "TAU", "the quantile (0.5)"),
    ("--link", str, "LINK", ", ".join(LINKS)),
    ("--binary", None, "", "predict -1 or 1, and report the share of errors"),
    ("--oaa", int, "K", "K classes, one against all"),
    ("--probabilities", None, "", "with --oaa, print each class's probability"),
    ("--min_prediction", float, "X", "fix the lowest prediction"),
    ("--max_prediction", float, "X", "fix the highest prediction"),
    ("--sgd", None, "", "plain gradient descent, and only the modes named"),
    ("--adaptive", None, "", "a rate for each feature"),
    ("--normalized", None, "", "updates that do not depend on a feature's scale"),
    ("--invariant", None, "", "importance-aware updates"),
    ("-l --learning_rate", float, "X", "0.5 if adaptive and normalized, else 10"),
    ("--power_t", float, "X", "power of the rate's decay (0.5)"),
    ("--initial_t", float, "X", "where that decay starts"),
    ("--decay_learning_rate", float, "X", "multiplies the rate after each pass (1)"),
    ("--l1", float, "X", "L1 regularisation"),
    ("--l2", float, "X", "L2 regularisation"),
    ("--delay", int, "D", "apply each update D examples later"),
    ("--passes", int, "N", "passes over the data (1)"),
    ("--holdout_off", None, "", "learn from every line in every pass"),
    ("--holdout_period", int, "N", "hold out every Nth line (10)"),
    ("--holdout_after", int, "N", "hold out the lines after N"),
    ("--early_terminate", int, "N", "stop after N passes without a better holdout loss (3)"),
    ("-t --testonly", None, "", "predict without learning"),
    ("-i --initial_regressor", str, "FILE", "start from this model, or a readable one"),
    ("-f --final_regressor", str, "FILE", "save the model"),
    ("--save_resume", None, "", "accepted; models can be resumed by default"),
    ("--predict_only_model", None, "", "save the weights without the learner's state"),
    ("--readable_model", str, "FILE", "save the model as text"),
    ("--invert_hash", str, "FILE", "the same, with feature names"),
    ("-p --predictions", str, "FILE", "write predictions; - is stdout"),
    ("-r --raw_predictions", str, "FILE", "write them before clamp and link"),
    ("-a --audit", None, "", "print every example's features and weights"),
    ("-P --progress", str, "N", "a row every N examples; with a decimal point, a factor (2.0)"),
    ("--active", None, "", "say which unlabeled lines are worth a label"),
    ("--simulation", None, "", "with --active, simulate that on labeled data"),
    ("--mellowness", float, "X", "larger asks for more labels (1)"),
    ("--random_seed", int, "N", "seed of active learning (0)"),
    ("--workers", int, "N", "by default, the cores that this process may use"),
    ("--hogwild", None, "", "all workers learn at once; results vary from run to run"),
    ("--shard-features", int, "N", f"share out examples this wide ({SHARD_FEATURES})"),
    ("--mpi", None, "", "under mpiexec, each rank learns a share of the data"),
    ("--quiet", None, "", "no progress and no warnings"),
    ("--print-json", None, "", "print one JSON object"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _parser() -> _Parser:
    parser = _Parser(
        "mptrain online",
        usage="mptrain online [FILE] [flags]",
        description="Learn a hashed linear model from Vowpal Wabbit's text format.",
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    for names, kind, placeholder, summary in FLAGS:
        details: dict[str, Any] = {"type": kind, "metavar": placeholder}
        if kind is _groups:
            details |= {"action": "extend", "nargs": "+"}
        details = details if kind else {"action": "store_true"}
        parser.add_argument(*names.split(), help=summary, **details)
    return parser


def parse_options(arguments: Sequence[str]) -> Options:
    namespace, rest = _parser().parse_known_args(arguments)
    if lacking := [word.partition("=")[0] for word in rest if re.match(r"--.|-[a-zA-Z]", word)]:
        raise InputError(f"mptrain online does not have {', '.join(dict.fromkeys(lacking))}")
    flags = vars(namespace)
    if len(rest) + ("data" in flags) > 1:
        raise InputError(f"one data file at a time: what is {rest[-1]!r} for?")
    if rest:
        flags["data"] = rest[0]
    for name, length in (("quadratic", 2), ("cubic", 3)):
        for terms in flags.pop(name, ()):
            if len(terms) != length:
                raise InputError(f"--{name} takes {length} one-byte groups, not {terms!r}")
            flags.setdefault("interactions", []).append(terms)
    for name in ("compressed", "save_resume"):
        flags.pop(name, None)
    given = {name: flags.pop(name) for name in RECIPE_NAMES if name in flags}
    learning = {k: tuple(v) if isinstance(v, list) else v for k, v in given.items()}
    if "initial_regressor" not in flags:
        Recipe(**learning)
    return Options(learning, **flags)
