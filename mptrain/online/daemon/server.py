"""The event loop: admits clients, and gives each one that is ready a turn."""

import logging
import math
import selectors
import socket
import time
from collections import Counter

from mptrain.online.daemon.connection import LINE_BYTES, SHARING_CLIENTS, Connection
from mptrain.online.daemon.keeper import Keeper
from mptrain.online.layout import MAX_REPEATS
from mptrain.runtime.listener import accept

ACCEPTS_PER_ROUND = 64
# How long waiting clients are left alone when there is no place for them.
PAUSE_SECONDS = 0.1
# How long a daemon that was told to stop goes on answering.
FAREWELL_SECONDS = 2.0
LONGEST_WAIT_SECONDS = 3600.0

log = logging.getLogger("mptrain")


class Server:
    """The event loop. A byte on `alarm` ends a wait, so it sees `stopping` and the keeper."""

    def __init__(
        self,
        listener: socket.socket,
        alarm: socket.socket,
        keeper: Keeper,
        max_connections: int,
        idle_timeout: float,
    ) -> None:
        self.stopping = False
        self._listener = listener
        self._alarm = alarm
        self._keeper = keeper
        self._max_connections = max_connections
        self._idle_timeout = idle_timeout
        self._clients: set[Connection] = set()
        self._scratch = memoryview(bytearray(LINE_BYTES))
        self._warned: Counter[str] = Counter()
        self._paused_until = math.inf
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        self._selector.register(alarm, selectors.EVENT_READ)

    def run(self) -> None:
        """Serve until `stopping` is set, and then answer what has arrived."""
        while not self.stopping:
            due = min(self._keeper.next_save, self._paused_until)
            self._round(min(due - time.monotonic(), LONGEST_WAIT_SECONDS))
            self._keeper.attend()
            if time.monotonic() >= self._paused_until:
                self._resume_admitting()
        self._resume_admitting()
        self._admit(evicts=False)
        self._selector.unregister(self._listener)
        self._listener.close()
        deadline = time.monotonic() + FAREWELL_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            unsent = any(client.replies for client in self._clients)
            if not self._round(left if unsent else 0):
                break

    def close(self) -> None:
        for client in self._clients:
            client.channel.close()
        self._selector.close()

    def _round(self, seconds: float) -> bool:
        """Wait at most that long, and serve all that is ready. Returns whether anything was."""
        ready = self._selector.select(seconds)
        knocked = False
        keys = []
        for key, events in ready:
            if key.fileobj is self._listener:
                knocked = True
            elif key.fileobj is self._alarm:
                self._alarm.recv(4096)
            else:
                keys.append(key)
                if events & selectors.EVENT_READ and key.data.wants_input:
                    key.data.receive(self._scratch)
        self._serve(keys)
        # This comes last, so that no client with a request at hand is taken for idle.
        if knocked and not self._admit(evicts=True):
            self._selector.unregister(self._listener)
            self._paused_until = time.monotonic() + PAUSE_SECONDS
        return bool(ready)

    def _serve(self, keys: list[selectors.SelectorKey]) -> None:
        """Give each client a turn. Those that wait for a single reply go first, and together."""
        single = [key for key in keys if key.data.can_share_turn]
        others = [key for key in keys if not key.data.can_share_turn]
        clients = [key.data for key in single]
        while clients := [client for client in clients if client.has_lines]:
            self._give_turn(clients[:SHARING_CLIENTS])
        for key in single:
            self._reply(key)
        for key in others:
            if key.data.has_lines:
                self._give_turn([key.data])
            self._reply(key)

    def _give_turn(self, clients: list[Connection]) -> None:
        if self._keeper.service.answer(clients):
            self._keeper.save()

    def _reply(self, key: selectors.SelectorKey) -> None:
        client: Connection = key.data
        client.send()
        wanted = client.events
        if not wanted:
            self._drop(client)
        elif wanted != key.events:
            self._selector.modify(client.channel, wanted, client)

    def _drop(self, client: Connection) -> None:
        self._clients.remove(client)
        self._selector.unregister(client.channel)
        client.channel.close()
        self._resume_admitting()

    def _resume_admitting(self) -> None:
        if self._paused_until < math.inf:
            self._paused_until = math.inf
            self._selector.register(self._listener, selectors.EVENT_READ)

    def _admit(self, evicts: bool) -> bool:
        """Accept waiting clients. Returns False if there is no place for the first."""
        if evicts and len(self._clients) >= self._max_connections and not self._evict():
            self._warn("waits", f"clients wait: all {self._max_connections} connections are in use")
            return False
        for number in range(min(ACCEPTS_PER_ROUND, self._max_connections - len(self._clients))):
            try:
                channel, name = accept(self._listener)
            except BlockingIOError:
                break
            except ConnectionError:  # The client gave up while it waited.
                continue
            except OSError as error:
                # Without a free descriptor, accepting fails even if nobody is waiting.
                if number > 0:
                    break
                self._warn("waits", f"clients wait: cannot accept one: {error.strerror}")
                return evicts and self._evict()
            client = Connection(channel, name, self._warn, self._keeper.service.hyperparameters)
            self._clients.add(client)
            self._selector.register(channel, client.events, client)
        return True

    def _evict(self) -> bool:
        """Close the connection that has been idle longest, if that is long enough."""
        client = min(self._clients, key=lambda client: client.last_active, default=None)
        if client is None or time.monotonic() - client.last_active < self._idle_timeout:
            return False
        self._warn("idle connections", f"{client.name} was idle, and gave way to a waiting client")
        self._drop(client)
        return True

    def _warn(self, kind: str, message: str) -> None:
        """Log the first few warnings of each kind, so that clients cannot fill the log."""
        self._warned[kind] += 1
        if self._warned[kind] < MAX_REPEATS:
            log.warning(f"warning: {message}")
        elif self._warned[kind] == MAX_REPEATS:
            log.warning(f"warning: {message}; further {kind} are not reported")
