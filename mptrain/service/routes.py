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

log = logging.getLogger("mptrain.service")

Handler = Callable[[web.Request], Awaitable[Answer]]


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
        self.is_stopping = False

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_post("/predict", self._guarded(self._predict))
        app.router.add_get("/model", self._guarded(self._model))
        app.router.add_get("/health", self._guarded(self._health))
        app.router.add_route("*", "/{path:.*}", self._guarded(self._other))
        return app

    def _guarded(self, handler: Handler) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def respond(request: web.Request) -> web.Response:
            status = HTTPStatus.OK
            try:
                answer = await handler(request)
            except Exception as error:
                status, message = _described(error)
                self._refused += 1
                # Half of a surrogate pair, from a bad cell or header, cannot be written as UTF-8.
                answer = json_answer({"error": message.encode(errors="replace").decode()})
            response = web.Response(
                body=answer.content, status=status, content_type=answer.content_type
            )
            if status is HTTPStatus.UNAUTHORIZED:
                response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
            if status is HTTPStatus.SERVICE_UNAVAILABLE:
                response.headers[hdrs.RETRY_AFTER] = "1"
            if self.is_stopping or not request.content.is_eof():
                response.force_close()
            self._note(request, State.IDLE)
            return response

        return respond

    def _note(self, request: web.Request, state: State) -> None:
        if connection := self._connections.open.get(request.transport):
            connection.enter(state)

    def _has_access(self, request: web.Request) -> bool:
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

    def _check_access(self, request: web.Request) -> None:
        if self._has_access(request):
            return
        if self._access.token:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "send the header Authorization: Bearer TOKEN")
        raise Refusal(
            HTTPStatus.FORBIDDEN,
            "the Host header must be localhost or its address, unless serve has a --token-file",
        )

    async def _health(self, request: web.Request) -> Answer:
        """A load balancer has no token, and gets only the status."""
        state: dict[str, object] = {"status": "stopping" if self.is_stopping else "ok"}
        if self._has_access(request):
            state |= self._models.state()
            state |= {"predicted": self._predicted, "refused": self._refused}
            state["connections"] = len(self._connections.open)
        return json_answer(state)

    async def _model(self, request: web.Request) -> Answer:
        self._check_access(request)
        return json_answer(self._models.current.describe())

    async def _other(self, request: web.Request) -> Answer:
        is_known = request.path in ("/predict", "/model", "/health")
        status = HTTPStatus.METHOD_NOT_ALLOWED if is_known else HTTPStatus.NOT_FOUND
        raise Refusal(status, f"this service has {PATHS}")

    async def _predict(self, request: web.Request) -> Answer:
        self._check_access(request)
        self._check_size(request.content_length or 0)
        self._note(request, State.RECEIVING)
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
