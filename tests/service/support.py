"""A real `mptrain serve` on loopback, and clients for it."""

import asyncio
import contextlib
import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.inference.requests import Request
from mptrain.inference.session import InferenceSession
from mptrain.service.served import ServedModel
from tests.processes import PATIENCE_SECONDS, started


class Server:
    def __init__(self, process):
        self.process = process
        line = process.stdout.readline()
        assert line, process.stderr.read()
        self.port = json.loads(line)["port"]

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)

    def raw(self, content=b""):
        channel = socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECONDS)
        channel.sendall(content)
        return channel

    def ask(self, method, path, body=None, **headers):
        with contextlib.closing(self.connect()) as connection:
            return ask(connection, method, path, body, **headers)

    def predict(self, body, **headers):
        status, answer = self.ask("POST", "/predict", body, **headers)
        assert status == 200, answer
        return answer

    def health(self):
        return self.ask("GET", "/health")[1]


def ask(connection, method, path, body=None, **headers):
    """The status and the decoded answer. A body that is no bytes is sent as JSON."""
    if not isinstance(body, bytes | None):
        body = json.dumps(body).encode()
    connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
    return decoded(connection.getresponse())


def decoded(response):
    content = response.read()
    is_json = response.headers["Content-Type"] == "application/json"
    return response.status, json.loads(content) if is_json else content


def raw_request(body):
    content = json.dumps(body).encode()
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
    return head.encode() + content


def raw_answer(channel):
    response = http.client.HTTPResponse(channel)
    response.begin()
    return decoded(response)


@contextlib.contextmanager
def serving(model, *flags, **options):
    words = ("-m", "mptrain", "serve", model, "--port", 0, "--print-json", *flags)
    with started(*words, **options) as process:
        yield Server(process)


def as_written(rows):
    """Answers with the texts that a CSV file of `predict` has."""
    return [{name: _text(cell) for name, cell in row.items()} for row in rows]


def _text(cell):
    return str(np.float32(cell)) if isinstance(cell, float) else str(cell)


def answers_of(model, uploads, **options):
    """The answers to requests that arrive together, without HTTP. A refusal is its exception."""

    async def together(served):
        return await asyncio.gather(*map(served.answer, uploads), return_exceptions=True)

    request = Request(None, ReadOptions(spelling_only=True, cached=False, **options))
    with (
        ThreadPoolExecutor(2) as readers,
        contextlib.closing(ServedModel(InferenceSession(model), request, readers)) as served,
    ):
        return asyncio.run(together(served))
