"""A server's listening socket, and how many connections the system allows."""

import contextlib
import ipaddress
import logging
import os
import resource
import socket
from typing import Any, NamedTuple

import psutil

from mptrain.errors import InputError

# For saves and for buffers that grow.
SPARE_DESCRIPTORS = 16

log = logging.getLogger("mptrain")


class Address(NamedTuple):
    family: socket.AddressFamily
    place: tuple[Any, ...]  # The host and the port, as sockets take them.


def address_text(address: tuple[Any, ...]) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def resolve(host: str, port: int) -> Address:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--host {host!r} is neither an address nor a known name") from None
    # Vowpal Wabbit's clients use IPv4, so a name with both kinds of address means that one.
    family, *_, place = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return Address(family, place)


def is_loopback(address: Address) -> bool:
    return ipaddress.ip_address(address.place[0]).is_loopback


def listen(address: Address) -> socket.socket:
    try:
        listener = socket.create_server(
            address.place, family=address.family, backlog=socket.SOMAXCONN
        )
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"cannot listen on {address_text(address.place)}: {cause}") from None
    listener.setblocking(False)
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
