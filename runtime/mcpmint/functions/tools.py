"""A function as a tool."""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcpmint.errors import McpError, ToolError
from mcpmint.functions.arguments import JsonArguments
from mcpmint.functions.base import Icons, RegisteredFunction, logger
from mcpmint.functions.content import Wire, checked
from mcpmint.functions.results import ExplicitOutput, Output, output_for
from mcpmint.functions.settings import DEFAULT_SETTINGS, Settings
from mcpmint.json_schema import SchemaChecker, UnusableSchema
from mcpmint.json_schema.subschemas import Schema
from mcpmint.protocol.header_params import header_params

if TYPE_CHECKING:
    from mcpmint_types import ToolAnnotations

_PORTABLE_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")


class FunctionTool(RegisteredFunction):
    """A function as a tool: its `listing`, and `call` to run it. Validators are built for the first call."""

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
        settings: Settings = DEFAULT_SETTINGS,
    ) -> None:
        super().__init__(fn, name, title, description, icons, meta, settings)
        if not _PORTABLE_NAME.fullmatch(self.name):
            logger.warning("Hosts may refuse the tool name %r: use up to 128 of A-Z a-z 0-9 _ - .", self.name)
        if input_schema is not None:
            if input_schema.get("type") != "object":
                raise ValueError(f'The input_schema of {self.name} must have "type": "object"')
            header_params(input_schema)
        self._given_input = None if input_schema is None else SchemaChecker(deepcopy(dict(input_schema)))
        self._given_output = None if output_schema is None else SchemaChecker(deepcopy(dict(output_schema)))
        self._annotations = checked("ToolAnnotations", annotations)

    def _prepare(self) -> None:
        _ = self.listing
        if self._given_input is not None:
            self.signature.check_hints()
        for checker in (self._given_input, self._given_output):
            if checker is not None:
                checker.compile()

    @cached_property
    def listing(self) -> Wire:
        schema = self._derived_input() if self._given_input is None else self._given_input.schema
        return self._listing(inputSchema=schema, outputSchema=self._output.schema, annotations=self._annotations)

    async def call(self, arguments: dict[str, Any], ctx: Any) -> Wire:
        """The wire result. Only a public McpError or cancellation is raised; other failures give `isError`."""
        try:
            return await self._run(self._arguments.read(arguments), ctx, self._output.result)
        except ToolError as error:
            return error_result(str(error))
        except UnusableSchema as error:
            logger.error("A schema of the tool %s cannot be used: %s", self.name, error)
            return error_result(f"A schema of the tool {self.name} cannot be used: {error}")
        except Exception as error:
            if isinstance(error, McpError) and error.public:
                raise
            logger.exception("The tool %s failed", self.name)
            return error_result(f"The tool {self.name} failed with an internal error")

    def _failure(self, message: str) -> Exception:
        return ToolError(message)

    def _derived_input(self) -> Schema:
        schema = self.signature.input_schema
        for key, *_ in header_params(schema).values():
            if len(self.signature.parameters[key].keys) > 1:
                raise ValueError(f"{key!r} is mirrored in a header, so it can have only one name")
        return schema

    @cached_property
    def _arguments(self) -> JsonArguments:
        mirrored = header_params(self.listing["inputSchema"]).values()
        return JsonArguments(self.signature, self._settings, self._given_input, [path[0] for path in mirrored])

    @cached_property
    def _output(self) -> Output:
        return output_for(self.signature.returns) if self._given_output is None else ExplicitOutput(self._given_output)


def error_result(text: str) -> Wire:
    return {"content": [{"type": "text", "text": text}], "isError": True}
