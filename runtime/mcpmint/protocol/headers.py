"""The HTTP headers of the protocol, for both sides: their names, and the values that mirror a message."""

from __future__ import annotations

import re
from base64 import b64decode, b64encode
from typing import TYPE_CHECKING, Any, TypeAlias

from mcpmint.errors import McpError
from mcpmint_types import HEADER_MISMATCH

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.protocol.tables import MethodTable


HeaderParams: TypeAlias = "Mapping[str, tuple[str, ...]]"
"""What `mcpmint.protocol.header_params.header_params` finds in a tool's schema."""

# Lower case, as ASGI gives them.
VERSION = "mcp-protocol-version"
SESSION = "mcp-session-id"
METHOD = "mcp-method"
NAME = "mcp-name"
PARAM_PREFIX = "mcp-param-"
LAST_EVENT_ID = "last-event-id"

JSON = "application/json"
EVENT_STREAM = "text/event-stream"

_OPEN, _CLOSE = "=?base64?", "?="
_DECIMAL = re.compile(r"(-?[0-9]+)(?:\.0+)?")


def mirrored(table: MethodTable, method: str, params: Json, header_params: HeaderParams) -> Iterator[tuple[str, Any]]:
    """Each header that mirrors this request, with the value in the body; None where there must be no such header.

    `header_params` are those of the tool that is called, and empty for any other request.
    """
    yield METHOD, method
    field = table.row(method, "request").name_field
    if field is not None:
        yield NAME, _scalar_at(params, (field,))
    if header_params:
        yield from _mirrored_arguments(params, header_params)


def mismatch(header: str, headers: Mapping[str, str]) -> McpError:
    problem = "does not match the body" if header in headers else "is missing"
    return McpError(HEADER_MISMATCH, f"Header mismatch: {header} {problem}")


def _scalar_at(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str | int | float) else None


def encode_value(value: str | float) -> str:
    """A string, number or boolean as a header carries it: in base64 unless it would arrive unchanged."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str):
        return str(int(value) if value == int(value) else value)
    if value.isascii() and value.isprintable() and value == value.strip() and not _is_wrapped(value):
        return value
    return f"{_OPEN}{b64encode(value.encode()).decode()}{_CLOSE}"


def decode_value(header: str) -> str:
    """The text that a header stands for. Raises ValueError for bad base64, bad UTF-8 or a character not allowed."""
    if _is_wrapped(header):
        return b64decode(header[len(_OPEN) : -len(_CLOSE)], validate=True).decode()
    if not (header.isascii() and header.replace("\t", " ").isprintable()):
        raise ValueError("a header may hold only visible ASCII characters")
    return header


def agrees(header: str | None, value: str | float | None) -> bool:
    """Whether a header as received says what the body says. A malformed one agrees with nothing."""
    if header is None or value is None:
        return header is value
    try:
        text = decode_value(header.strip(" \t"))
        if isinstance(value, str):
            return text == value
        if not isinstance(value, bool) and (number := _DECIMAL.fullmatch(text)):
            return int(number[1]) == value
        return text == encode_value(value)
    except (ValueError, OverflowError):
        return False


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _is_wrapped(text: str) -> bool:
    return text.startswith(_OPEN) and text.endswith(_CLOSE, len(_OPEN))


def wrong_param_header(headers: Mapping[str, str], params: Json, header_params: HeaderParams) -> str | None:
    """The name of the first `Mcp-Param-` header that does not say what the tool's arguments say."""
    mirrors = _mirrored_arguments(params, header_params)
    return next((name for name, value in mirrors if not agrees(headers.get(name), value)), None)


def _mirrored_arguments(params: Json, header_params: HeaderParams) -> Iterator[tuple[str, Any]]:
    for name, path in header_params.items():
        yield PARAM_PREFIX + name.lower(), _scalar_at(params.get("arguments"), path)
