"""One HTTP request, as ASGI hands it over, and the responses that are sent whole."""

from __future__ import annotations

import asyncio
from codecs import BOM_UTF8
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from mcpmint.errors import InvalidRequest, McpError
from mcpmint.transports.headers import EVENT_STREAM, JSON, media_type
from mcpmint.waiting import at_most
from mcpmint.wire import encode, is_request_id, parse
from mcpmint_types import JSONRPC_VERSION

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, MutableMapping, Sequence

    from mcpmint.auth import ServerAuth
    from mcpmint.limits import Limits
    from mcpmint.principal import Principal

    Scope: TypeAlias = MutableMapping[str, Any]
    Receive: TypeAlias = Callable[[], Awaitable[Scope]]
    Send: TypeAlias = Callable[[Scope], Awaitable[None]]
    Headers: TypeAlias = Sequence[tuple[bytes, bytes]]

LINGER_SECONDS = 2.0
CLOSE = ((b"connection", b"close"),)
RETRY_SOON = ((b"retry-after", b"1"),)
_JSON_TYPE = (b"content-type", JSON.encode())


class Refused(Exception):
    """Ends a request with an HTTP status and a JSON-RPC error. Nothing has run."""

    def __init__(self, status: int, error: McpError | str, headers: Headers = ()) -> None:
        self.status = status
        self.error = InvalidRequest(error) if isinstance(error, str) else error
        self.headers = headers


class Request:
    principal: Principal | None = None
    message: Any = None
    """The parsed body."""
    added: Headers = ()
    """Headers for whatever response is sent."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, limits: Limits, guard: ServerAuth | None) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.limits = limits
        self.guard = guard
        pairs = scope["headers"]
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in pairs}
        if len(self.headers) < len(pairs):
            self.headers = _joined(pairs)

    @property
    def address(self) -> str:
        """Empty on a Unix socket."""
        client = self.scope.get("client")
        return str(client[0]) if client else ""

    def accepts(self, kind: str) -> bool:
        return kind in _acceptable(self.headers.get("accept", "*/*"))

    async def read_message(self) -> None:
        headers, limits = self.headers, self.limits
        content_type = headers.get("content-type", "")
        if content_type != JSON and media_type(content_type) != JSON:
            raise Refused(415, f"Content-Type must be {JSON}")
        if "content-encoding" in headers and headers["content-encoding"].lower() != "identity":
            raise Refused(415, "The body must not be compressed")
        length = headers.get("content-length", "")
        if length.isdecimal() and float(length) > limits.message_bytes:
            raise self._too_large()

        body = bytearray()
        try:
            async with asyncio.timeout(limits.transfer):
                await self._read(body)
        except TimeoutError:
            raise Refused(408, f"The body took over {limits.transfer:g} s (limits.transfer)", CLOSE) from None
        if body.startswith(BOM_UTF8):
            del body[: len(BOM_UTF8)]
        try:
            self.message = parse(body)
        except McpError as error:
            raise Refused(400, error) from None

    async def _read(self, body: bytearray) -> None:
        while True:
            event = await self.receive()
            if event["type"] != "http.request":
                raise Refused(400, "The connection closed before the body ended")
            body += event.get("body", b"")
            if len(body) > self.limits.message_bytes:
                raise self._too_large()
            if not event.get("more_body"):
                return

    def _too_large(self) -> Refused:
        return Refused(413, f"The body is over {self.limits.message_bytes} bytes (limits.message_bytes)", CLOSE)

    async def _linger(self) -> None:
        """Closing a connection with input unread resets it, and a client that is still sending loses the response."""
        async with at_most(LINGER_SECONDS):
            while (await self.receive()).get("more_body"):
                pass

    async def respond(self, status: int, headers: Headers = (), body: bytes = b"") -> None:
        await self.send({"type": "http.response.start", "status": status, "headers": [*headers, *self.added]})
        if status == 413:
            await self.send({"type": "http.response.body", "body": body, "more_body": True})
            await self._linger()
            body = b""
        await self.send({"type": "http.response.body", "body": body})

    def respond_json(self, status: int, body: bytes, headers: Headers = ()) -> Awaitable[None]:
        return self.respond(status, (_JSON_TYPE, (b"content-length", b"%d" % len(body)), *headers), body)

    def accepted(self) -> Awaitable[None]:
        return self.respond(202, ((b"content-length", b"0"),))

    def refuse(self, refusal: Refused) -> Awaitable[None]:
        reply: dict[str, Any] = {"jsonrpc": JSONRPC_VERSION, "error": refusal.error.to_wire()}
        if is_request(self.message) and is_request_id(self.message["id"]):
            reply["id"] = self.message["id"]
        return self.respond_json(refusal.status, encode(reply), refusal.headers)


def is_request(message: Any) -> bool:
    return type(message) is dict and "method" in message and "id" in message


def params_of(message: Any) -> dict[str, Any]:
    """The params of a message that is not yet validated; empty if there are none to read."""
    params = message.get("params") if type(message) is dict else None
    return params if type(params) is dict else {}


def _joined(pairs: Headers) -> dict[str, str]:
    """A repeated header is a list, so it never passes for the one value that a proxy may have routed by."""
    values: dict[bytes, list[bytes]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return {name.decode("latin-1"): b", ".join(each).decode("latin-1") for name, each in values.items()}


@lru_cache(maxsize=64)
def _acceptable(accept: str) -> frozenset[str]:
    """Which of our two types an Accept header allows. The most specific range decides."""
    ranges = {}
    for item in accept.lower().split(","):
        weight = item.partition("q=")[2].partition(";")[0].strip()
        ranges[media_type(item)] = not weight or bool(weight.strip("0."))
    return frozenset(
        kind
        for kind in (JSON, EVENT_STREAM)
        if ranges.get(kind, ranges.get(kind.split("/")[0] + "/*", ranges.get("*/*", False)))
    )
