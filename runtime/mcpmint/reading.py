"""Tolerant reading of what a peer sends.

A content block of an unknown type needs no repair: the merged types keep it in its place as `UnknownContent`, and
shaping gives it a readable placeholder if it is sent on.
"""

from __future__ import annotations

import logging
from functools import lru_cache
from itertools import compress, islice
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

if TYPE_CHECKING:
    from pydantic_core import SchemaValidator

    from mcpmint_types import Method

P = TypeVar("P")
R = TypeVar("R")

logger = logging.getLogger("mcpmint")

# Most warnings for one list, so that a peer cannot flood the log with malformed items.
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
        places = [problem["loc"] for problem in error.errors(include_url=False, include_input=False)]
        if method.cacheable and any(place[:1] in HINT_PATHS for place in places):
            return read_result(method, {**value, **NO_CACHING})
        if method.items is None or not any(len(place) > 1 and place[0] == method.items for place in places):
            raise
    # Validation stops at the first malformed item, so each item is validated by itself.
    items, validator = value[method.items], _list_validator(method)
    verdicts = [validator.isinstance_python([item]) for item in items]
    result = method.read_result({**value, method.items: list(compress(items, verdicts))})
    for index in islice((index for index, is_valid in enumerate(verdicts) if not is_valid), MAX_WARNINGS):
        _warn(method.name, index, items[index], validator)
    if (more := verdicts.count(False) - MAX_WARNINGS) > 0:
        logger.warning("%s: left out %d more malformed items", method.name, more)
    return result


@lru_cache
def _list_validator(method: Method[Any, Any]) -> SchemaValidator:
    result: Any = method.result
    field = next(field for name, field in result.model_fields.items() if method.items == (field.alias or name))
    config = ConfigDict(strict=result.model_config.get("strict", False))
    return cast("SchemaValidator", TypeAdapter(field.annotation, config=config).validator)


def _warn(method: str, index: int, item: Any, validator: SchemaValidator) -> None:
    try:
        validator.validate_python([item])
    except ValidationError as error:
        problem = error.errors(include_url=False, include_input=False)[0]
        name = item.get("name") if isinstance(item, dict) else None
        reason = f"{'.'.join(map(str, problem['loc'][1:])) or 'item'}: {problem['msg']}"
        logger.warning("%s: left out the malformed item %d, named %.100r: %s", method, index, name, reason)
