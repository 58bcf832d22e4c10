"""The listening socket, and how many connections the system allows."""

import contextlib
import ipaddress
import logging
import os
import resource
import socket
from typing import Any

import psutil

from mptrain.errors import InputError

# For saves and for buffers that grow.
SPARE_DESCRIPTORS = 16

log = logging.getLogger("mptrain")


def address_text(address: tuple[Any, ...]) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--host {host!r} is neither an address nor a known name") from None
    # Vowpal Wabbit's clients use IPv4, so a name with both kinds of address means that one.
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    try:
        listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"cannot listen on {address_text(address)}: {cause}") from None
    listener.setblocking(False)
    if not ipaddress.ip_address(address[0]).is_loopback:
        log.warning(f"warning: there is no authentication: all who reach {host} can use the model")
    return listener


def accept(listener: socket.socket) -> tuple[socket.socket, str]:
    """Return the next client's socket, and its name for messages."""
    channel, address = listener.accept()
    channel.setblocking(False)
    with contextlib.suppress(OSError):  # Some systems refuse options once the client has left.
        channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return channel, f"client {address_text(address)}"


def allow_connections(wanted: int) -> int:
    """Raise the limit on open files as far as needed and allowed. Returns the connections that
    fit, which leave room to save the model and to load a second one."""
    reserved = 2 * psutil.Process().num_fds() + SPARE_DESCRIPTORS
    needed = reserved + wanted
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    limit = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    allowed = max(limit - reserved, 1)
    if allowed < wanted:
        log.warning(
            f"warning: {limit} open files allow {allowed} connections, not {wanted}: "
            "raise the limit with ulimit -n"
        )
    return allowed
