"""Hands kernel calls to waiting threads, which so never need Python's lock.

Each thread has a mailbox. Its TOKENS and its pipe form a semaphore that needs no system call
while the thread is still spinning.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from mptrain.kernels.interpreter import call_entry, nanoseconds
from mptrain.runtime.barrier import back_off, fetch_add, load_acquire, store_release, wait_for
from mptrain.runtime.jit import Longs, call_llvm, inline, instruction, kernel
from mptrain.runtime.mailbox import (
    ARGUMENTS,
    BASES,
    ENTRY,
    FINISHED,
    MAILBOX_WORDS,
    POSTED,
    READ_END,
    RESULT,
    SPIN_NANOSECONDS,
    TOKENS,
    WRITE_END,
)


@instruction
def _pointer(context: Any, address: Any) -> Any:
    result = types.CPointer(types.int64)
    return result(types.int64), lambda c, b, s, v: b.inttoptr(v[0], c.get_value_type(result))


@instruction
def _address(context: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda c, b, s, v: b.ptrtoint(v[0], cgutils.intp_t)


def _one_byte(function: str) -> Any:
    @instruction
    def transfer(context: Any, descriptor: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            cell = cgutils.alloca_once_value(builder, cgutils.int8_t(0))
            return call_llvm(builder, function, cgutils.intp_t, values[0], cell, cgutils.intp_t(1))

        return types.int64(types.int32), generate

    return transfer


_read = _one_byte("read")
_write = _one_byte("write")


@inline
def _perform(mailbox: Longs) -> None:
    arguments = _pointer(mailbox[ARGUMENTS])
    mailbox[RESULT] = call_entry(mailbox[ENTRY], arguments, _pointer(mailbox[BASES]))


@kernel
def serve(mailbox: Longs) -> None:
    """Make the calls that are posted, until one has no entry."""
    while True:
        deadline = nanoseconds() + SPIN_NANOSECONDS
        tries = 0
        while load_acquire(mailbox + TOKENS) <= 0 and nanoseconds() < deadline:
            back_off(tries)
            tries += 1
        if fetch_add(mailbox + TOKENS, -1) <= 0:
            while _read(mailbox[READ_END]) < 0:
                pass  # A debugger or a suspension has interrupted it.
        if not mailbox[ENTRY]:
            return
        _perform(mailbox)
        store_release(mailbox + FINISHED, mailbox[POSTED])


@kernel
def post(mailboxes: Longs, count: int, entry: int, calls: Longs, words: int, spaces: Longs) -> None:
    """Run a kernel on `count` threads, of which this is the first. `calls` has `words` arguments
    for each, and `spaces` is their `bases`. With no `entry`, the others end."""
    for tid in range(count):
        mailbox = mailboxes + tid * MAILBOX_WORDS
        mailbox[ENTRY] = entry
        mailbox[ARGUMENTS] = _address(calls + tid * words)
        mailbox[BASES] = _address(spaces)
        mailbox[POSTED] += 1
        if tid and fetch_add(mailbox + TOKENS, 1) < 0:
            _write(mailbox[WRITE_END])
    if entry:
        _perform(mailboxes)
        for tid in range(1, count):
            mailbox = mailboxes + tid * MAILBOX_WORDS
            wait_for(mailbox + FINISHED, mailbox[POSTED])
