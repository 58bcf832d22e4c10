"""How much of a client's input one turn takes, which is how long the others wait."""

import contextlib
import socket

from mptrain.online.daemon.connection import LINE_BYTES, REPLY_BYTES, Connection
from mptrain.online.daemon.service import Service
from mptrain.online.model.cost_options import CostOptions
from mptrain.online.options import parse_options


def turns(flags, text):
    """The replies of each turn that it takes to answer the text."""
    near, far = socket.socketpair()
    service = Service(parse_options([*flags.split(), "--workers", "1", "--quiet"]))
    with near, far, contextlib.closing(service):
        client = Connection(near, "client", lambda kind, message: None, CostOptions())
        scratch = memoryview(bytearray(LINE_BYTES))
        for start in range(0, len(text), 4096):
            far.sendall(text[start : start + 4096].encode())
            client.receive(scratch)
        while client.has_lines:
            service.answer([client])
            yield bytes(client.replies)
            client.replies.clear()


def test_turns_grow_again_after_a_refused_first_line():
    replies = list(turns("--oaa 3", "sport |a x\n" + "|a x\n" * 1000))
    assert replies[0].startswith(b"error: ") and b"".join(replies[1:]) == b"1\n" * 1000
    assert len(replies) < 15


def test_long_replies_end_a_turn():
    replies = list(turns("--oaa 1000 --probabilities", "|\n" * 400))
    assert b"".join(replies).count(b"\n") == 400
    assert len(replies) > 3 and max(map(len, replies)) <= REPLY_BYTES


def test_much_work_ends_a_turn():
    replies = list(turns("-b 10 -q ab", f"|a{' x' * 1000} |b{' y' * 1000}\n" * 40))
    assert b"".join(replies) == b"0\n" * 40
    assert len(replies) > 1
