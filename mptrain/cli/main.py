"""Finds the command, runs it, and turns its failures into one line and an exit status."""

import contextlib
import importlib
import io
import logging
import os
import signal
import sys
import textwrap

from mptrain.cli.common import ctrl_c_deferred, discard_output, lasting_imports
from mptrain.errors import InputError, RunError
from mptrain.version import VERSION

# Each is `main(arguments)` in the module of its name, which is imported only when it is used.
COMMANDS = {
    "demo": "train an autoencoder on drawn pictures, in seconds",
    "train": "train a network",
    "eval": "score a model on data",
    "predict": "write a model's predictions, or a layer's features",
    "serve": "answer HTTP requests with a model's predictions",
    "drift": "rank a table's columns by how far they have moved from training",
    "embed": "write a pretrained network's vectors for photos or texts, with no training",
    "explain": "say which columns a table model relies on, overall or for each row",
    "audit": "list a run's probable wrong labels, copies, and columns that give the target away",
    "report": "write one page about a run or a sweep, to hand to a colleague",
    "online": "learn a hashed linear model from Vowpal Wabbit's text",
    "sweep": "run many training jobs, on this machine or a cluster",
    "collect": "make a sweep's tables from any run folders",
    "export": "write a model as ONNX",
    "plot": "draw learning curves, or a model's errors and explanations",
    "info": "describe a model, or this machine and the presets",
    "pack": "turn a folder of images into one raw file",
    "gradcheck": "compare a network's gradients with finite differences",
}
MIN_WRAPPED_COLUMNS = 40


class _WordWrap(logging.Formatter):
    """Breaks the log's long lines between words, where a terminal would break inside one."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        try:
            columns = os.get_terminal_size(sys.stderr.fileno()).columns
        except (OSError, ValueError):  # It is a file or a pipe.
            return text
        if columns < MIN_WRAPPED_COLUMNS:
            return text
        wrapper = textwrap.TextWrapper(
            columns - 1, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        return "\n".join(map(wrapper.fill, text.split("\n")))


def _dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else None
    if name in ("-h", "--help"):
        rows = "".join(f"  {command:<10} {summary}\n" for command, summary in COMMANDS.items())
        print(f"usage: mptrain COMMAND [flags]\n\n{rows}\nEvery command takes --help.")
        return 0
    if name == "--version":
        print(f"mptrain {VERSION}")
        return 0
    if name not in COMMANDS:
        problem = "name a command" if name is None else f"{name!r} is not a command"
        raise InputError(f"{problem}: one of {', '.join(COMMANDS)} (see --help)")
    with ctrl_c_deferred(), lasting_imports():
        command = importlib.import_module(f"mptrain.cli.{name}")
    try:
        return int(command.main(arguments[1:]))
    except SystemExit:  # After --help, whose text may not have been written yet.
        sys.stdout.flush()
        raise


def _fail(cause: object, status: int) -> int:
    with contextlib.suppress(OSError):
        print("mptrain:", " ".join(str(cause).splitlines()), file=sys.stderr)
    return status


def _describe(error: OSError) -> str:
    cause = error.strerror or str(error)
    if error.filename:
        return f"{error.filename}: {cause}"
    try:
        sys.stdout.flush()
        os.write(sys.stdout.fileno(), b"")
    except io.UnsupportedOperation:  # A caller has put another stream in its place.
        pass
    except OSError:
        return f"cannot write to standard output: {cause}"
    return cause


def _open_closed_streams() -> None:
    """Left free, a standard descriptor would go to the next file or socket that is opened."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _print_in_utf8() -> None:
    """Results hold the user's text, which the locale's encoding may lack. Files are UTF-8 too."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


def _drop_unwritable() -> None:
    """Python flushes both streams as it exits; a failure then would replace the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            discard_output(stream.fileno())


def main(arguments: list[str] | None = None) -> int:
    _open_closed_streams()
    _print_in_utf8()
    log = logging.getLogger("mptrain")
    level = log.level
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_WordWrap())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        status = _dispatch(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        return status
    except InputError as error:
        return _fail(error, 2)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except RunError as error:
        return _fail(error, 1)
    except OSError as error:
        return _fail(_describe(error), 1)
    except MemoryError:
        return _fail("out of memory", 1)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        _drop_unwritable()
