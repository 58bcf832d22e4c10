"""`mptrain online`: learn a hashed linear model from Vowpal Wabbit's text format."""

import logging
import os
import signal
import sys
import threading
from contextlib import ExitStack

from mptrain.cli.common import ctrl_c_deferred, print_result, stop_signals


def main(arguments: list[str]) -> int:
    if "numpy" not in sys.modules:
        # The BLAS threads that NumPy starts would spin on the workers' cores, and are never used.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with ctrl_c_deferred():
        from mptrain.online.daemon.flags import daemon_help, split_daemon_flags
        from mptrain.online.options import parse_options
    daemon, rest = split_daemon_flags(arguments)
    try:
        options = parse_options(rest)
    except SystemExit:  # It has printed its part of --help.
        print(f"\n{daemon_help()}", end="")
        raise
    if options.quiet:
        logging.getLogger("mptrain").setLevel(logging.WARNING)
    if daemon:
        with ctrl_c_deferred():
            from mptrain.online.daemon.run import run_daemon
        return run_daemon(daemon, options)

    with ctrl_c_deferred():
        from mptrain.online.job import new_pool, run_online
        from mptrain.runtime.ranks import Ranks
    stop = threading.Event()
    with ExitStack() as stack:
        pool = stack.enter_context(new_pool(options))
        ranks = stack.enter_context(Ranks()) if options.mpi else None

        def request_stop() -> None:
            pool.spare()
            stop.set()

        caught = stack.enter_context(stop_signals(request_stop))
        result = run_online(options, pool, stop, ranks)
    if options.print_json and not (ranks and ranks.rank):
        print_result(result, as_json=True)
    if caught:
        return 128 + caught[0]
    return 128 + signal.SIGPIPE if result["stopped"] == "pipe" else 0
