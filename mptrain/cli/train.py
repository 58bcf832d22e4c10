"""Train a network. Every flag is also a key of the config file, with _ for -; flags win."""

import logging

from msgspec.structs import replace

from mptrain.cli.common import Parser, print_result, stop_signals
from mptrain.cli.flags import add_settings, settings_of
from mptrain.cli.terminal import progress_bar
from mptrain.runtime.ranks import OneRank, Ranks
from mptrain.train.engines import make_team
from mptrain.train.folder import RunFolder
from mptrain.train.inputs import load_inputs
from mptrain.train.loop import Hooks
from mptrain.train.run import run_training
from mptrain.train.settings import Settings

log = logging.getLogger("mptrain")


def make_parser() -> Parser:
    parser = Parser("train", __doc__)
    parser.usage = "mptrain train [CONFIG.toml] --data PATH --out DIR [flags]"
    parser.add_argument("config", nargs="?", metavar="CONFIG.toml", help="a file of settings")
    add_settings(parser)
    return parser


def train_and_print(settings: Settings) -> int:
    """Run with a progress bar, saving on a signal. Returns the exit status."""
    with (
        make_team(settings) as team,
        Ranks(settings.wire == "half") if settings.mpi else OneRank() as ranks,
    ):
        # A resumed run's settings come from its folder, which only rank 0 need be able to see.
        own = {key: getattr(settings, key) for key in ("workers", "cpus", "stream")}
        settings = replace(ranks.first(settings), **own)
        if settings.quiet or ranks.rank:
            log.setLevel(logging.ERROR)
        with ranks.together():
            if not ranks.rank:
                RunFolder(settings)
        # Until the data has loaded there is nothing to save, and a signal ends the command at once.
        with ranks.together():
            inputs = load_inputs(settings)
        with stop_signals(team.spare) as caught, progress_bar() as on_progress:
            hooks = Hooks(interrupted=lambda: bool(caught), on_progress=on_progress)
            result = run_training(settings, team, inputs, hooks, ranks)
            signals = [number for numbers in ranks.gather(caught) for number in numbers]
    if result["stopped"] == "signal":
        log.warning(f"stopped and saved in {settings.out}: --resume continues the run")
    if not ranks.rank:
        print_result(result, settings.print_json)
    return 128 + signals[0] if signals else 0


def main(arguments: list[str]) -> int:
    return train_and_print(settings_of(make_parser().read(arguments)))
