"""Our own versions of the keywords on which jsonschema-rs can take long. Each use looks at the deadline."""

import math
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, Literal

from mcpmint.json_schema.errors import UnusableSchema
from mcpmint.utils.deadline import TooCostly, tick

Test = Callable[[Any], bool]
Keyword = Callable[[Any], Test]
"""Makes the test of a value from what the schema gives for the keyword."""

SHORT_STRING = 4096
"""Characters up to which a string is matched with backtracking, as lookaround and backreferences need."""
BACKTRACKS = 100_000
MATCH_WORK = 2**32
"""The most that a compiled pattern's bytes times a string's characters may be. Matching is linear in both."""
MIN_PATTERN_BYTES = 4096

aborted: ContextVar[Exception | None] = ContextVar("aborted", default=None)
"""Why a keyword gave no verdict. The library takes any exception for "invalid", which `not` would make "valid"."""


def for_library(keyword: Keyword) -> Any:
    """The keyword as the class that jsonschema-rs wants."""

    class Adapter:
        def __init__(self, _schema: Any, given: Any, _path: Any) -> None:
            self._fits = keyword(given)

        def validate(self, value: Any) -> None:
            try:
                if aborted.get() is None and self._fits(tick(value)):
                    return
            except (TooCostly, UnusableSchema) as error:
                aborted.set(error)
            raise ValueError

    return Adapter


def _matches(pattern: str, value: Any) -> bool:
    """Tries ECMA 262's reading, then pydantic's, in which classes such as `\\w` cover all of Unicode."""
    if not isinstance(value, str):
        return True
    length = max(SHORT_STRING, 1 << (len(value) - 1).bit_length())
    if (ecma := _regex(pattern, "ecma262", length)) and ecma(value):
        return True
    if (unicode := _regex(pattern, "engine", length)) and unicode(value):
        return True
    if length > SHORT_STRING and not (ecma and unicode):
        raise TooCostly(f"a string of {len(value)} characters is too long to match against {pattern!r:.100}")
    if not (ecma or unicode):
        raise UnusableSchema(f"the pattern {pattern!r:.100} is invalid or too large")
    return False


@lru_cache(maxsize=256)
def _regex(pattern: str, syntax: Literal["ecma262", "engine"], length: int) -> Test | None:
    """A test for strings of up to `length` characters; None if the pattern cannot be compiled for those."""
    import jsonschema_rs as rs

    size = max(MATCH_WORK // length, MIN_PATTERN_BYTES)
    options: Any = rs.RegexOptions(size_limit=size, syntax=syntax)
    if length <= SHORT_STRING:
        options = rs.FancyRegexOptions(backtrack_limit=BACKTRACKS, size_limit=10 * size, syntax=syntax)
    try:
        return rs.validator_for({"pattern": pattern}, pattern_options=options).is_valid
    except rs.ValidationError:
        return None


def _canonical(value: Any) -> Hashable:
    """One key for all values that JSON Schema calls equal. It copies no string, and its hash cannot be chosen."""
    kind = type(value)
    if kind is list:
        return "[", *map(_canonical, tick(value))
    if kind is dict:
        return "{", *[(key, _canonical(value[key])) for key in sorted(tick(value))]
    if isinstance(value, str):
        return value
    return "=", hex(int(value)) if kind is int or (kind is float and value.is_integer()) else repr(value)


def _enum(members: list[Any]) -> Test:
    allowed = set(map(_canonical, members))
    return lambda value: _canonical(value) in allowed


def _unique_items(wanted: bool) -> Test:
    return lambda value: not wanted or type(value) is not list or len(set(map(_canonical, value))) == len(value)


def _multiple_of(step: float) -> Test:
    def fits(value: Any) -> bool:
        if type(value) not in (int, float):
            return True
        if float(step).is_integer():
            return bool(value % int(step) == 0)
        # Floats are not exact, and 0.1 + 0.2 is meant as a multiple of 0.1.
        return abs(value) > 2**1023 or abs(math.remainder(value, step)) <= max(step * 1e-9, abs(value) * 1e-15)

    return fits


KEYWORDS: dict[str, Keyword] = {
    "pattern": lambda pattern: partial(_matches, pattern),
    "minLength": lambda least: lambda value: type(value) is not str or len(value) >= least,
    "maxLength": lambda most: lambda value: type(value) is not str or len(value) <= most,
    "enum": _enum,
    "uniqueItems": _unique_items,
    "multipleOf": _multiple_of,
}
