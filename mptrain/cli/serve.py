"""Answer HTTP requests with a model's predictions. POST /predict takes a JSON list of rows, CSV or
a photo; GET /model and GET /health describe the model and the service. SIGHUP loads the model
again, and SIGTERM stops once the requests in flight have their answers."""

import argparse
import logging
import os
import re
import signal
from contextlib import ExitStack
from pathlib import Path

from mptrain.cli.common import Parser, ctrl_c_deferred, print_result
from mptrain.cli.eval import add_verdict_flags, read_options_of, request_of, session_of
from mptrain.cli.flags import add_settings
from mptrain.cli.outputs import check_inputs_kept
from mptrain.errors import InputError, import_extra
from mptrain.runtime.files import write_whole
from mptrain.runtime.guard import check_outputs, check_replaceable, is_number_file
from mptrain.runtime.listener import address_text, allow_connections, is_loopback, listen, resolve

TOKEN_VARIABLE = "MPTRAIN_TOKEN"
MIN_TOKEN_CHARACTERS = 16
MAX_TOKEN_BYTES = 4096
READING = (
    "page",
    "missing",
    "not_missing",
    "encoding",
    "decimal",
    "date_order",
    "first_year",
)
RANGES = {
    "port": (0, 65535),
    "max_mb": (0.001, 1024),
    "max_connections": (1, 2**20),
    "timeout": (0.1, 10**6),
}

log = logging.getLogger("mptrain.service")


def _parser() -> Parser:
    parser = Parser("serve", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file, or a run folder")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="any but 127.0.0.1 needs a token")
    add("--port", type=int, default=8000, metavar="N", help="0 picks a free one (8000)")
    add("--port-file", type=Path, metavar="FILE", help="write the port here, once it is served")
    parser.add_overwrite()
    add(
        "--token-file",
        type=Path,
        metavar="FILE",
        help=f"holds the token that clients must send; or set {TOKEN_VARIABLE}",
    )
    add("--max-mb", type=float, default=16, metavar="MB", help="the largest request (16)")
    add("--max-connections", type=int, default=1024, metavar="N", help="open at once (1024)")
    add("--timeout", type=float, default=30, metavar="SECONDS", help="to wait for a client (30)")
    add("--id", action="append", metavar="COLUMN", help="copy this column; may be repeated")
    add("--interval", type=float, metavar="SHARE", help="add lower and upper ends, as in predict")
    add_verdict_flags(parser)
    add_settings(parser, ["positive", *READING, "int8"])
    parser.set_defaults(data=None, shape=None, workers=None, cpus=None)
    return parser


def _token(file: Path | None) -> bytes | None:
    """A token is no flag, since every user of the machine can read a command line."""
    if file:
        with open(file, "rb") as opened:
            token = opened.read(MAX_TOKEN_BYTES + 1).strip()
    elif TOKEN_VARIABLE in os.environ:
        token = os.fsencode(os.environ[TOKEN_VARIABLE]).strip()
    else:
        return None
    if not re.fullmatch(b"[!-~]{%d,%d}" % (MIN_TOKEN_CHARACTERS, MAX_TOKEN_BYTES), token):
        raise InputError(
            f"{file or TOKEN_VARIABLE} must hold {MIN_TOKEN_CHARACTERS} or more ASCII characters "
            "without spaces, such as those of: openssl rand -hex 16"
        )
    return token


def _check(flags: argparse.Namespace) -> None:
    for key, (least, most) in RANGES.items():
        if not least <= getattr(flags, key) <= most:
            raise InputError(f"--{key.replace('_', '-')} must be from {least:,} to {most:,}")
    if file := flags.port_file:
        if not file.parent.is_dir() or file.is_dir():
            raise InputError(f"--port-file must name a file in a folder that exists, not {file}")
        check_inputs_kept(flags, [("--port-file", file)])
        check_outputs([("--token-file", flags.token_file)], [("--port-file", file)])
        check_replaceable("--port-file", [file], is_number_file, flags.overwrite)


def _remove_port_file(path: Path, content: bytes) -> None:
    """A successor may have written its own port there already."""
    if path.is_file() and path.read_bytes() == content:
        path.unlink()


def main(arguments: list[str]) -> int:
    flags = _parser().read(arguments)
    flags.id = tuple(dict.fromkeys(flags.id or ()))
    _check(flags)
    token = _token(flags.token_file)
    address = resolve(flags.host, flags.port)
    if not (token or is_loopback(address)):
        raise InputError(
            f"--host {flags.host} lets other machines in, so it needs a token: "
            f"give --token-file FILE, or set {TOKEN_VARIABLE}"
        )
    with ctrl_c_deferred():
        for library in ("aiohttp", "uvloop"):
            import_extra(library, "serve")
        from mptrain.service.routes import Access
        from mptrain.service.run import Service, serve

    reading = read_options_of(flags, READING, id_column=flags.id, spelling_only=True, cached=False)
    service = Service(
        lambda: session_of(flags),
        request_of(flags, reading),
        Access(token, int(flags.max_mb * 10**6)),
        allow_connections(flags.max_connections),
        flags.timeout,
    )
    # What the readers say of each request would flood the log, with the clients' data.
    log.setLevel(logging.WARNING if flags.quiet else logging.INFO)
    logging.getLogger("mptrain").setLevel(logging.ERROR)
    with ExitStack() as stack:
        listener = stack.enter_context(listen(address))

        def on_ready() -> None:
            port = listener.getsockname()[1]
            url = f"http://{address_text(listener.getsockname())}"
            log.info(f"serving {flags.model} on {url}, as process {os.getpid()}")
            if flags.print_json:
                print_result({"url": url, "port": port, "pid": os.getpid()}, as_json=True)
                print(end="", flush=True)
            if flags.port_file:
                with write_whole(flags.port_file) as file:
                    file.write(b"%d\n" % port)
                stack.callback(_remove_port_file, flags.port_file, b"%d\n" % port)

        caught = serve(service, listener, on_ready)
    return 128 + caught if caught == signal.SIGINT else 0
