"""Train a network. Every flag is also a key of the config file, with _ for -; flags win."""

import logging
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from mptrain.api.run import run_training
from mptrain.api.settings import check_machine
from mptrain.api.tasks import task_asked_for
from mptrain.cli.common import Parser, stop_signals
from mptrain.cli.flags import TRAIN_HELP, HelpFormatter, add_settings, settings_of
from mptrain.cli.scores import print_scores
from mptrain.engines.factory import make_pool
from mptrain.errors import InputError
from mptrain.runs.folder import read_result
from mptrain.runs.ownership import check_config
from mptrain.runtime.pool import WorkerPool
from mptrain.runtime.progress import ProgressBar
from mptrain.runtime.ranks import OneRank, Ranks
from mptrain.settings.settings import Settings
from mptrain.training.run import Hooks

log = logging.getLogger("mptrain")


class _Interrupt(KeyboardInterrupt):
    """Once a plain one has passed through `exec`, Python ends by SIGINT, whatever the signal."""


def make_parser() -> Parser:
    parser = Parser("train", TRAIN_HELP)
    parser.formatter_class = HelpFormatter
    parser.usage = "mptrain train [CONFIG.toml] --data PATH --out DIR [flags]"
    parser.add_argument("config", nargs="?", metavar="CONFIG.toml", help="a file of settings")
    add_settings(parser)
    return parser


def train_and_print(settings: Settings) -> int:
    """Run with a progress bar, saving on a signal. Returns the exit status."""
    if settings.output.quiet:
        log.setLevel(logging.WARNING)
    check_machine(settings)
    started = threading.Event()

    def on_signal() -> None:
        # While data loads and kernels compile there is nothing to save, and no reason to wait.
        if not started.is_set():
            raise _Interrupt
        pool.spare()

    with stop_signals(on_signal) as caught, ProgressBar(" samples") as bar:
        on_progress = bar.show if bar.visible else None
        hooks = Hooks(lambda: bool(caught), on_progress=on_progress, on_start=started.set)
        try:
            with make_pool(settings.machine) as pool, _ranks(settings) as ranks:
                result = _train(settings, pool, ranks, hooks)
                signals = [number for numbers in ranks.gather(caught) for number in numbers]
        except BaseException:
            # A library may have turned the interrupt into an error of its own.
            if started.is_set() or not caught:
                raise
            return 128 + caught[0]
    if result["stopped"] == "signal":
        log.warning(_after_stop(result, Path(settings.output.out or "")))
    if not ranks.rank:
        as_json = settings.output.print_json
        print_scores(result if as_json else task_asked_for(settings).shown_scores(result), as_json)
    return 128 + signals[0] if signals else 0


def _after_stop(result: dict[str, Any], out: Path) -> str:
    """What to tell of a run that a signal has stopped."""
    with suppress(InputError):
        stored = read_result(out)
        if all(stored.get(key) == result.get(key) for key in ("stopped", "seconds")):
            return f"stopped and saved in {out}: --resume continues the run"
    return f"stopped before there was anything to save: any earlier run in {out} is as it was"


def _ranks(settings: Settings) -> Ranks:
    return Ranks(settings.machine.wire == "half") if settings.machine.mpi else OneRank()


def _train(settings: Settings, pool: WorkerPool, ranks: Ranks, hooks: Hooks) -> dict[str, Any]:
    # A resumed run's settings come from its folder, which only rank 0 need be able to see.
    own = {key: settings.chosen.get(key) for key in ("workers", "cpus", "stream")}
    settings = ranks.first(settings).replace(**own)
    if ranks.rank:
        log.setLevel(logging.ERROR)
        hooks.on_progress = None
    return run_training(settings, pool, hooks=hooks, ranks=ranks)


def main(arguments: list[str]) -> int:
    flags = make_parser().read(arguments)
    settings = settings_of(flags)
    check_config(settings.output.out, flags.config)
    return train_and_print(settings)
