"""Recovers the id of a message that cannot be parsed, so that no call is left waiting for it."""

import json
import re

from mcpmint.errors import McpError
from mcpmint.jsonrpc.codec import RequestId, is_request_id, parse

EDGE_BYTES = 512
"""Bytes that are looked at, at each end of a frame."""

# Before the first nested value and after the last, all members are the envelope's own.
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_MEMBER = re.compile(rb"\s*(%b)\s*:\s*(%b|[-+.\w]+)\s*" % (_STRING, _STRING))
_OPENING = re.compile(rb"\s*\{(?P<members>(?:%b[,}])*)\s*(?P<next>%b|)" % (_MEMBER.pattern, _STRING))
_CLOSING = re.compile(rb"(?:,%b)+\}\s*$" % _MEMBER.pattern)


def recover_id(head: bytes, tail: bytes) -> tuple[RequestId | None, bool]:
    """The id of a message, if it stands near one of these two ends; and whether the message is a response."""
    opening, closing = _OPENING.match(head), _CLOSING.search(tail)
    if opening is None:
        return None, False
    members = dict(_MEMBER.findall((closing[0] if closing else b"") + opening["members"]))
    is_response = not {b'"result"', b'"error"'}.isdisjoint([*members, opening["next"]])
    try:
        request_id = parse(members.get(b'"id"', b"null"))
    except McpError:
        request_id = None
    return request_id if is_request_id(request_id) else None, is_response


def is_valid_json(frame: bytes) -> bool:
    """Whether a frame that our parser refused is valid JSON: too deep, say, or with half of a surrogate pair."""
    constants: list[str] = []
    try:
        json.loads(frame.decode(), parse_constant=constants.append, parse_int=len)
    except RecursionError:
        return True
    except ValueError:
        return False
    return not constants
