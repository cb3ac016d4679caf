"""JSON to and from bytes, and the JSON-RPC envelope."""

from typing import Any, TypeAlias

from pydantic_core import from_json, to_json

from mcpmint.errors import McpError
from mcpmint_types import JSONRPC_VERSION, PARSE_ERROR

Json: TypeAlias = dict[str, Any]
RequestId: TypeAlias = str | int

COMPLETE, INPUT_REQUIRED = "complete", "input_required"
"""Values of `resultType`."""
RETRY_KEYS = ("inputResponses", "requestState")
"""The params that a call gains when it is made again with answers."""
TRACE_KEYS = ("traceparent", "tracestate", "baggage")
"""The keys of `_meta` that carry a trace's context."""


def parse(frame: bytes | bytearray) -> Any:
    try:
        return from_json(frame, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise McpError(PARSE_ERROR, f"Parse error: {error}") from None


def encode(value: Any) -> bytes:
    """Raises ValueError for what JSON cannot hold."""
    frame = to_json(value)
    if frame.find(b"NaN") >= 0 or frame.find(b"Infinity") >= 0:
        # Most likely inside a string, but only a parse can tell.
        try:
            from_json(frame, allow_inf_nan=False)
        except ValueError:
            raise ValueError("JSON has no NaN or infinity") from None
    return frame


def is_request_id(value: object) -> bool:
    kind = type(value)
    return kind is int or kind is str or (isinstance(value, float) and value.is_integer())


def notification(method: str, params: Json | None = None) -> Json:
    message: Json = {"jsonrpc": JSONRPC_VERSION, "method": method}
    if params:
        message["params"] = params
    return message


def meta_of(body: Json) -> Json:
    """The `_meta` of params or of a result, not yet validated; empty if there is none."""
    meta = body.get("_meta")
    return meta if type(meta) is dict else {}


def with_meta(body: Json, entries: Json) -> Json:
    """A copy of params or of a result, with entries added to its `_meta`."""
    meta = body.get("_meta")
    return {**body, "_meta": {**meta, **entries} if meta else entries}
