"""`mptrain online`: learn a hashed linear model from Vowpal Wabbit's text format."""

import logging
import signal
import threading
from contextlib import ExitStack

from mptrain.cli.common import print_result, stop_signals
from mptrain.online.job import new_team, run_online
from mptrain.online.options import parse_options
from mptrain.runtime.ranks import Ranks


def main(arguments: list[str]) -> int:
    options = parse_options(arguments)
    if options.quiet:
        logging.getLogger("mptrain").setLevel(logging.ERROR)
    stop = threading.Event()
    with ExitStack() as stack:
        team = stack.enter_context(new_team(options))
        ranks = stack.enter_context(Ranks()) if options.mpi else None

        def request_stop() -> None:
            team.spare()
            stop.set()

        caught = stack.enter_context(stop_signals(request_stop))
        result = run_online(options, team, stop, ranks)
    if options.print_json and not (ranks and ranks.rank):
        print_result(result, as_json=True)
    if result["stopped"] == "pipe":
        return 128 + signal.SIGPIPE
    return 128 + caught[0] if caught else 0
