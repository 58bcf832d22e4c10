"""Vowpal Wabbit's flags, and mptrain's own, as the options of one run."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mptrain.errors import InputError
from mptrain.online.flags import SHARD_FEATURES, STANDARD_OUTPUT, TABLE_FLAGS, read_flags
from mptrain.online.layout import GRADIENT_DESCENT
from mptrain.online.model.hyperparameters import HYPERPARAMETER_NAMES, Hyperparameters
from mptrain.online.model.wording import check_range, refuse_together

HOLDOUT_PERIOD = 10
TABLE_NAMES = [flag[2:].replace("-", "_") for flag, *_ in TABLE_FLAGS]


@dataclass(frozen=True)
class Options:
    """One run's flags. `learning` has those fields of a `Hyperparameters` that were given."""

    learning: dict[str, Any] = field(default_factory=dict)
    table: dict[str, Any] = field(default_factory=dict)  # The flags on how to read one.
    # Those of the interactions that each of these flags gave.
    quadratic: tuple[str, ...] = ()
    cubic: tuple[str, ...] = ()
    data: str | None = None
    no_stdin: bool = False
    strict_parse: bool = False
    lenient: bool = False
    cache: bool = False
    cache_file: str | None = None
    kill_cache: bool = False
    passes: int = 1
    holdout_off: bool = False
    holdout_period: int | None = None
    holdout_after: int = 0
    early_terminate: int = 3
    testonly: bool = False
    initial_regressor: str | None = None
    final_regressor: str | None = None
    vw_model: str | None = None
    predict_only_model: bool = False
    readable_model: str | None = None
    invert_hash: str | None = None
    overwrite: bool = False
    predictions: str | None = None
    raw_predictions: str | None = None
    indexing: int | None = None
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
    split_table: bool = False
    quiet: bool = False
    print_json: bool = False

    def __post_init__(self) -> None:
        for name in ("passes", "holdout_period", "early_terminate", "shard_features"):
            check_range(name, getattr(self, name), 1, 2**31)
        check_range("holdout_after", self.holdout_after, 0, 2**62)
        check_range("random_seed", self.random_seed, 0, 2**64 - 1)
        check_range("indexing", self.indexing, 0, 1)
        check_range("workers", self.workers, 1, 256)
        check_range("mellowness", self.mellowness, 0)
        if not re.fullmatch(r"0*[1-9]\d{0,14}|0*[1-9]\d{0,8}\.\d*", self.progress):
            raise InputError(f"-P takes a whole step or a factor like 2.0, not {self.progress!r}")
        if self.lenient and self.strict_parse:
            raise InputError("--lenient and --strict_parse exclude each other")
        if self.simulation and not self.active:
            raise InputError("--simulation needs --active")
        texts = (self.answers, self.raw_predictions, self.readable_model, self.invert_hash)
        if self.print_json and (self.audit or any(path in STANDARD_OUTPUT for path in texts)):
            raise InputError("--print-json needs stdout to itself: send other output to files")
        if self.final_regressor in STANDARD_OUTPUT or self.cache_file in STANDARD_OUTPUT:
            raise InputError("-f and --cache_file take a file, not stdout")
        if self.vw_model in STANDARD_OUTPUT:
            raise InputError("--vw_model takes a file, not stdout")
        if self.split_table and not self.mpi:
            raise InputError("--split-table needs --mpi")

    @property
    def answers(self) -> str | None:
        """Where predictions go. Active learning always answers."""
        return self.predictions or ("-" if self.active and not self.simulation else None)

    @property
    def model_files(self) -> dict[str, str]:
        """The paths that a save writes, by flag."""
        paths = {
            "-f": self.final_regressor,
            "--vw_model": self.vw_model,
            "--readable_model": self.readable_model,
            "--invert_hash": self.invert_hash,
        }
        return {flag: path for flag, path in paths.items() if path}

    @property
    def has_no_data(self) -> bool:
        """Whether the flags ask for a run without examples, such as a conversion."""
        if self.cache or self.cache_file:
            return False
        return self.data == os.devnull or (self.no_stdin and not self.data)

    def period_for(self, hyperparameters: Hyperparameters) -> int:
        """Return the holdout's period, or 0 if nothing is held out.

        Vowpal Wabbit learns every event of several lines, so those are held out only on request.
        """
        if self.holdout_off or not (self.passes > 1 or self.holdout_after):
            return 0
        if hyperparameters.is_multiline and not (self.holdout_period or self.holdout_after):
            return 0
        return self.holdout_period or HOLDOUT_PERIOD

    def check_for_lines(self) -> None:
        """Refuse the flags that make sense only for a table."""
        if "target" in self.table:
            raise InputError("--target needs a table, which only `mptrain online -d` learns from")
        for name in self.table:
            raise InputError(f"--{name.replace('_', '-')} is for a table, so it needs --target")
        for name, length in (("quadratic", 2), ("cubic", 3)):
            for terms in getattr(self, name):
                if len(terms) != length:
                    raise InputError(
                        f"--{name} takes {length} one-byte namespace indices, not {terms!r}; "
                        "the names of columns need --target"
                    )

    def check_against(self, hyperparameters: Hyperparameters) -> None:
        """Refuse what cannot go together with the model's options."""
        if hyperparameters.cost_flag:
            others = ("probabilities", "active", "audit", "invert_hash", "hogwild", "mpi")
            refuse_together(hyperparameters.cost_flag, {f"--{n}": getattr(self, n) for n in others})
        if self.probabilities and not hyperparameters.oaa:
            raise InputError("--probabilities needs --oaa; for two classes use --link logistic")
        if self.indexing is not None and not (hyperparameters.oaa or hyperparameters.csoaa):
            raise InputError("--indexing needs --oaa or --csoaa")
        if self.active and hyperparameters.oaa:
            raise InputError("--active and --oaa exclude each other")
        if hyperparameters.variant:
            averages = self.mpi and hyperparameters.rule != GRADIENT_DESCENT
            unfit = {"--active": self.active, "--split-table": self.split_table}
            refuse_together(hyperparameters.variant, unfit | {"--mpi": averages})
        if hyperparameters.low_rank:
            unfit = {"--audit": self.audit, "--hogwild": self.hogwild}
            refuse_together(hyperparameters.low_rank, unfit)
        if self.split_table and not self.testonly and not hyperparameters.delay:
            raise InputError(
                "--split-table needs --delay, such as --delay 100: the ranks add up their "
                "predictions for that many examples at a time"
            )
        in_order = {
            "--l1": hyperparameters.l1,
            "--l2": hyperparameters.l2,
            "--delay": hyperparameters.delay,
            "--active": self.active,
            "--audit": self.audit,
            "--probabilities": self.probabilities,
            "-r with --oaa": hyperparameters.oaa and self.raw_predictions,
        }
        if self.hogwild:
            refuse_together("--hogwild", in_order)


def parse_options(arguments: Sequence[str]) -> Options:
    return options_of(read_flags(arguments))


def options_of(flags: dict[str, Any]) -> Options:
    """Return the options for the flags of `read_flags`, which it uses up."""
    for name in ("quadratic", "cubic"):
        if name in flags:
            flags[name] = tuple(flags[name])
            flags.setdefault("interactions", []).extend(flags[name])
    table = {name: flags.pop(name) for name in TABLE_NAMES if name in flags}
    table = {name: ",".join(own) if isinstance(own, list) else own for name, own in table.items()}
    for name in ("compressed", "save_resume"):
        flags.pop(name, None)
    given = {name: flags.pop(name) for name in HYPERPARAMETER_NAMES if name in flags}
    learning: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in given.items()
    }
    options = Options(learning, table, **flags)
    # With a table, which the model of -i may read, flags name columns in full.
    if not (options.initial_regressor or "target" in table):
        options.check_for_lines()
        Hyperparameters(**learning)
    return options
