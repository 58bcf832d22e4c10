"""`mptrain online --daemon` on loopback: its speed beside a file's, a line's time, and memory.

The data is the click log of `bench.py online`. The clients run on the same cores as the daemon.
"""

import argparse
import contextlib
import itertools
import json
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from tools.benchmarks.machine import describe, tree_bytes
from tools.benchmarks.online import CLICKS, OURS, ROOT, write_clicks
from tools.benchmarks.table import Table

CLIENTS = 8
WARM_UP_LINES = 100


def _command(flags, *more):
    return list(map(str, [*OURS, *CLICKS, "--workers", flags.workers, "--quiet", *more]))


def _modes(folder):
    return {"predicting": ["-t", "-i", folder / "model"], "learning": []}


def _seconds(command):
    began = time.perf_counter()
    subprocess.run(command, cwd=ROOT, check=True)
    return time.perf_counter() - began


@contextlib.contextmanager
def _serving(flags, mode):
    """Gives the daemon's process and its address."""
    command = _command(flags, *mode, "--port", 0, "--port_file", "-", "--foreground")
    with psutil.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            yield process, ("127.0.0.1", int(process.stdout.readline()))
        finally:
            process.terminate()


def _pipelined(address, path):
    """The replies to a whole file, which is sent without waiting for any."""
    with socket.create_connection(address) as channel, ThreadPoolExecutor(1) as sender:

        def send():
            with open(path, "rb") as file:
                channel.sendfile(file)
            channel.shutdown(socket.SHUT_WR)

        sending = sender.submit(send)
        replies = b"".join(iter(lambda: channel.recv(2**18), b""))
        sending.result()
    return replies


def _one_by_one(address, lines):
    """The seconds from sending each line to having its reply."""
    seconds = []
    with socket.create_connection(address) as channel, channel.makefile("rb") as replies:
        for line in lines:
            began = time.perf_counter()
            channel.sendall(line)
            reply = replies.readline()
            seconds.append(time.perf_counter() - began)
            float(reply)  # Anything but a prediction fails here.
    return seconds


def _first_lines(folder, count):
    with open(folder / "clicks.txt", "rb") as file:
        return list(itertools.islice(itertools.cycle(file), count))


def speed(folder, flags):
    table = Table(
        f"Seconds for {flags.lines:,} lines a client: medians. A file's leave out the start of "
        "the command. `share` is the daemon's lines per second over the file's."
    )
    data = folder / "clicks.txt"
    for name, clients in (("predicting", 1), ("predicting", CLIENTS), ("learning", 1)):
        mode = _modes(folder)[name]
        turns = {"file": [], "start": [], "daemon": []}
        same = True
        for _ in range(flags.rounds):
            turns["file"].append(_seconds(_command(flags, *mode, "-d", data, "-p", folder / "p")))
            turns["start"].append(_seconds(_command(flags, *mode, "--no_stdin")))
            with _serving(flags, mode) as (_, address), ThreadPoolExecutor(clients) as threads:
                began = time.perf_counter()
                replies = list(threads.map(_pipelined, [address] * clients, [data] * clients))
                turns["daemon"].append((time.perf_counter() - began) / clients)
            same &= set(replies) == {(folder / "p").read_bytes()}
        file = median(turns["file"]) - median(turns["start"])
        daemon = median(turns["daemon"])
        row = {"row": name, "clients": clients, "file": file, "daemon": daemon}
        table.add(row | {"share": file / daemon, "same as -p": same}, turns)
    return table


def latency(folder, flags):
    table = Table(f"Microseconds from sending a line to its reply, over {flags.requests:,} lines.")
    lines = _first_lines(folder, WARM_UP_LINES + flags.requests)
    for (name, mode), clients in itertools.product(_modes(folder).items(), (1, CLIENTS)):
        with _serving(flags, mode) as (_, address), ThreadPoolExecutor(clients) as threads:
            each = threads.map(_one_by_one, [address] * clients, [lines] * clients)
            seconds = [own[WARM_UP_LINES:] for own in each]
        middle, tail = (1e6 * np.percentile(seconds, [50, 99])).tolist()
        table.add({"row": name, "clients": clients, "median": middle, "99th percentile": tail})
    return table


def memory(folder, flags):
    table = Table("MB of a learning daemon and its workers, as it goes on. The table is 67 MB.")
    line = _first_lines(folder, 1)
    with _serving(flags, []) as (process, address):
        for step in range(1, flags.copies + 1):
            _pipelined(address, folder / "clicks.txt")
            for _ in range(flags.connections // flags.copies):
                _one_by_one(address, line)
            connections = flags.connections // flags.copies * step
            counts = {"lines": f"{step * flags.lines:,}", "connections": f"{connections:,}"}
            table.add(counts | {"MB": tree_bytes(process) / 1e6})
    return table


SECTIONS = {"speed": speed, "latency": latency, "memory": memory}


def main(arguments):
    parser = argparse.ArgumentParser(prog="bench.py daemon", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    add("--lines", type=int, default=2_000_000, help="in the file (2,000,000)")
    add("--requests", type=int, default=10_000, help="single lines of each client (10,000)")
    add("--copies", type=int, default=5, help="of the file that `memory` sends (5)")
    add("--connections", type=int, default=10_000, help="that `memory` makes (10,000)")
    add("--workers", type=int, default=2, help="of the daemon, and for the file (2)")
    add("--rounds", type=int, default=3, help="of `speed`, whose median is reported (3)")
    add("--json", type=Path, metavar="FILE", help="also write every turn here")
    flags = parser.parse_args(arguments)
    names = flags.sections or list(SECTIONS)
    if not set(names) <= set(SECTIONS):
        parser.error(f"the sections are {', '.join(SECTIONS)}")
    tables = {}
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        data = Path(scratch, "clicks.txt")
        write_clicks(data, flags.lines)
        _seconds(_command(flags, "-d", data, "-f", data.with_name("model")))
        for name in names:
            tables[name] = SECTIONS[name](data.parent, flags)
            print(f"\n## daemon {name}\n\n{tables[name].markdown()}", flush=True)
    if flags.json:
        flags.json.write_text(json.dumps({"machine": describe()} | tables, indent=1, default=vars))
    return 0
