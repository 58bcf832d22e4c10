"""The open connections: their number and their time are limited, so a stalled one harms nobody."""

import asyncio
import enum
import time
from collections.abc import Callable
from typing import Any

SWEEP_SECONDS = 0.05


class State(enum.Enum):
    IDLE = enum.auto()  # Between requests, or its answer is on the way.
    RECEIVING = enum.auto()  # Part of a request has come.
    WORKING = enum.auto()  # It waits for us.


class Connection(asyncio.Protocol):
    """Passes all on to the HTTP library's protocol, and notes who is waiting for whom."""

    transport: asyncio.Transport

    def __init__(self, connections: "Connections", http: Any) -> None:
        self._connections = connections
        self._http = http
        self.enter(State.IDLE)

    def enter(self, state: State) -> None:
        self.state = state
        self.since = time.monotonic()

    @property
    def is_finished(self) -> bool:
        return self.state is State.IDLE and not self.transport.get_write_buffer_size()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self._http.connection_made(transport)
        self._connections.admit(self)

    def data_received(self, data: bytes) -> None:
        if self.state is State.IDLE:
            self.enter(State.RECEIVING)
        self._http.data_received(data)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.open.pop(self.transport, None)
        self._http.connection_lost(error)


class Connections:
    def __init__(self, most: int, timeout: float) -> None:
        self._most = most
        self._timeout = timeout
        self.open: dict[Any, Connection] = {}  # By their transports.

    def protocol_factory(self, http: Callable[[], Any]) -> Callable[[], Connection]:
        return lambda: Connection(self, http())

    def admit(self, new: Connection) -> None:
        """At the limit, the client that has kept us waiting for longest gives way."""
        self.open[new.transport] = new
        if len(self.open) > self._most:
            waited_for = [own for own in self.open.values() if own.state is not State.WORKING]
            self._drop(min(waited_for, key=lambda own: own.since))

    def _drop(self, connection: Connection) -> None:
        del self.open[connection.transport]
        connection.transport.abort()

    async def drop_stalled(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await asyncio.sleep(max(SWEEP_SECONDS, self._timeout / 30))
            overdue = time.monotonic() - self._timeout
            for connection in list(self.open.values()):
                if connection.state is not State.WORKING and connection.since < overdue:
                    self._drop(connection)

    async def finish(self) -> None:
        """Closes each connection once it has its answer, and no other request is on its way."""
        while self.open:
            await asyncio.sleep(SWEEP_SECONDS)
            quiet_since = time.monotonic() - SWEEP_SECONDS
            for connection in list(self.open.values()):
                if connection.is_finished and connection.since < quiet_since:
                    connection.transport.close()

    def drop_all(self) -> None:
        for connection in list(self.open.values()):
            self._drop(connection)
