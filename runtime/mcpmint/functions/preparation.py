"""Prepares all of a server's functions as it starts."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from typing_extensions import TypedDict

from mcpmint.functions.base import RegisteredFunction
from mcpmint.functions.core_schemas import has_independent_fields
from mcpmint.functions.hints import adapter_for
from mcpmint.functions.schemas import json_schema, references
from mcpmint.functions.signatures import Signature


def prepare_all(functions: Sequence[RegisteredFunction]) -> None:
    """Raises TypeError if one of them cannot be served."""
    with suppress(Exception):  # Each function then describes its own hints, and the error names the one at fault.
        _describe_together(dict.fromkeys(function.signature for function in functions))
    for function in functions:
        function.prepare()


def _describe_together(signatures: Iterable[Signature]) -> None:
    """Find the schemas of all parameters in one pass, so that pydantic describes a model once and not for each use."""
    new: dict[str, tuple[Any, dict[str, Any]]] = {}
    for signature in signatures:
        for key, shared in signature.shared_parts.items():
            parameter = signature.parameters[key]
            if "property" not in shared and parameter.keys == (parameter.name,):  # Aliases could clash.
                new[str(id(shared))] = parameter.hint, shared
    if not new:
        return
    typed_dict: Any = TypedDict
    adapter = adapter_for(typed_dict("Arguments", {name: hint for name, (hint, _) in new.items()}))
    if not has_independent_fields(adapter.core_schema):
        return
    schema = json_schema(adapter, "validation")
    for name, described in schema["properties"].items():
        if "$defs" not in schema or not references(described):  # A reference holds only within its own schema.
            new[name][1]["property"] = described
