"""What can still be told of a frame that cannot be read, so that no call is left waiting for it."""

import json
import re

from mcpmint.wire import RequestId

EDGE = 512
"""Bytes that are looked at, at each end of a frame."""

# Before the first nested value and after the last, all members are the envelope's own.
_OPENING = re.compile(rb"\s*\{([^{\[]*)")
_CLOSING = re.compile(rb"[^}\]]*\}\s*$")
_ID = re.compile(rb'(?<!\\)"id"\s*:\s*(?:(-?\d{1,20})|"([ !#-\[\]-~]*)")\s*[,}]')
_OUTCOME = re.compile(rb'(?<!\\)"(?:result|error)"\s*:')


def skim(head: bytes, tail: bytes) -> tuple[RequestId | None, bool]:
    """The id of a message, if it stands near one of these two ends; and whether the message is a response."""
    opening, closing = _OPENING.match(head), _CLOSING.search(tail)
    if opening is None:
        return None, False
    found = _ID.search(opening[1]) or (closing and _ID.search(closing[0]))
    request_id = None if not found else int(found[1]) if found[1] else found[2].decode()
    return request_id, _OUTCOME.search(opening[1]) is not None


def is_grammatical(frame: bytes) -> bool:
    """Whether it is JSON after all, though past our parser: too deep, say, or with half of a surrogate pair."""
    constants: list[str] = []
    try:
        json.loads(frame.decode(), parse_constant=constants.append, parse_int=len)
    except RecursionError:
        return True
    except ValueError:
        return False
    return not constants
