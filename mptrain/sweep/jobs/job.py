"""Jobs, and the names that let a sweep know one again."""

import difflib
import hashlib
import importlib
import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mptrain.errors import InputError
from mptrain.sweep.jobs.digests import digest

COMMANDS = ("train", "online")
MAX_JOBS = 100_000
# Flags that describe one call. A sweep takes care of what they do, so it leaves them out.
IGNORED = ("resume", "quiet", "print_json")
REFUSED = {
    "out": "each job gets a folder in the sweep's --out, which goes before the --",
    "overwrite": "give the sweep a new --out, or delete the folders of the jobs to run again",
    "cpus": "start the sweep under taskset instead",
    "mpi": "--dask and --shard spread a sweep over machines",
}


class ResolvedSettings(NamedTuple):
    """A command's checked settings."""

    values: dict[str, Any]
    inputs: dict[str, list[str]]  # The files behind each of them that names some.
    source: str | None = None  # Equal for jobs that can share loaded data.


@dataclass(frozen=True)
class Job:
    command: str
    name: str
    varied: dict[str, Any]  # As the user gave them.
    # With each input file's digest in place of its path.
    settings: dict[str, Any] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    source: str | None = None
    problem: str | None = None  # Why it cannot run.
    # The key and the path of each setting that names something to read, even if it cannot run.
    inputs: tuple[tuple[str, str], ...] = ()

    @property
    def engine(self) -> str:
        return self.values.get("engine", "cpu")


@dataclass(frozen=True)
class Outcome:
    """How a job ended. `stopped` means still to do; the other statuses go in the ledger."""

    status: str
    result: dict[str, Any] = field(default_factory=dict)
    reason: str = ""
    seconds: float = 0.0
    performer: str = ""
    lost: bool = False  # The performer died, or was ended from outside.
    bad_data: bool = False
    warnings: list[str] = field(default_factory=list)


def command_module(command: str) -> Any:
    """What a sweep knows of a command: `train_jobs` and `online_jobs` have the same names."""
    if command not in COMMANDS:
        raise InputError(f"a sweep runs {' or '.join(COMMANDS)}, not {command!r}")
    return importlib.import_module(f"mptrain.sweep.jobs.{command}_jobs")


def switch(key: str, value: Any) -> bool:
    """The value of a flag that takes none."""
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f"{key} is true or false, not {value!r}")
    return word in ("true", "yes", "on", "1")


def plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if value is None or isinstance(value, int) or (type(value) is float and math.isfinite(value)):
        return value
    return str(value).encode(errors="replace").decode()


def short_hash(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]


