"""Makes what is valid for the merged types valid for one revision, by the generated rules in `mcpmint_types.shaping`.

All of it works on plain JSON data and never changes its input. The output shares with the input whatever stayed the
same, and may be the input itself.
"""

from __future__ import annotations

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal, Protocol

from mcpmint.shaping.downgrades import STRUCTURED, Object, needs_wrapping, wrap
from mcpmint.shaping.losses import Loss, Place, ShapeError, record_loss
from mcpmint.shaping.outlines import Outlines, outline_step
from mcpmint.shaping.rewrites import to_merged_form, to_wire_form
from mcpmint.shaping.steps import ShaperBuilder, Step
from mcpmint_types import INVALID_PARAMS, METHODS, Method, Revision
from mcpmint_types.names import RESULT_COMPLETE, RESULT_INPUT_REQUIRED, TOOLS_CALL
from mcpmint_types.shaping import Fields, table

if TYPE_CHECKING:
    from collections.abc import Mapping

__all__ = [
    "Loss",
    "ShapeError",
    "Shaper",
    "other_result_type",
    "shape_error",
    "shape_type",
    "shaper",
    "to_merged_form",
    "to_wire_form",
    "tool_shaper",
]

Part = Literal["params", "result"]

# A gateway's peers choose the method names, so the cache of shapers is bounded.
MAX_SHAPERS = 1024


class Shaper(Protocol):
    def __call__(self, value: Object, losses: Place = None, /) -> Object:
        """The value as the revision takes it. What is lost on the way is appended to `losses`, if that is a list."""


def shaper(
    revision: Revision, method: str | Method[Any, Any], part: Part, added: Mapping[str, Outlines] | None = None
) -> Shaper:
    """Shapes the params or the result of a method. One that the revision lacks gets what all methods have in common.

    Given an extension's row, it also shapes the core types in the message. `added` has the outlines for each
    `resultType` that an extension adds.
    """
    name = method if isinstance(method, str) else method.name
    common, own = _shaper(revision.name, name, part), getattr(method, "outlines", None)
    if own is None and not added:
        return common

    def shape(value: Object, losses: Place = None, /) -> Any:
        kind = (part == "result" and value.get("resultType")) or RESULT_COMPLETE
        value = common(value, losses)
        outlines, place = (
            (own, (part, name)) if kind == RESULT_COMPLETE else (added and added.get(kind), ("resultType", kind))
        )
        return _outline_step(revision.name, outlines, *place)(value, losses) if outlines else value

    return shape


def tool_shaper(revision: Revision, output_schema: Object | None) -> Shaper:
    """Shapes the results of one tool. Where its schema is listed wrapped, so is every value, even an object."""
    if output_schema is not None and needs_wrapping(output_schema):
        return _wrapping_shaper(revision.name)
    return _shaper(revision.name, TOOLS_CALL, "result")


def shape_type(revision: Revision, type_name: str, value: Any, losses: Place = None) -> Any:
    """Shapes one value of a merged type, such as "ServerCapabilities"."""
    steps = _steps(revision.name)
    if type_name not in steps.table.rules:
        raise ShapeError(f"{steps.revision} has no {type_name}", losses)
    return steps.build(type_name)(value, losses)


def shape_error(revision: Revision, error: Object, method: str | None = None, losses: Place = None) -> Object:
    """Gives the `error` of a response the code that the revision has for it."""
    steps, code = _steps(revision.name), error["code"]
    if code == INVALID_PARAMS and _is_about_a_resource(error, method):
        return {**error, "code": revision.resource_not_found}
    if code in steps.table.renumbered:
        return {**error, "code": steps.table.renumbered[code]}
    if code in steps.table.foreign_codes:
        record_loss((losses, "code"), f"replaced: {steps.revision} has no error {code}")
        return {**error, "code": steps.table.foreign_codes[code]}
    return error


def _is_about_a_resource(error: Object, method: str | None) -> bool:
    data = error.get("data")
    return (method is None or method.startswith("resources/")) and isinstance(data, dict) and "uri" in data


@cache
def _steps(revision: str) -> ShaperBuilder:
    return ShaperBuilder(revision, table(revision))


@lru_cache(MAX_SHAPERS)
def _shaper(revision: str, method: str, part: Part) -> Shaper:
    steps = _steps(revision)
    common = "NotificationParams" if method.startswith("notifications/") else "RequestParams"
    params, result = steps.table.methods.get(method, (common, "Result"))
    if part == "result":
        return _result_shaper(steps, method, steps.build(result))
    step = steps.build(params)
    return lambda value, losses=None: step(value, losses)


@lru_cache(MAX_SHAPERS)
def _outline_step(revision: str, outlines: Outlines, section: str, key: str) -> Step:
    return outline_step(_steps(revision), outlines()["types"], outlines()[section].get(key))


def _result_shaper(steps: ShaperBuilder, method: str, complete: Step) -> Shaper:
    row, base = METHODS.get(method), steps.table.rules["Result"]
    taskable = row is not None and row.taskable
    has_result_types = not (isinstance(base, Fields) and "resultType" in base.drop)

    def shape(value: Object, losses: Place = None, /) -> Any:
        unusual = ("resultType" in value and value["resultType"] != RESULT_COMPLETE) or (taskable and "task" in value)
        if not unusual or (name := other_result_type(row, value)) is None:
            return complete(value, losses)
        if name not in steps.table.rules or (name == "Result" and not has_result_types):
            kind = value.get("resultType", "task")
            raise ShapeError(f"{steps.revision} cannot answer {method} with this {kind!r} result", losses)
        return steps.build(name)(value, losses)

    return shape


def other_result_type(method: Method[Any, Any] | None, result: Object) -> str | None:
    """The merged type of a result that comes in place of its method's own, if it is one."""
    kind = result.get("resultType") or RESULT_COMPLETE
    if method is not None and isinstance(kind, str) and kind in method.requested_results:
        return method.requested_results[kind].named.name
    if kind != RESULT_COMPLETE:
        return "InputRequiredResult" if kind == RESULT_INPUT_REQUIRED else "Result"
    if method is None or method.result is None or not method.taskable or "task" not in result:
        return None
    # Beside the required fields of the method's own result, `task` is a vendor's key.
    own = [field.alias or name for name, field in method.result.model_fields.items() if field.is_required()]
    return None if all(key in result for key in own) else "CreateTaskResult"


@cache
def _wrapping_shaper(revision: str) -> Shaper:
    shape, result = _shaper(revision, TOOLS_CALL, "result"), table(revision).rules["CallToolResult"]
    if not (isinstance(result, Fields) and STRUCTURED in result.fields):
        return shape
    return lambda value, losses=None: shape(wrap(value, losses) if STRUCTURED in value else value, losses)
