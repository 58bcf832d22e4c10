"""Starts our own daemon on a loopback port that the system picks, and talks to it."""

import contextlib
import shlex
import socket
import threading
from pathlib import Path

import psutil

from tests.processes import PATIENCE_SECONDS, started, wait_until


class Client:
    def __init__(self, address):
        self.socket = socket.create_connection(address, PATIENCE_SECONDS)
        self._replies = self.socket.makefile("rb")

    def send(self, text):
        self.socket.sendall(text.encode() if isinstance(text, str) else text)

    def reply(self):
        return self._replies.readline().decode()

    def ask(self, line):
        self.send(f"{line}\n")
        return self.reply()

    def exchange(self, text):
        """Send it all and half-close, while reading until the daemon closes."""

        def send_all():
            self.send(text)
            self.socket.shutdown(socket.SHUT_WR)

        sender = threading.Thread(target=send_all)
        sender.start()
        replies = self._replies.read().decode(errors="replace")
        sender.join()
        return replies

    def close(self):
        self._replies.close()
        self.socket.close()


class Daemon:
    def __init__(self, process, address, log, stack):
        self.process = process
        self.address = address
        self.status = psutil.Process(process.pid)
        self._log = log
        self._stack = stack

    @property
    def log(self):
        return self._log.read_text()

    def connect(self):
        return self._stack.enter_context(contextlib.closing(Client(self.address)))

    def exchange(self, text):
        with contextlib.closing(Client(self.address)) as client:
            return client.exchange(text)

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)


def command(flags):
    """Python's arguments. A word like @NAME is that file in the current folder."""
    words = [Path(w[1:]).absolute() if w.startswith("@") else w for w in shlex.split(flags)]
    return "-m", "mptrain", "online", *words


@contextlib.contextmanager
def serving(flags="", folder=Path(), host="127.0.0.1", **options):
    """A daemon in the foreground, which has no workers unless the flags ask for them."""
    port_file = folder.absolute() / "port"
    log = folder.absolute() / "log"
    arguments = command(f"--port 0 --port_file {port_file} --foreground --num_children 1 {flags}")
    with contextlib.ExitStack() as stack:
        stderr = stack.enter_context(log.open("w"))
        process = stack.enter_context(started(*arguments, stderr=stderr, **options))
        wait_until(lambda: port_file.exists() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield Daemon(process, (host, int(port_file.read_text())), log, stack)
    port_file.unlink(missing_ok=True)
    assert "Traceback" not in log.read_text()
