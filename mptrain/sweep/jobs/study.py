"""Optuna proposes each job from the results so far, and prunes hopeless ones."""

import math
from typing import Any

import msgspec

from mptrain.errors import InputError, import_extra
from mptrain.net.model import check_format
from mptrain.runtime.files import remove_stale_drafts, write_whole
from mptrain.sweep.jobs.job import Job, JobFactory, plain, short_hash
from mptrain.sweep.jobs.space import Axis, Range, draws
from mptrain.sweep.results.ledger import Ledger
from mptrain.sweep.results.record import Record
from mptrain.sweep.results.tables import measures, rank_key

FORMAT = 1
# Trials that are drawn at random, and that must finish before any is pruned.
FIRST_TRIALS = 5


class _Proposals(msgspec.Struct):
    """The stored proposals. A later sweep replays them, and finds their results in the ledger."""

    format: int
    trials: list[dict[str, int | float | str]]


class Study:
    """Optuna's search. It is not thread-safe: the manager calls it under its lock."""

    def __init__(
        self, factory: JobFactory, ledger: Ledger, axes: dict[str, Axis], trials: int, seed: int
    ) -> None:
        optuna = import_extra("optuna", "optuna")
        self._optuna = optuna
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._factory = factory
        self._axes = axes
        self._wanted = trials
        self._distributions = {key: self._distribution(axis) for key, axis in axes.items()}
        shared = (
            sorted(plain(factory.shared).items()) if factory.base.problem else factory.base.name
        )
        name = short_hash(shared, repr(sorted(axes.items())), seed)
        self._path = ledger.path / f"optuna-{name}.json"
        remove_stale_drafts(self._path)
        self._proposals = self._read()
        self._study = optuna.create_study(
            # With the same seed, a resumed study would draw its first trials again.
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=FIRST_TRIALS, seed=(seed + len(self._proposals)) % 2**32
            ),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=FIRST_TRIALS),
        )
        self._trials: dict[str, Any] = {}
        self._told: dict[str, set[int]] = {}
        self._fallbacks = draws(axes, seed)
        self.exhausted = False

    def _distribution(self, axis: Axis) -> Any:
        kinds = self._optuna.distributions
        if not isinstance(axis, Range):
            return kinds.CategoricalDistribution(axis)
        if axis.whole:
            return kinds.IntDistribution(int(axis.low), int(axis.high), log=axis.log)
        return kinds.FloatDistribution(axis.low, axis.high, log=axis.log)

    def _read(self) -> list[dict[str, Any]]:
        try:
            stored = msgspec.json.decode(self._path.read_bytes(), type=_Proposals)
        except FileNotFoundError:
            return []
        except (OSError, UnicodeError, msgspec.MsgspecError) as error:
            raise InputError(f"cannot read {self._path}: {error}") from None
        check_format(stored.format, FORMAT, str(self._path))
        if any(trial.keys() != self._axes.keys() for trial in stored.trials):
            raise InputError(f"{self._path} is damaged: its keys are not those of --random")
        return stored.trials

    def earlier(self) -> list[Job]:
        """The jobs that earlier sweeps proposed."""
        return [self._factory.make(varied) for varied in self._proposals[: self._wanted]]

    def propose(self) -> Job | None:
        """A job that this study has not had. None once there is no such job."""
        count = len(self._trials)
        fixed = self._proposals[count] if count < len(self._proposals) else None
        while True:
            if fixed:
                self._study.enqueue_trial(fixed)
            trial = self._study.ask(self._distributions)
            varied = {
                key: axis.tidy(trial.params[key]) if isinstance(axis, Range) else trial.params[key]
                for key, axis in self._axes.items()
            }
            job = self._factory.make(varied)
            if job.name not in self._trials:
                break
            # Among few choices Optuna comes back to the best, so a random one takes its place.
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
            if not (fixed := next(self._fallbacks, None)):
                self.exhausted = True
                return None
        self._trials[job.name] = trial
        self.exhausted = len(self._trials) >= self._wanted
        if count == len(self._proposals):
            self._proposals.append(varied)
            with write_whole(self._path) as file:
                file.write(msgspec.json.encode(_Proposals(FORMAT, self._proposals)) + b"\n")
        return job

    def should_prune(self, name: str, block: int, value: float) -> bool:
        self._report(name, {block: value})
        return bool(self._trials[name].should_prune())

    def _report(self, name: str, curve: dict[int, float]) -> None:
        told = self._told.setdefault(name, set())
        for block in curve.keys() - told:
            self._trials[name].report(curve[block], block)
            told.add(block)

    def tell(self, record: Record) -> None:
        """Tell Optuna how a job ended. A failure counts as pruned, which Optuna learns from."""
        self._report(record.job, record.curve)
        trial = self._trials[record.job]
        names = measures([record])
        value = rank_key(names[0], record.result[names[0]]) if names else math.inf
        if record.status == "done" and value < math.inf:
            self._study.tell(trial, value)
        else:
            self._study.tell(trial, state=self._optuna.trial.TrialState.PRUNED)
