"""Run many jobs of train or online, with every core busy. A key is any flag of that command.
The same command again skips finished jobs and resumes the rest."""

import argparse
import itertools
import json
import logging
import re
from pathlib import Path
from typing import Any

from mptrain.cli.common import Parser, shown, stop_signals
from mptrain.cli.ranking import aligned, report, typed
from mptrain.errors import InputError
from mptrain.runtime.progress import ProgressBar
from mptrain.sweep.driver import Driver
from mptrain.sweep.jobs.job import MAX_JOBS, Job, JobFactory, command_module
from mptrain.sweep.jobs.jobs_file import read_jobs
from mptrain.sweep.jobs.space import Axis, cross, draws, read_axes
from mptrain.sweep.manager import Manager, SweepOptions
from mptrain.sweep.performers.machine import Machine
from mptrain.sweep.performers.sizing import (
    MAX_PERFORMERS,
    MAX_WORKERS,
    check_count,
    create_performers,
    time_limit,
)
from mptrain.sweep.results.ledger import Ledger, varied_keys
from mptrain.sweep.results.record import Record
from mptrain.sweep.results.tables import Tables, cell_text, measures

log = logging.getLogger("mptrain")


def make_parser() -> Parser:
    parser = Parser("sweep", __doc__)
    parser.usage = "mptrain sweep --out DIR --grid KEY=A,B [flags] -- train|online [its flags]"
    parser.add_argument("--out", metavar="DIR", help="the sweep's folder")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace your own results.csv or summary.csv there"
    )
    many: dict[str, Any] = {"action": "append", "default": []}
    add = parser.add_argument_group("jobs").add_argument
    add("--grid", metavar="KEY=A,B", help="try each value, with each of the others", **many)
    add("--random", metavar="KEY=RANGE", help="log:LOW:HIGH, uniform:LOW:HIGH or A,B", **many)
    add("--trials", metavar="N", type=int, help="how many settings --random draws")
    add("--seed", metavar="N", type=int, default=0, help="of those draws (default 0)")
    add("--optuna", action="store_true", help="let Optuna draw them, and prune hopeless jobs")
    add("--jobs", metavar="FILE", help="a CSV table: a header of keys, and a row for each job")
    add("--shard", metavar="I/N", help="run only one of N parts of the jobs")
    add("--dry-run", action="store_true", help="list the jobs, and run none")
    add = parser.add_argument_group("performers").add_argument
    add("--performers", metavar="N", type=int, help="jobs at a time; by default one for each core")
    add("--workers", metavar="N", type=int, help="of each; by default the cores are shared out")
    add("--mix-engines", action="store_true", help="with --engine xla, use idle cores too")
    add("--dask", metavar="ADDRESS", help="run the jobs on the workers of this Dask scheduler")
    add("--job-timeout", metavar="T", help="fail a job that trains longer, such as 90s or 2h")
    add("--fail-fast", action="store_true", help="stop at the first job that fails")
    return parser


def _factory(words: list[str], out: str | None) -> JobFactory:
    if not words:
        raise InputError("name the jobs' command after --, as in: -- train --data PATH")
    command_module(words[0])  # Refuses any other command.
    if words[0] == "online":
        from mptrain.online.flags import read_flags

        return JobFactory("online", read_flags(words[1:], as_text=True), out)
    from mptrain.cli.train import make_parser

    return JobFactory("train", vars(make_parser().parse_args(words[1:])), out)


