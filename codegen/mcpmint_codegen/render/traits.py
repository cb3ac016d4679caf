"""The attributes of a generated `Revision`: the distilled traits, and those that follow from the definitions."""

from dataclasses import asdict
from typing import get_origin, get_type_hints

from ..spec import Spec, Traits, walk
from .text import listing, literal

MEANINGS = {
    "handshake": "A connection opens with `initialize`.",
    "request_terms": "Each request carries its revision, the client's capabilities and its log level in `_meta`.",
    "server_requests": "A server may send requests of its own. If not, it asks its questions inside a result.",
    "result_types": "Each result says what kind it is in `resultType`.",
    "result_server_info": "Each result names its server in `_meta`.",
    "listen_streams": "A client hears of changes only by `subscriptions/listen`.",
    "batches": "Messages may travel together in a JSON array.",
    "streamable_http": "It defines the Streamable HTTP transport.",
    "http_sessions": "Over HTTP, requests belong to a session, and a call outlives the connection that began it.",
    "routing_headers": "An HTTP request mirrors its method, its name and marked arguments in headers.",
    "version_header": "An HTTP request states its revision in `MCP-Protocol-Version`.",
    "sse_priming": "A server may close an event stream early, for the client to resume.",
    "resource_not_found": "The error code for a resource that does not exist.",
    "reserved_codes": "The `least` and `most` of the error codes that only the spec may define.",
    "implied": "What each capability stands for when it is declared empty.",
    "rewritten": "Some messages have another form on the wire than in the merged types.",
    "anonymous_errors": "An error response may leave out its id.",
    "flags": "The capabilities whose value is a boolean. All others are objects.",
}


def trait_hints() -> dict[str, str]:
    hints = get_type_hints(Traits)
    own = {
        name: str(hint).replace("dict", "Mapping") if get_origin(hint) else hint.__name__
        for name, hint in hints.items()
    }
    return own | {"rewritten": "bool", "anonymous_errors": "bool", "flags": "frozenset[str]"}


def trait_arguments(spec: Spec, indent: int, rewritten: bool = False) -> list[str]:
    values = asdict(spec.traits) | {"rewritten": rewritten, "anonymous_errors": _has_anonymous_errors(spec)}
    flags = listing(map(literal, _flags(spec)), "[", "]", indent + 4)
    margin = " " * indent
    return [
        *(f"{name}={literal(value)}" for name, value in values.items()),
        f"flags=frozenset(\n{margin}    {flags},\n{margin})" if flags != "[]" else "flags=frozenset()",
    ]


def _has_anonymous_errors(spec: Spec) -> bool:
    """Whether an error response may leave out its id."""
    response = spec.definitions.get("JSONRPCErrorResponse") or spec.definitions.get("JSONRPCError")
    return response is not None and "id" not in response.get("required", ())


def _flags(spec: Spec) -> list[str]:
    """The capabilities of either side whose value is a boolean. All others are objects."""
    sides = (spec.definitions.get(side, {}) for side in ("ClientCapabilities", "ServerCapabilities"))
    return sorted({path[1:] for side in sides for path, schema in walk(side) if schema.get("type") == "boolean"})
