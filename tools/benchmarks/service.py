"""Single rows over HTTP, beside CatBoost behind FastAPI and uvicorn; and a long run with reloads.

Each server is one process on loopback. The clients share this process, and each sends its next
request as soon as it has an answer.
"""

import contextlib
import csv
import itertools
import json
import os
import selectors
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil

from tools.benchmarks.reading import ROOT
from tools.benchmarks.table import Table

TABLE = "mlc_churn"
ROWS = 1000
CLIENTS = (1, 8, 64)
TURNS = 5
TURN_REQUESTS = 3000
RELOADS = 20
PATIENCE_SECONDS = 120
MPTRAIN = (sys.executable, "-m", "mptrain")


def http_request(row):
    body = json.dumps([row]).encode()
    head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def exchange(port, requests, clients, count):
    """Yields the row's number, the seconds and the body of each of `count` requests."""
    numbers = (number % len(requests) for number in range(count))
    with selectors.DefaultSelector() as selector, contextlib.ExitStack() as stack:

        def send(channel, state):
            if (number := next(numbers, None)) is not None:
                state[:] = number, time.perf_counter(), b""
                channel.sendall(requests[number])

        for _ in range(clients):
            channel = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            send(channel, selector.register(channel, selectors.EVENT_READ, []).data)
        while count:
            ready = selector.select(PATIENCE_SECONDS)
            if not ready:
                raise RuntimeError("the server does not answer")
            for key, _ in ready:
                if not (piece := key.fileobj.recv(2**16)):
                    raise RuntimeError("the server has dropped a request")
                key.data[2] += piece
                number, began, received = key.data
                head, _, body = received.partition(b"\r\n\r\n")
                if not body.rstrip().endswith((b"}]", b'"}')):
                    continue
                if not head.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(f"the server has refused a request: {received}")
                yield number, time.perf_counter() - began, body
                count -= 1
                send(key.fileobj, key.data)


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(list(map(str, command)), cwd=ROOT, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def our_server(run):
    command = [*MPTRAIN, "serve", run, "--port", 0, "--quiet", "--print-json"]
    with running(command, stdout=subprocess.PIPE) as process:
        yield process, json.loads(process.stdout.readline())["port"]


@contextlib.contextmanager
def peer_server(frame, targets, folder):
    import catboost

    texts = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    trees = catboost.CatBoostClassifier(cat_features=texts, verbose=0, allow_writing_files=False)
    trees.fit(frame, targets).save_model(folder / "trees.cbm")
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        number = listener.fileno()
        command = [sys.executable, "-m", "tools.benchmarks.service_peer", folder / "trees.cbm"]
        with running([*command, number], pass_fds=[number]):
            yield listener.getsockname()[1]


def trained(path, target, run, *flags):
    """Trains a run, and gives what `predict` writes for the first rows."""
    train = [*MPTRAIN, "train", "--data", path, "--target", target, "--out", run, *flags]
    for command in (train, [*MPTRAIN, "predict", run, "--data", path]):
        done = subprocess.run(
            [*map(str, command), "--quiet"], cwd=ROOT, check=True, capture_output=True, text=True
        )
    rows = itertools.islice(csv.DictReader(done.stdout.splitlines()), ROWS)
    return [[{k: v if k == "prediction" else float(v) for k, v in row.items()}] for row in rows]


def race(ports, requests, expected):
    table = Table(
        f"One row of {TABLE} in each request. Medians of {TURNS} turns of {TURN_REQUESTS:,} "
        "requests, which the servers take in turn. `unequal` counts answers unlike `predict`'s."
    )
    for clients in CLIENTS:
        turns = {f"{name} {unit}": [] for name in ports for unit in ("a second", "99%, ms")}
        unequal = 0
        for _ in range(TURNS + 1):
            for name, port in ports.items():
                began = time.perf_counter()
                answers = list(exchange(port, requests, clients, TURN_REQUESTS))
                turns[f"{name} a second"].append(len(answers) / (time.perf_counter() - began))
                seconds = [own for _, own, _ in answers]
                turns[f"{name} 99%, ms"].append(1000 * float(np.quantile(seconds, 0.99)))
                if name == "mptrain":
                    unequal += sum(json.loads(body) != expected[row] for row, _, body in answers)
        medians = {key: statistics.median(own[1:]) for key, own in turns.items()}  # One warms up.
        ratio = medians["mptrain a second"] / medians["CatBoost a second"]
        table.add({"clients": clients, **medians, "ratio": ratio, "unequal": unequal}, turns)
    return table


def endurance(server, port, run, models, requests, count):
    """`models` has two files, each with its predictions. They take turns as the run's best."""
    table = Table(
        f"{max(CLIENTS)} clients, and {RELOADS} reloads that change between two models. A lost or "
        "refused request would end the run. `unequal` counts answers that are of neither model."
    )
    files = itertools.cycle(models)
    from_each = dict.fromkeys(models, 0)
    unequal = 0
    began = time.perf_counter()
    answers = exchange(port, requests, max(CLIENTS), count)
    for done, (row, _, body) in enumerate(answers, 1):
        answer = json.loads(body)
        givers = [file for file, expected in models.items() if answer == expected[row]]
        unequal += not givers
        for file in givers:
            from_each[file] += 1
        if done % (count // RELOADS) == count // RELOADS // 2:
            os.replace(shutil.copy(next(files), run / "next"), run / "best.safetensors")
            server.send_signal(signal.SIGHUP)
        if done % (count // 5) == 0:
            row = {"requests": f"{done:,}", "seconds": time.perf_counter() - began}
            row |= {f"of model {n}": f"{own:,}" for n, own in enumerate(from_each.values(), 1)}
            size = psutil.Process(server.pid).memory_info().rss / 1e6
            table.add(row | {"unequal": unequal, "MB": size})
    return table


def measure(flags, folder):
    """`flags.requests` is the length of the long run; with 0, there is none."""
    path = flags.data / "tables14" / f"{TABLE}.csv"
    target = json.loads(path.with_name("tasks.json").read_text("utf-8"))[TABLE]["target"]
    frame = pd.read_csv(path)
    targets = frame.pop(target)
    requests = list(map(http_request, frame[:ROWS].to_dict("records")))
    run = folder / "served"
    expected = trained(path, target, run)
    with our_server(run) as (server, port):
        with peer_server(frame, targets, folder) as peer_port:
            tables = [race({"mptrain": port, "CatBoost": peer_port}, requests, expected)]
        if flags.requests:
            other = trained(path, target, folder / "other", "--seed", 1)
            first = shutil.copy(run / "best.safetensors", folder / "first.safetensors")
            models = {folder / "other" / "best.safetensors": other, first: expected}
            tables.append(endurance(server, port, run, models, requests, flags.requests))
    return tables
