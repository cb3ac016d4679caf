"""A function as a tool."""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from mcpmint.errors import McpError, ToolError, explain
from mcpmint.functions.base import Icons, RegisteredFunction, logger
from mcpmint.functions.content import Wire, checked
from mcpmint.functions.encoding import BadResult
from mcpmint.functions.results import ExplicitOutput, Output, output_for
from mcpmint.functions.validators import json_validator
from mcpmint.json_schema import SchemaChecker, UnusableSchema
from mcpmint.json_schema.subschemas import Schema
from mcpmint.protocol.header_params import header_params
from mcpmint.utils.deadline import TooCostly, within

if TYPE_CHECKING:
    from mcpmint_types import ToolAnnotations

_PORTABLE_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")


class FunctionTool(RegisteredFunction):
    """Schemas and validators are built on first use; a hint that cannot be used raises TypeError from `listing`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        name: str | None = None,
        title: str | None = None,
        description: str | None = None,
        input_schema: Mapping[str, Any] | None = None,
        output_schema: Mapping[str, Any] | None = None,
        annotations: "ToolAnnotations | Mapping[str, Any] | None" = None,
        icons: Icons | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(fn, name, title, description, icons, meta)
        if not _PORTABLE_NAME.fullmatch(self.name):
            logger.warning("Hosts may refuse the tool name %r: use up to 128 of A-Z a-z 0-9 _ - .", self.name)
        if input_schema is not None:
            if input_schema.get("type") != "object":
                raise ValueError(f'The input_schema of {self.name} must have "type": "object"')
            header_params(input_schema)
        self._given_input = None if input_schema is None else deepcopy(dict(input_schema))
        self._given_output = None if output_schema is None else deepcopy(dict(output_schema))
        self._annotations = checked("ToolAnnotations", annotations)

    @cached_property
    def listing(self) -> Wire:
        return self._listing(
            inputSchema=self._given_input or self._derived_input(),
            outputSchema=self._output.schema,
            annotations=self._annotations,
        )

    @cached_property
    def header_params(self) -> dict[str, tuple[str, ...]]:
        return header_params(self.listing["inputSchema"])

    async def call(self, arguments: dict[str, Any], ctx: Any) -> Wire:
        """The wire result. Only a public McpError or cancellation is raised; other failures give `isError`."""
        try:
            output = self._output  # First, so that a tool whose result could never be sent does not run.
            try:
                valid = self._validate(arguments)
            except ValidationError as error:
                return error_result(f"Invalid arguments: {explain(error)}")
            except TooCostly as error:
                return error_result(f"Invalid arguments: {error}")
            return output.result(await self._signature.invoke(valid, ctx))
        except ToolError as error:
            return error_result(str(error))
        except BadResult as error:
            return error_result(self._report(error).message)
        except UnusableSchema as error:
            logger.error("A schema of the tool %s cannot be used: %s", self.name, error)
            return error_result(f"A schema of the tool {self.name} cannot be used: {error}")
        except Exception as error:
            if isinstance(error, McpError) and error.public:
                raise
            logger.exception("The tool %s failed", self.name)
            return error_result(f"The tool {self.name} failed with an internal error")

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return self._signature.adapter(closed=self._given_input is None)

    def _derived_input(self) -> Schema:
        schema = self._signature.input_schema(self._adapter)
        header_params(schema)
        return schema

    @cached_property
    def _validate(self) -> Callable[[dict[str, Any]], dict[str, Any]]:
        limits = self._signature.limits
        convert: Callable[[dict[str, Any]], dict[str, Any]] = json_validator(self._adapter, limits)
        if self._given_input is None:
            return convert
        checker = SchemaChecker(self._given_input)

        def check_and_convert(arguments: dict[str, Any]) -> dict[str, Any]:
            if problems := checker.problems(arguments):
                raise ToolError(f"Invalid arguments: {problems}")
            return convert(arguments)

        return partial(within, limits.validation, check_and_convert)

    @cached_property
    def _output(self) -> Output:
        if self._given_output is not None:
            return ExplicitOutput(self._given_output)
        return output_for(self._signature.returns, self.name)


def error_result(text: str) -> Wire:
    return {"content": [{"type": "text", "text": text}], "isError": True}
