"""JSON to and from bytes, and the JSON-RPC envelope."""

import json
import math
import re
from typing import Any, TypeAlias

import orjson
from pydantic_core import from_json, to_json

from mcpmint.errors import McpError, TooManyValues
from mcpmint_types import JSONRPC_VERSION, PARSE_ERROR

Json: TypeAlias = dict[str, Any]
RequestId: TypeAlias = str | int

RETRY_KEYS = ("inputResponses", "requestState")
"""The params that a call gains when it is made again with answers."""
TRACE_KEYS = ("traceparent", "tracestate", "baggage")
"""The keys of `_meta` that carry a trace's context."""

ONLY_JSON_TYPES = orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
"""Has orjson refuse what it might write otherwise than pydantic does."""

SHORT_FRAME = 4096
FEW_VALUES = 50
LONG_KEY = 1000
LONG_INTEGER = 10**40
_NOT_BEFORE_A_VALUE = bytes(set(range(256)) - set(b",[{"))
_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_HALF_EMOJI = re.compile(
    rb"%b(?!%b)|%b(?<!%b)|\xf0\x9f[\x80-\xbf]?+(?![\x80-\xbf])" % (_HIGH, _LOW, _LOW, _HIGH + _LOW)
)
"""What is left of a character where a string was cut: one surrogate's escape, or the first bytes of an emoji."""


def parse(frame: bytes | bytearray, max_values: int | None = None) -> Any:
    """Parse JSON, or raise McpError. Half an emoji in a string reads as U+FFFD.

    Give `max_values` for a peer's input, since values cost far more than their bytes.
    """
    # A value takes at least a byte, so a small frame needs no counting.
    if max_values is None or len(frame) <= max_values:
        return _from_json(frame)
    if _has_more_values(frame, max_values) or count_values(value := _from_json(frame)) > max_values:
        raise TooManyValues(max_values)
    return value


def _from_json(frame: bytes | bytearray) -> Any:
    try:
        return from_json(frame, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        if (whole := without_half_emoji(frame)) is not None:
            return _from_json(whole)
        raise McpError(PARSE_ERROR, f"Parse error: {error}") from None


def without_half_emoji(frame: bytes | bytearray) -> bytes | None:
    """The frame with U+FFFD for each half of a character, or None if it has none."""
    # Once escaped backslashes are spelt another way, each backslash begins an escape.
    whole, halves = _HALF_EMOJI.subn("\ufffd".encode(), bytes(frame).replace(b"\\\\", b"\\u005c"))
    return whole if halves else None


def _has_more_values(frame: bytes | bytearray, limit: int) -> bool:
    """Counts without parsing. Each value but the outermost follows a comma or an opening bracket."""
    if len(frame.translate(None, _NOT_BEFORE_A_VALUE)) < limit:
        return False
    # Those may be inside strings. Once the escapes are gone, every quote starts or ends one.
    text = bytes(frame).replace(b"\\\\", b"").replace(b'\\"', b"")
    if text.count(b'"') > 4 * limit:  # A value has at most four: its own and its key's.
        return True
    bare = b"0".join(text.split(b'"')[::2]).translate(None, b" \t\r\n")
    return len(bare.translate(None, _NOT_BEFORE_A_VALUE)) - bare.count(b"[]") - bare.count(b"{}") >= limit


def count_values(value: Any) -> int:
    """The number of values, plus the characters of each very long key or integer.

    A validator copies a key into every error below it, and arithmetic on an integer is quadratic in its digits.
    """
    weight, level = 0, [value]
    while level:
        weight += len(level)
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is dict:
                below += item.values()
                for key in item:
                    if len(key) > LONG_KEY:
                        weight += len(key)
            elif kind is list:
                below += item
            elif kind is int and abs(item) >= LONG_INTEGER:
                weight += int(math.log10(abs(item)))
        level = below
    return weight


class NotFinite(ValueError):
    def __init__(self) -> None:
        super().__init__("JSON has no NaN or infinity")


class _WrittenObject(dict[str, Any]):
    __slots__ = ("json",)


class _WrittenArray(list[Any]):
    __slots__ = ("json",)


def with_json(data: Any, text: str) -> Any:
    """JSON data that `encode` need not write again, since `text` is its JSON. It must not be changed afterwards."""
    if type(data) not in (dict, list):
        return data
    written: Any = _WrittenObject(data) if type(data) is dict else _WrittenArray(data)
    written.json = text
    return written


def without_json(data: Any) -> Any:
    """Undo `with_json`."""
    return data.copy() if type(data) in (_WrittenObject, _WrittenArray) else data


def encode(value: Any) -> bytes:
    """Encode a value as JSON, with `valid_text` for its strings. Raises ValueError for what JSON cannot hold."""
    try:
        return encode_strictly(value)
    except ValueError as error:
        try:
            text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        except (ValueError, TypeError, RecursionError):
            raise error from None
        if (mended := valid_text(text)) is text:
            raise
        return mended.encode()


def encode_strictly(value: Any) -> bytes:
    """Like `encode`, but invalid text raises ValueError too. A request must not name another file than was meant."""
    try:
        frame = orjson.dumps(value, _fragment, ONLY_JSON_TYPES)
    except TypeError:  # pydantic is slower, but also writes integers beyond 64 bits, models and keys that are no text.
        frame = to_json(value)
        refuse_non_finite(frame)
        return frame
    # orjson writes NaN as null. A long frame mostly has a few long strings, so its values are quicker to search.
    if (len(frame) > SHORT_FRAME or frame.find(b"null") >= 0) and _holds_non_finite(value, frame):
        raise NotFinite
    return frame


def _fragment(value: Any) -> orjson.Fragment:
    if type(value) not in (_WrittenObject, _WrittenArray):
        raise TypeError
    return orjson.Fragment(value.json)


def _holds_non_finite(value: Any, frame: bytes) -> bool:
    level = [value]
    while level and (len(level) <= FEW_VALUES or b"null" in frame):
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is dict:
                below += item.values()
            elif kind is list or kind is tuple:
                below += item
            elif kind is float and not math.isfinite(item):
                return True
        level = below
    return False


def refuse_non_finite(frame: bytes) -> None:
    """Raise NotFinite if pydantic has written NaN or infinity."""
    if b"NaN" in frame or b"Infinity" in frame:  # Only parsing tells whether the word is inside a string.
        try:
            from_json(frame, allow_inf_nan=False)
        except ValueError:
            raise NotFinite from None


def valid_text(text: str) -> str:
    """Put U+FFFD for each half of a surrogate pair, which file names and cut strings can hold and UTF-8 cannot."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def copied(value: Any) -> Any:
    """A deep copy of JSON data."""
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return [*map(copied, value)] if type(value) is list else value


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
