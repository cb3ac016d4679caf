"""Enforces a JSON Schema that was given as data. jsonschema is imported only here, and only on first use."""

from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from mcpmint.errors import MAX_REASONS
from mcpmint.subschemas import Schema

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

MAX_REASON_LENGTH = 200


class UnusableSchema(ValueError):
    """The schema is at fault, not the value."""


class SchemaChecker:
    def __init__(self, schema: Schema, *, formats: bool = False) -> None:
        self.schema = schema
        self._formats = formats

    def problems(self, value: Any, *, quote: bool = True) -> str | None:
        """Paths and reasons, or None if `value` is valid. Without `quote`, the reasons hold no part of the value."""
        from referencing.exceptions import Unresolvable

        try:
            errors = list(islice(self._validator.iter_errors(value), MAX_REASONS))
        except Unresolvable as error:
            raise UnusableSchema(f"$ref {error.ref!r} is not within the schema, and is never fetched") from None
        except RecursionError:
            return "nested too deeply"
        return "; ".join(_describe(error, quote) for error in errors) or None

    @cached_property
    def _validator(self) -> "Validator":
        from jsonschema import Draft202012Validator, SchemaError
        from jsonschema.validators import validator_for
        from referencing import Registry

        dialect: Any = Draft202012Validator
        if "$schema" in self.schema:
            unknown: Any = None
            dialect = validator_for({"$schema": str(self.schema["$schema"])}, default=unknown)
        if dialect is None:
            raise UnusableSchema(f"the dialect {self.schema['$schema']!r} is not supported")
        try:
            dialect.check_schema(self.schema)
        except SchemaError as error:
            raise UnusableSchema(f"it is not a valid JSON Schema at {error.json_path}: {error.message}") from None
        # An empty registry has no way to retrieve; the default one would fetch.
        formats = dialect.FORMAT_CHECKER if self._formats else None
        validator: Validator = dialect(self.schema, registry=Registry(), format_checker=formats)
        return validator


def _describe(error: "ValidationError", quote: bool) -> str:
    reason = f"does not satisfy {error.validator}: {error.validator_value!r}"
    if error.validator == "required" or (quote and len(error.message) <= MAX_REASON_LENGTH):
        reason = error.message
    path = ".".join(map(str, error.absolute_path))
    return (f"{path}: {reason}" if path else reason)[: 2 * MAX_REASON_LENGTH]
