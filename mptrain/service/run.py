"""The life of the service: its start, its signals and its end."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import uvloop
from aiohttp import web

from mptrain.inference.requests import Request
from mptrain.inference.session import InferenceSession
from mptrain.runtime.cpus import usable_cores
from mptrain.service.connections import Connections
from mptrain.service.reloader import Reloader
from mptrain.service.routes import Access, Routes
from mptrain.service.served import ServedModel

# A large upload takes one, so even a small machine has a few.
MIN_READERS = 4
MAX_READERS = 16
CLOSING_SECONDS = 0.1
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

log = logging.getLogger("mptrain.service")


class Service(NamedTuple):
    open_session: Callable[[], InferenceSession]
    request: Request  # Has the flags that hold for all requests.
    access: Access
    max_connections: int
    timeout: float


def serve(service: Service, listener: socket.socket, on_ready: Callable[[], None]) -> int:
    """Answers requests until a signal comes, and returns that signal."""
    count = min(max(usable_cores(), MIN_READERS), MAX_READERS)
    # Until the loop runs, a reload has nothing to do, and must not end the process.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with ThreadPoolExecutor(count) as readers:
        models = Reloader(lambda: ServedModel(service.open_session(), service.request, readers))
        try:
            return uvloop.run(_serve(service, models, listener, on_ready))
        finally:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            readers.shutdown(cancel_futures=True)
            models.current.close()


async def _serve(
    service: Service, models: Reloader, listener: socket.socket, on_ready: Callable[[], None]
) -> int:
    loop = asyncio.get_running_loop()
    connections = Connections(service.max_connections, service.timeout)
    routes = Routes(models, connections, service.access)
    # A client that speaks no HTTP gets a 400, and needs no traceback in the log.
    silent = logging.Logger("aiohttp", logging.CRITICAL)
    idle = 2 * service.timeout  # `connections` sees to idle ones first.
    http = web.Server(routes.respond, access_log=None, logger=silent, keepalive_timeout=idle)
    factory = connections.protocol_factory(http)
    server = await loop.create_server(factory, sock=listener, backlog=socket.SOMAXCONN)

    stops: asyncio.Queue[int] = asyncio.Queue()
    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, stops.put_nowait, number)
    asked_to_reload = asyncio.Event()
    loop.add_signal_handler(signal.SIGHUP, asked_to_reload.set)
    tasks = [
        loop.create_task(connections.drop_stalled()),
        loop.create_task(models.reload_when(asked_to_reload)),
    ]
    on_ready()

    caught = await stops.get()
    routes.is_stopping = True
    server.close()
    log.info("stopping, once the requests in flight have their answers")
    await asyncio.sleep(0)  # Connections that were just accepted come into being.
    endings = [loop.create_task(connections.finish()), loop.create_task(stops.get())]
    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    for task in (*tasks, *endings):
        task.cancel()
    connections.drop_all()
    await http.shutdown(CLOSING_SECONDS)
    return caught
