"""Tolerant reading of what a peer sends.

A content block of an unknown type needs no repair: the merged types keep it in its place as `UnknownContent`, and
shaping gives it a readable stand-in if it is sent on.
"""

from __future__ import annotations

import logging
from typing import Any, TypeVar

from pydantic import ValidationError

from mcpmint_types import Method

P = TypeVar("P")
R = TypeVar("R")

logger = logging.getLogger("mcpmint")

# A peer chooses how many items are malformed; it does not get to choose how long the log is.
MAX_WARNINGS = 10
NO_CACHING = {"ttlMs": 0, "cacheScope": "private"}
HINT_PATHS = [(key,) for key in NO_CACHING]


def read_params(method: Method[P, Any], value: Any) -> P:
    """Absent or null params read as empty ones."""
    return method.read_params({} if value is None else value)


def read_result(method: Method[Any, R], value: Any) -> R:
    """A malformed item of a list result is left out, with a warning, and an unusable cache hint means "do not keep".

    Any other fault raises ValidationError.
    """
    try:
        return method.read_result(value)
    except ValidationError as error:
        if method.cacheable and any(problem["loc"][:1] in HINT_PATHS for problem in error.errors()):
            return read_result(method, {**value, **NO_CACHING})
        malformed = _malformed_items(error, method.items)
        if method.items is None or not malformed:
            raise
    items = value[method.items]
    result = method.read_result({**value, method.items: [item for i, item in enumerate(items) if i not in malformed]})
    for index, reason in list(malformed.items())[:MAX_WARNINGS]:
        name = items[index].get("name") if isinstance(items[index], dict) else None
        logger.warning("%s: left out the malformed item %d, named %.100r: %s", method.name, index, name, reason)
    if len(malformed) > MAX_WARNINGS:
        logger.warning("%s: left out %d more malformed items", method.name, len(malformed) - MAX_WARNINGS)
    return result


def _malformed_items(error: ValidationError, key: str | None) -> dict[int, str]:
    """The first fault of each item, by index."""
    found: dict[int, str] = {}
    for problem in error.errors(include_url=False, include_input=False, include_context=False):
        match problem["loc"]:
            case (first, int(index), *path) if first == key:
                found.setdefault(index, f"{'.'.join(map(str, path)) or 'item'}: {problem['msg']}")
    return found
