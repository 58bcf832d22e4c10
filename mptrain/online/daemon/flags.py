"""The daemon's flags. They are kept apart from the learner's, so only the command can listen."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mptrain.errors import InputError
from mptrain.online.flags import DAEMON_STARTERS, STANDARD_OUTPUT
from mptrain.online.model.wording import check_range, refuse_together

if TYPE_CHECKING:  # It needs NumPy, which the command loads only after its workers have started.
    from mptrain.online.options import Options

MAX_SECONDS = 10**6


@dataclass(frozen=True)
class DaemonOptions:
    host: str = "127.0.0.1"
    port: int = 26542
    port_file: str | None = None
    pid_file: str | None = None
    foreground: bool = False
    num_children: int = 10
    save_interval: float = 300
    max_connections: int = 1024
    idle_timeout: float = 10

    def __post_init__(self) -> None:
        check_range("port", self.port, 0, 65535)
        check_range("num_children", self.num_children, 0, 2**20)
        check_range("max_connections", self.max_connections, 1, 2**20)
        check_range("save_interval", self.save_interval, 0, MAX_SECONDS)
        check_range("idle_timeout", self.idle_timeout, 0, MAX_SECONDS)
        for name in ("host", "port_file", "pid_file"):
            if getattr(self, name) == "":
                raise InputError(f"--{name} is empty")
            if getattr(self, name) in STANDARD_OUTPUT and name != "host" and not self.foreground:
                raise InputError(f"--{name} takes a file: a daemon that detaches has no stdout")


# The name, the value's type (None for a switch), its placeholder, and help.
FLAGS: tuple[tuple[str, Any, str, str], ...] = (
    ("daemon", None, "", "answer lines over TCP, without authentication"),
    ("host", str, "ADDRESS", "listen on this address"),
    ("port", int, "N", "listen on this port; 0 picks a free one"),
    ("port_file", str, "FILE", "write the port here, once it is served"),
    ("pid_file", str, "FILE", "write the process id here"),
    ("foreground", None, "", "do not detach"),
    ("num_children", int, "N", "use at most N workers"),
    ("save_interval", float, "SECONDS", "save the model this often; 0 is never"),
    ("max_connections", int, "N", "further clients wait"),
    ("idle_timeout", float, "SECONDS", "a connection this idle gives way to a waiting client"),
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS,
        add_help=False,
        allow_abbrev=False,
        exit_on_error=False,
        argument_default=argparse.SUPPRESS,
    )
    group = parser.add_argument_group("daemon")
    for name, kind, placeholder, summary in FLAGS:
        if kind is None:
            group.add_argument(f"--{name}", action="append_const", const=True, help=summary)
            continue
        default = getattr(DaemonOptions, name)
        text = summary if default is None else f"{summary} ({default})"
        group.add_argument(f"--{name}", action="append", type=kind, metavar=placeholder, help=text)
    return parser


def daemon_help() -> str:
    return _parser().format_help()


def split_daemon_flags(arguments: Sequence[str]) -> tuple[DaemonOptions | None, Sequence[str]]:
    """Return the daemon that the arguments ask for, if any, and the learner's arguments."""
    try:
        parsed, rest = _parser().parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(str(error)) from None
    given = vars(parsed)
    if not given:
        return None, arguments
    if DAEMON_STARTERS.isdisjoint(f"--{name}" for name in given):
        raise InputError(f"--{next(iter(given))} needs --daemon")
    for name, values in given.items():
        if len(set(values)) > 1:
            raise InputError(f"--{name} is repeated with different values: give one")
    given.pop("daemon", None)
    return DaemonOptions(**{name: values[0] for name, values in given.items()}), rest


def check_servable(options: "Options") -> None:
    """Refuse the flags that are about a data file, or about output other than the replies."""
    senseless = {
        "--data": options.data,
        "--cache": options.cache,
        "--cache_file": options.cache_file,
        "--kill_cache": options.kill_cache,
        "--passes": options.passes > 1,
        "--holdout_after": options.holdout_after,
        "--predictions": options.predictions not in (None, os.devnull),
        "--raw_predictions": options.raw_predictions,
        "--audit": options.audit,
        "--invert_hash": options.invert_hash,
        "--print-json": options.print_json,
        "--simulation": options.simulation,
        "--hogwild": options.hogwild,
        "--mpi": options.mpi,
    }
    refuse_together("--daemon", senseless)
    if options.testonly:
        refuse_together("--daemon -t has nothing to save, so it", options.model_files)