def _shard(text: str | None) -> tuple[int, int] | None:
    """Part N is part 0, so that an array may count from either end."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})/([1-9]\d{0,8})", text)
    if not match or int(match[1]) > int(match[2]):
        raise InputError(f"--shard takes I/N, with I from 1 to N or from 0 to N-1, not {text!r}")
    return int(match[1]) % int(match[2]), int(match[2])


def _check(flags: argparse.Namespace) -> None:
    if not flags.out and not flags.dry_run:
        raise InputError("--out is needed: the folder for the sweep")
    if not (flags.grid or flags.random or flags.jobs):
        raise InputError("nothing varies: give --grid, --random or --jobs before the --")
    if bool(flags.random) != (flags.trials is not None):
        raise InputError("--random and --trials go together")
    if flags.optuna and not flags.random:
        raise InputError("--optuna needs --random and --trials: where to search, and how long")
    for key in ("grid", "jobs", "shard", "dry_run"):
        if flags.optuna and getattr(flags, key):
            name = key.replace("_", "-")
            raise InputError(f"--optuna chooses each job as it goes, so it cannot go with --{name}")
    if flags.dask and flags.mix_engines:
        raise InputError("--mix-engines is for this machine's cores, so it cannot go with --dask")
    check_count("--trials", flags.trials, MAX_JOBS)
    check_count("--performers", flags.performers, MAX_JOBS if flags.dask else MAX_PERFORMERS)
    check_count("--workers", flags.workers, MAX_WORKERS)


def _jobs(flags: argparse.Namespace, factory: JobFactory, ranges: dict[str, Axis]) -> list[Job]:
    grid: dict[str, Any] = read_axes("--grid", flags.grid, factory)
    factors = [[{key: value} for value in values] for key, values in grid.items()]
    if ranges:
        factors.insert(0, list(itertools.islice(draws(ranges, flags.seed), flags.trials)))
        if len(factors[0]) < flags.trials:
            log.warning(f"--random has only {len(factors[0])} different settings to draw")
    if flags.jobs:
        factors.insert(0, read_jobs(flags.jobs, factory))
    rows = list(cross(factors))
    jobs = factory.make_all(rows)
    if len(jobs) < len(rows):
        log.warning(f"left out {len(rows) - len(jobs)} jobs that are the same as others")
    return jobs


def _list(jobs: list[Job], ledger: Ledger, as_json: bool) -> None:
    for job in jobs:
        ledger.enter(job)
    rows = []
    keys = varied_keys(jobs)
    flawed = any(job.problem for job in jobs)
    for job in filter(ledger.is_ours, jobs):
        record = ledger.records.get(job.name)
        status: str = record.status if record else "waiting"
        if job.problem:
            status = "invalid"
        cells = {key: job.varied.get(key) for key in keys}
        why = {"reason": job.problem} if flawed else {}
        rows.append({"job": job.name, "status": status, **cells, **why})
    if as_json:
        print(json.dumps({"jobs": [typed(row) for row in rows]}))
    elif rows:
        print(aligned(rows))


def _status_line(record: Record) -> str:
    setting = " ".join(f"{key}={cell_text(value)}" for key, value in record.varied.items())
    status: str = record.status
    if record.performer:
        status += f" on {record.performer} in {record.seconds:.2f} s"
    scores = [f"{name} {record.result[name]:#.4g}" for name in measures([record])[:1]]
    parts = filter(None, [setting, status, *scores, record.reason])
    return f"{record.job} {' | '.join(map(shown, parts))}"


def _enter_jobs(manager: Manager, jobs: list[Job]) -> tuple[list[Job], int, int]:
    """The jobs to queue, and how many of this sweep's jobs are finished, of how many."""
    if not manager.study:
        todo = manager.enter(jobs)
        total = sum(map(manager.ledger.is_ours, jobs))
        return todo, total - len(todo), total
    earlier = Ledger(manager.ledger.path)
    for job in manager.study.earlier():
        earlier.enter(job)
    return [], sum(map(earlier.is_finished, earlier.jobs.values())), len(jobs)


def _run(flags: argparse.Namespace, driver: Driver, jobs: list[Job]) -> tuple[Tables, list[int]]:
    """Returns the tables, and the signals that came."""
    manager = driver.manager
    todo, done, total = _enter_jobs(manager, jobs)
    log.info(f"{total} jobs, of which {done} are finished already" if done else f"{total} jobs")
    likely = [job for job in todo if not job.problem]
    if manager.study:
        # Optuna's jobs are yet to come. Random ones stand in for them in choosing performers.
        likely = jobs[done:] or jobs[:1]
    machine = Machine()
    performers = []
    if flags.dask and likely:
        driver.connect(flags.dask, flags.workers, flags.performers)
    elif likely:
        performers = create_performers(
            likely, machine, flags.performers, flags.workers, flags.mix_engines
        )
        log.info(f"performers: {', '.join(map(str, performers))}")

    def on_signal() -> None:
        machine.abandoned = len(caught) > 1
        manager.stop()

    def on_end(record: Record) -> None:
        nonlocal done
        done += 1
        level = logging.ERROR if record.status == "failed" else logging.INFO
        log.log(level, f"[{done}/{total}] {_status_line(record)}")
        bar.show(done, total)

    manager.options.on_end = on_end
    with stop_signals(on_signal) as caught, ProgressBar(" jobs", scaled=False) as bar:
        bar.show(done, total)
        driver.start(performers, todo)
        return driver.join(), caught


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    flags, extra = make_parser().parse_known_args(arguments[:split])
    if extra:
        raise InputError(
            f"sweep does not have {extra[0]}: the jobs' command and its flags go after --"
        )
    if flags.quiet:
        log.setLevel(logging.WARNING)
    factory = _factory(arguments[split + 1 :], flags.out)
    flags.workers = factory.workers if flags.workers is None else flags.workers
    _check(flags)
    options = SweepOptions(time_limit(flags.job_timeout), flags.fail_fast, flags.mix_engines)
    ledger = Ledger(flags.out or "", _shard(flags.shard), flags.overwrite)
    ranges = read_axes("--random", flags.random, factory)
    jobs = _jobs(flags, factory, ranges)
    if flags.dry_run:
        _list(jobs, ledger, flags.print_json)
        return 0
    ledger.check_outputs(jobs, [("--jobs", flags.jobs)])
    with Driver(factory, ledger, options) as driver:
        manager = driver.manager
        if flags.optuna:
            from mptrain.sweep.jobs.study import Study

            manager.study = Study(factory, ledger, ranges, flags.trials, flags.seed)
        tables, caught = _run(flags, driver, jobs)
    if manager.stopping:
        log.warning("stopped, with running jobs saved: the same command continues the sweep")
    elif others := ledger.count_other_jobs():
        log.info(f"{others} more jobs there are of other settings or data: collect shows them all")
    print(report(tables, Path(flags.out).expanduser().joinpath, flags.print_json))
    if caught:
        return 128 + caught[0]
    return 1 if manager.failed else 0
