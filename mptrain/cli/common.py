"""What commands share: a strict flag parser, JSON results, and stopping on a signal."""

import argparse
import gc
import json
import logging
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from mptrain.data.pipes import Pipe
from mptrain.errors import InputError
from mptrain.runtime.launch import signals_blocked

STDOUT = 1
STDERR = 2


class Parser(argparse.ArgumentParser):
    """Refuses abbreviations, fails with InputError, and has `--quiet` and `--print-json`."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(f"mptrain {command}", description=description, allow_abbrev=False)
        self.add_argument("--quiet", action="store_true", help="only warnings and errors")
        self.add_argument("--print-json", action="store_true", help="print one JSON object")

    def add_overwrite(self) -> None:
        text = "replace a file even if it is no earlier output of this command; never an input"
        self.add_argument("--overwrite", action="store_true", help=text)

    def print_help(self, file: Any = None) -> None:
        # argparse itself would pass over a failure to write.
        print(self.format_help(), end="", file=file)

    def error(self, message: str) -> NoReturn:
        raise InputError(message)

    def read(self, arguments: list[str]) -> argparse.Namespace:
        flags = self.parse_args(arguments)
        if flags.quiet:
            logging.getLogger("mptrain").setLevel(logging.WARNING)
        return flags


def source_of(data: str, is_answered: bool = True) -> Pipe | str:
    """What --data names: a pipe if it is `-` or a named pipe, and else the path."""
    if data == "-":
        return Pipe(sys.stdin.fileno(), "stdin", is_answered)
    if data == "/dev/stdin" or Path(data).is_fifo():
        return Pipe(os.open(data, os.O_RDONLY), data, is_answered)
    return data


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    """One JSON object, or a line for each value that is known."""
    if as_json:
        # JSON has no NaN and no infinity.
        unknown = [k for k, v in result.items() if isinstance(v, float) and not math.isfinite(v)]
        print(json.dumps({**result, **dict.fromkeys(unknown)}))
        return
    width = max(map(len, result))
    for key, value in result.items():
        if value is not None:
            print(f"{key:<{width}}  {shown(value)}")


def shown(value: object) -> str:
    """For a terminal, which must not obey what a file or a label holds."""
    if isinstance(value, float):
        return f"{value:.6g}"
    text = "-" if value is None else str(value)
    return text if text.isprintable() else ascii(text)


def discard_output(descriptor: int) -> None:
    """Send all that is written to it from now on to the null device."""
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, descriptor)
    os.close(null)


def ctrl_c_deferred() -> AbstractContextManager[None]:
    """For imports: an extension may swallow an interrupt, stay half set up, and crash later."""
    return signals_blocked({signal.SIGINT})


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Imports make objects that last as long as the process, so the garbage collector skips them
    from now on: looking at them would be a tenth of a short run."""
    if "numpy" in sys.modules:  # A caller's own objects must stay collectable.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def stop_signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Call `stop` on SIGINT, SIGTERM and SIGHUP instead of dying. Gives the signals so far."""
    caught: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield caught
        return
    terminals = [descriptor for descriptor in (STDOUT, STDERR) if os.isatty(descriptor)]

    def handle(number: int, frame: object) -> None:
        # Writing to a terminal that has been closed fails, which must not stop the save.
        for descriptor in terminals:
            if not os.isatty(descriptor):
                discard_output(descriptor)
        # Both the terminal and its shell send a hang-up, and a second signal means "hurry".
        if number == signal.SIGHUP and caught:
            return
        caught.append(number)
        stop()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
