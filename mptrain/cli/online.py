"""`mptrain online`: learn a hashed linear model from a table, or from Vowpal Wabbit's text."""

import logging
import os
import signal
import sys
import threading
from contextlib import ExitStack

from mptrain.cli.common import ctrl_c_deferred, lasting_imports, print_result, stop_signals
from mptrain.online.daemon.flags import daemon_help, split_daemon_flags
from mptrain.online.flags import read_flags
from mptrain.online.workers import worker_count
from mptrain.runtime.cpus import usable_cores
from mptrain.runtime.worker_process import started_early


def main(arguments: list[str]) -> int:
    is_fresh = "numpy" not in sys.modules
    if is_fresh:
        # The BLAS threads that NumPy starts would spin on the workers' cores, and are never used.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    daemon, rest = split_daemon_flags(arguments)
    try:
        flags = read_flags(rest)
    except SystemExit:  # It has printed its part of --help.
        print(f"\n{daemon_help()}", end="")
        raise
    if flags.get("quiet"):
        logging.getLogger("mptrain").setLevel(logging.WARNING)
    if daemon:
        with ctrl_c_deferred():
            from mptrain.online.daemon.run import run_daemon
            from mptrain.online.options import options_of
        return run_daemon(daemon, options_of(flags))

    stop = threading.Event()
    workers = worker_count(flags)
    early = min(workers, usable_cores()) if is_fresh and workers > 1 else 0
    with ExitStack() as stack:
        started = stack.enter_context(started_early(early))
        with ctrl_c_deferred(), lasting_imports():
            from mptrain.online.job import new_pool, run_online
            from mptrain.online.options import options_of
            from mptrain.runtime.ranks import Ranks
        options = options_of(flags)
        pool = stack.enter_context(new_pool(options, started))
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
