"""A daemon's life, from the port to the last save."""

import dataclasses
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from mptrain.online import progress
from mptrain.online.daemon.flags import DaemonOptions, check_servable
from mptrain.online.daemon.keeper import Keeper
from mptrain.online.daemon.process import detached, published, remove_stale
from mptrain.online.daemon.resuming import resumed
from mptrain.online.daemon.server import Server
from mptrain.online.flags import STANDARD_OUTPUT
from mptrain.online.io.paths import check_writable
from mptrain.online.io.reservation import reserved
from mptrain.online.options import Options
from mptrain.runtime.cpus import usable_cores
from mptrain.runtime.guard import check_outputs, check_replaceable, is_number_file
from mptrain.runtime.listener import address_text, allow_connections, is_loopback, listen, resolve

log = logging.getLogger("mptrain")


@contextmanager
def _handling_signals(server: Server, keeper: Keeper, bell: socket.socket) -> Iterator[list[int]]:
    """Give the signals that have asked for a stop. Every signal writes a byte to `bell`."""
    caught: list[int] = []

    def stop(number: int, frame: object) -> None:
        caught.append(number)
        server.stopping = True
        keeper.service.spare_workers()

    def reload(number: int, frame: object) -> None:
        keeper.wants_reload = True

    handlers = {signal.SIGINT: stop, signal.SIGTERM: stop, signal.SIGHUP: reload}
    with ExitStack() as stack:
        before = signal.set_wakeup_fd(bell.fileno(), warn_on_full_buffer=False)
        stack.callback(signal.set_wakeup_fd, before)
        for number, handler in handlers.items():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield caught


def _serve(daemon: DaemonOptions, options: Options, announce: Callable[[], None]) -> int:
    with ExitStack() as stack:
        wanted = resolve(daemon.host, daemon.port)
        listener = stack.enter_context(listen(wanted))
        if not is_loopback(wanted):
            users = f"all who reach {daemon.host}"
            log.warning(f"warning: there is no authentication: {users} can use the model")
        address = listener.getsockname()
        for path in filter(None, (daemon.pid_file, daemon.port_file)):
            remove_stale(path)
        for path in options.model_files.values():
            if path not in STANDARD_OUTPUT and (os.path.isfile(path) or not os.path.exists(path)):
                check_writable(path)
                stack.enter_context(reserved(path))
        options = resumed(options)
        alarm, bell = map(stack.enter_context, socket.socketpair())
        bell.setblocking(False)

        def wake() -> None:
            with suppress(BlockingIOError):  # Then it is ringing already.
                bell.send(b".")

        keeper = stack.enter_context(closing(Keeper(options, daemon.save_interval, wake)))
        connections = allow_connections(daemon.max_connections)
        server = Server(listener, alarm, keeper, connections, daemon.idle_timeout)
        stack.callback(server.close)
        caught = stack.enter_context(_handling_signals(server, keeper, bell))
        # The port file comes last: whoever sees it can connect, and can send a signal.
        if daemon.pid_file:
            stack.enter_context(published(daemon.pid_file, os.getpid()))
        if daemon.port_file:
            stack.enter_context(published(daemon.port_file, address[1]))
        log.info(f"listening on {address_text(address)}, as process {os.getpid()}")
        announce()
        log.info("\n".join(progress.HEADING))
        try:
            server.run()
        finally:
            keeper.service.save()
        keeper.service.report()
    # SIGTERM is how a service is meant to be stopped.
    return 128 + signal.SIGINT if caught[0] == signal.SIGINT else 0


def run_daemon(daemon: DaemonOptions, options: Options) -> int:
    """Serve, and return the exit status. Without `--foreground`, two processes return."""
    check_servable(options)
    models = [("-i", options.initial_regressor), *options.model_files.items()]
    notices = [("--port_file", daemon.port_file), ("--pid_file", daemon.pid_file)]
    check_outputs([], options.model_files.items())
    check_outputs(models, notices)
    for flag, path in notices:
        if path not in STANDARD_OUTPUT:
            check_replaceable(flag, [path], is_number_file, options.overwrite)
    workers = options.workers or max(min(daemon.num_children, usable_cores()), 1)
    options = dataclasses.replace(options, workers=workers)
    if daemon.foreground:
        return _serve(daemon, options, lambda: None)
    return detached(lambda announce: _serve(daemon, options, announce))
