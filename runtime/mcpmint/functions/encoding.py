"""Turns what a function returned into JSON, or says clearly why that cannot be done."""

from typing import Any

from pydantic_core import CoreSchema, SchemaSerializer, core_schema, from_json, to_json

from mcpmint.functions.core_schemas import nodes


class BadResult(TypeError):
    """A function returned what cannot be sent. The text holds none of the value, so the client may read it."""


class Encoder:
    def __init__(self, schema: CoreSchema) -> None:
        self._serializer = SchemaSerializer(schema, {"ser_json_inf_nan": "constants"})
        self._untyped = any(node["type"] == "any" or "serialization" in node for node in nodes(schema))

    def dump(self, value: Any) -> tuple[Any, str]:
        """The value as plain JSON data, and as JSON text."""
        try:
            data = self._serializer.to_python(value, mode="json", by_alias=True, warnings="error")
            text = to_json(data)
        except (ValueError, TypeError) as error:
            raise BadResult("it holds a value that does not fit its type hint or has no JSON form") from error
        _refuse_non_finite(text)
        if self._untyped and b"null" in text and _differs(data, value):
            # In an untyped field, a model writes NaN as null. Its Python form still has the float.
            kept = self._serializer.to_python(value, warnings=False)
            _refuse_non_finite(to_json(kept, serialize_unknown=True, bytes_mode="hex"))
        return data, text.decode()


def _differs(data: Any, value: Any) -> bool:
    return type(data) is not type(value) or bool(data != value)


def _refuse_non_finite(text: bytes) -> None:
    if b"NaN" in text or b"Infinity" in text:  # Only parsing tells whether the word is inside a string.
        try:
            from_json(text, allow_inf_nan=False)
        except ValueError:
            raise BadResult("it holds NaN or infinity, which JSON cannot carry") from None


dump = Encoder(core_schema.any_schema()).dump