class JobFactory:
    """Makes jobs of one command, from the settings that they share and those that vary."""

    def __init__(
        self, command: str, shared: Mapping[str, Any], out: str | os.PathLike[str] | None = None
    ) -> None:
        """`out` is the sweep's folder, whose jobs keep the names that they have."""
        self.command = command
        self._out = os.path.expanduser(out) if out else None
        self.module = command_module(command)
        self.kinds: dict[str, type] = self.module.kinds()
        self._digests: dict[tuple[str, bool], str] = {}
        # The defaults that the jobs' files have called for, and those by the data that they read.
        self.unasked: dict[str, Any] = {}
        self._unasked_for: dict[object, dict[str, Any]] = {}
        # Whether the sweep began before there were such defaults, and so goes on without.
        self._began_without = False
        given = {k: v for k, v in shared.items() if v is not None}
        given = {k: v for k, v in given.items() if v is not False or k in self.module.NEGATABLE}
        self.shared = {self.key(k): v for k, v in given.items() if k not in IGNORED}
        # Shared by all jobs, it is the width of the performers.
        workers = self.shared.pop("workers", None)
        if workers is not None and not str(workers).isdecimal():
            raise InputError(f"--workers takes a whole number, not {workers!r}")
        self.workers = None if workers is None else int(workers)
        self.base = self.make({})
        self.unasked.clear()  # The base is no job: those may each have a network of their own.

    def find_key(self, text: str) -> str | None:
        key = "_".join(text.strip().lstrip("-").replace("-", " ").split())
        key = self.module.ALIASES.get(key, key.lower())
        return key if key in self.kinds else None

    def key(self, text: str) -> str:
        """The key for a flag's name, with or without its dashes."""
        key = self.find_key(text)
        if key is None:
            near = difflib.get_close_matches(text.lower(), self.kinds, 1)
            hint = f": is it {near[0]}?" if near else ""
            raise InputError(f"{text!r} is no flag of mptrain {self.command}{hint}")
        if key in REFUSED or key in IGNORED:
            why = REFUSED.get(key, "the sweep sets it itself")
            raise InputError(f"--{key.replace('_', '-')} is not for a sweep's jobs: {why}")
        return key

    def make(self, varied: Mapping[str, Any]) -> Job:
        """A job, whose name follows from all that decides its result and from nothing else.

        How a value was spelled, whether it was varied, and where the data lies do not count.
        """
        varied = {self.key(key): value for key, value in varied.items()}
        shown = plain(varied)
        named = {key for key, value in shown.items() if value not in (None, "")}
        replaced = {key for group in self.module.ALTERNATIVES if named & {*group} for key in group}
        shared = {key: value for key, value in self.shared.items() if key not in replaced}
        try:
            given = {
                key: switch(key, value) if self.kinds[key] is bool else value
                for key, value in (shared | varied).items()
                if value is not None and not (isinstance(value, str) and not value)
            }
            if flawed := [key for key, value in given.items() if "\0" in str(value)]:
                raise InputError(f"{flawed[0]} has a NUL character")
            values, inputs, source = self._resolved(given)
            name, settings = self._identify(values, inputs)
        except InputError as error:
            paths = self._paths(shared | varied)
            name = short_hash(self.command, sorted(plain(self.shared | varied).items()))
            return Job(self.command, f"job-{name}", shown, problem=plain(error), inputs=paths)
        # The values have the paths that a config gave too.
        paths = self._paths(shared | varied | values)
        return Job(self.command, name, shown, settings, values, source, inputs=paths)

    def make_all(self, rows: Iterable[Mapping[str, Any]]) -> list[Job]:
        """The jobs, without repeats. A fault of the shared settings that spoils all is refused."""
        jobs: dict[str, Job] = {}
        rows = list(rows)
        made = list(map(self.make, rows))
        if self._began_without:  # It may have shown only in a later job.
            made = list(map(self.make, rows))
        for job in made:
            jobs.setdefault(job.name, job)
        problems = {job.problem for job in jobs.values()}
        if None not in problems and self.base.problem in problems:
            raise InputError(self.base.problem)
        return list(jobs.values())

    def _resolved(self, given: dict[str, Any]) -> ResolvedSettings:
        """A job's settings, with the defaults that follow from a look at its files."""
        own: ResolvedSettings = self.module.resolve_settings(dict(given))
        key = own.source, *(own.values.get(key) for key in self.module.DECISIVE)
        if key not in self._unasked_for:
            self._unasked_for[key] = self.module.unasked(own.values)
        choices = self._unasked_for[key]
        if choices and self._out and not self._began_without:
            name, _ = self._identify(own.values, own.inputs)
            self._began_without = os.path.exists(os.path.join(self._out, name, "config.toml"))
        if self._began_without or not choices:
            return own
        self.unasked |= choices
        resolved: ResolvedSettings = self.module.resolve_settings(choices | given)
        return resolved

    def fetch(self) -> None:
        """Downloads what the jobs' defaults need: here, where the user sees it, and only once."""
        choices, self.unasked = self.unasked, {}
        if not self._began_without:
            self.module.fetch(choices)

    def _paths(self, settings: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
        named = [key for key in self.module.INPUTS if settings.get(key)]
        paths = [(key, os.path.expanduser(str(settings[key]))) for key in named]
        return tuple((key, path) for key, path in paths if "\0" not in path)

    def _identify(
        self, values: dict[str, Any], inputs: Mapping[str, list[str]]
    ) -> tuple[str, dict[str, Any]]:
        """A job's name, and its settings with a digest in place of each input."""
        # Defaults are left out, so that a setting which a later release adds renames no job.
        usual = self.module.defaults()
        found = []
        for sampled in (False, True):
            stamps = {key: self._stamp(files, sampled) for key, files in inputs.items()}
            settings = plain(values | stamps)
            chosen = sorted((k, v) for k, v in settings.items() if v != usual.get(k))
            name = f"job-{short_hash(self.command, chosen)}"
            if not self._out or os.path.isdir(os.path.join(self._out, name)):
                return name, settings
            found.append((name, settings))
        return found[0]

    def _stamp(self, paths: list[str], sampled: bool) -> str:
        for path in paths:
            if (path, sampled) not in self._digests:
                self._digests[path, sampled] = digest(path, sampled)
        digests = [self._digests[path, sampled] for path in paths]
        return "@".join([os.path.basename(paths[0]), *digests])
