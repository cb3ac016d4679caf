"""HTTP failures as errors. They name only the origin: a path, a query or a header may hold a secret."""

from __future__ import annotations

import re
from http.client import responses
from typing import TYPE_CHECKING

import aiohttp

from mcpmint.errors import MAX_QUOTED, ConnectionClosed, HttpError, ProtocolError, Rejected, TransportError, printable
from mcpmint.protocol import headers as names

if TYPE_CHECKING:
    from yarl import URL

REJECTIONS = (400, 404, 405, 406, 415, 422)
"""What a server of another era or transport may say to a message that it does not expect."""
SHORTEST_SECRET = 6

_PUBLIC_HEADERS = (
    *("accept", "accept-encoding", "content-length", "content-type", "host", "user-agent"),
    *(names.METHOD, names.NAME, names.VERSION),
)


class HttpRejected(HttpError, Rejected):
    pass


def network_error(error: Exception, url: URL) -> TransportError:
    """Most of aiohttp's errors quote the URL, the headers or the response, so their text is not passed on."""
    where = url.origin()
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return HttpError(f"The proxy answered HTTP {error.status} when asked for {where}", error.status)
    if isinstance(error, aiohttp.ClientConnectorError):
        through = " through the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        return TransportError(f"Cannot connect to {where}{through}: {error.os_error}")
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return TransportError(f"Cannot connect to {where}: timed out")
    if isinstance(error, TimeoutError):
        return TransportError(f"{where} did not answer in time")
    if isinstance(error, aiohttp.ClientResponseError):
        return TransportError(f"{where} did not answer with valid HTTP")
    return ConnectionClosed(f"The connection to {where} broke ({type(error).__name__})")


def status_error(response: aiohttp.ClientResponse, body: bytes, note: str = "") -> HttpError:
    status = response.status
    text = f"{response.url.origin()} answered HTTP {status} {responses.get(status, '')}".rstrip() + note
    if body and response.content_type != "text/html":
        text += f": {_quote(body, response)}"
    return (HttpRejected if status in REJECTIONS else HttpError)(text, status)


def too_large(limit: int) -> ProtocolError:
    return ProtocolError(f"The server sent a message of more than {limit} bytes (Limits.message_bytes)")


def _quote(body: bytes, response: aiohttp.ClientResponse) -> str:
    """The start of what the server says, less anything that it may have echoed from the request."""
    url, sent = response.url, response.request_info.headers
    values = [value for name, value in sent.items() if name.lower() not in _PUBLIC_HEADERS]
    secrets = {*url.parts, *url.raw_parts, *url.query.values(), *re.split("[&=]", url.raw_query_string), *values}
    secrets.update(word for value in values for word in re.split("[ ;=]", value)[1:])
    text = body.decode(errors="replace")
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return printable(text[:MAX_QUOTED]).strip()
