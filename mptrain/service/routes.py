"""The HTTP interface: who may ask, how much they may send, and what each path gives."""

import hmac
import ipaddress
import logging
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError

from mptrain.errors import InputError
from mptrain.service.connections import Connections, State
from mptrain.service.messages import PNG, Answer, Refusal, Upload, json_answer
from mptrain.service.reloader import Reloader

# The bodies in memory may total so many of the largest. Small ones are never turned away for that.
HELD_BODIES = 8
SMALL_BYTES = 2**16
PATHS = "POST /predict, GET /model and GET /health"
MORE_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}

log = logging.getLogger("mptrain.service")

Handler = Callable[[web.BaseRequest], Awaitable[Answer]]


class Access(NamedTuple):
    token: bytes | None
    max_bytes: int


class Routes:
    def __init__(self, models: Reloader, connections: Connections, access: Access) -> None:
        self._models = models
        self._connections = connections
        self._access = access
        self._held_bytes = 0
        self._predicted = 0
        self._refused = 0
        self._local_host: str | None = None  # The last Host header that has passed.
        self._routes: dict[str, tuple[str, Handler]] = {
            "/predict": ("POST", self._predict),
            "/model": ("GET", self._model),
            "/health": ("GET", self._health),
        }
        self.is_stopping = False

    async def respond(self, request: web.BaseRequest) -> web.Response:
        status = HTTPStatus.OK
        try:
            answer = await self._handler_for(request)(request)
        except Exception as error:
            status, message = _described(error)
            self._refused += 1
            # Half of a surrogate pair, from a bad cell or header, cannot be written as UTF-8.
            answer = json_answer({"error": message.encode(errors="replace").decode()})
        headers = {"Content-Type": answer.content_type, **MORE_HEADERS.get(status, {})}
        response = web.Response(body=answer.content, status=status, headers=headers)
        if self.is_stopping or not request.content.is_eof():
            response.force_close()
        self._note(request, State.IDLE)
        return response

    def _handler_for(self, request: web.BaseRequest) -> Handler:
        if request.path not in self._routes:
            raise Refusal(HTTPStatus.NOT_FOUND, f"this service has {PATHS}")
        method, handler = self._routes[request.path]
        if request.method.replace("HEAD", "GET") != method:
            raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"this service has {PATHS}")
        return handler

    def _note(self, request: web.BaseRequest, state: State) -> None:
        if connection := self._connections.open.get(request.transport):
            connection.enter(state)

    def _has_access(self, request: web.BaseRequest) -> bool:
        """Without a token, a page in a browser could reach us by a name that its owner resolves."""
        if token := self._access.token:
            scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
            is_same = hmac.compare_digest(given.strip().encode(errors="replace"), token)
            return is_same and scheme.lower() == "bearer"
        host = request.headers.get(hdrs.HOST)
        if host is not None and host != self._local_host:
            if not _is_local(host):
                return False
            self._local_host = host
        return True

    def _check_access(self, request: web.BaseRequest) -> None:
        if self._has_access(request):
            return
        if self._access.token:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "send the header Authorization: Bearer TOKEN")
        raise Refusal(
            HTTPStatus.FORBIDDEN,
            "the Host header must be localhost or its address, unless serve has a --token-file",
        )

    async def _health(self, request: web.BaseRequest) -> Answer:
        """A load balancer has no token, and gets only the status."""
        state: dict[str, object] = {"status": "stopping" if self.is_stopping else "ok"}
        if self._has_access(request):
            state |= self._models.state()
            state |= {"predicted": self._predicted, "refused": self._refused}
            state["connections"] = len(self._connections.open)
        return json_answer(state)

    async def _model(self, request: web.BaseRequest) -> Answer:
        self._check_access(request)
        return json_answer(self._models.current.describe())

    async def _predict(self, request: web.BaseRequest) -> Answer:
        self._check_access(request)
        self._check_size(request.content_length or 0)
        self._note(request, State.RECEIVING)
        if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue":  # As curl sends.
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0  # The answer has not begun.
        pieces = []
        size = 0
        try:
            while not request.content.at_eof():
                pieces.append(await request.content.readany())
                size += len(pieces[-1])
                self._held_bytes += len(pieces[-1])
                self._check_size(size)
            self._note(request, State.WORKING)
            wants_image = PNG in request.headers.get(hdrs.ACCEPT, "")
            charset = request.charset and request.charset.lower()
            upload = Upload(b"".join(pieces), request.content_type, charset, wants_image)
            pieces.clear()
            answer = await self._models.answer(upload)
        finally:
            self._held_bytes -= size
        self._predicted += 1
        return answer

    def _check_size(self, size: int) -> None:
        most = self._access.max_bytes
        if size > most:
            raise Refusal(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"the request has over {most:,} bytes: send less, or raise serve's --max-mb",
            )
        if size > SMALL_BYTES and self._held_bytes > HELD_BODIES * most:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "too many large requests at once")


def _is_local(host: str) -> bool:
    name = host.lower().rpartition(":")[0] if ":" in host.rpartition("]")[2] else host.lower()
    try:
        return ipaddress.ip_address(name.strip("[]")).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


def _described(error: Exception) -> tuple[HTTPStatus, str]:
    if isinstance(error, Refusal):
        return error.status, str(error)
    if isinstance(error, InputError):
        return HTTPStatus.BAD_REQUEST, " ".join(str(error).splitlines())
    if isinstance(error, ConnectionError | HttpProcessingError | web.RequestPayloadError):
        return HTTPStatus.BAD_REQUEST, "the request's body is cut short or damaged"
    log.error(f"a request failed: {error!r}")
    return HTTPStatus.INTERNAL_SERVER_ERROR, "the service failed: see its log"
