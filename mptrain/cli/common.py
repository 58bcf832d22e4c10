"""What commands share: a strict flag parser, JSON results, and stopping on a signal."""

import argparse
import json
import logging
import math
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from mptrain.errors import InputError


class Parser(argparse.ArgumentParser):
    """Refuses abbreviations, fails with InputError, and has `--quiet` and `--print-json`."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(f"mptrain {command}", description=description, allow_abbrev=False)
        self.add_argument("--quiet", action="store_true", help="no progress and no log")
        self.add_argument("--print-json", action="store_true", help="print one JSON object")

    def error(self, message: str) -> NoReturn:
        raise InputError(message)

    def read(self, arguments: list[str]) -> argparse.Namespace:
        flags = self.parse_args(arguments)
        if flags.quiet:
            logging.getLogger("mptrain").setLevel(logging.ERROR)
        return flags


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


@contextmanager
def stop_signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Call `stop` on SIGINT and SIGTERM instead of dying. Gives the list of signals so far."""
    caught: list[int] = []

    def handle(number: int, frame: object) -> None:
        caught.append(number)
        stop()

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
