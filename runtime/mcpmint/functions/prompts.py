"""A function as a prompt."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from mcpmint.errors import explain
from mcpmint.functions.arguments import TextArguments
from mcpmint.functions.base import Icons, RegisteredFunction
from mcpmint.functions.content import Wire, checked, listing, to_block, validated_wire
from mcpmint.functions.encoding import BadResult
from mcpmint.functions.hints import protocol_name
from mcpmint.functions.settings import DEFAULT_SETTINGS, Settings


class FunctionPrompt(RegisteredFunction):
    """A function as a prompt: its `listing`, and `get` to run it."""

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        name: str | None = None,
        title: str | None = None,
        description: str | None = None,
        icons: Icons | None = None,
        meta: Mapping[str, Any] | None = None,
        settings: Settings = DEFAULT_SETTINGS,
    ) -> None:
        super().__init__(fn, name, title, description, icons, meta, settings)

    @cached_property
    def listing(self) -> Wire:
        arguments = [
            listing(name=key, title=parameter.title, description=parameter.description, required=parameter.required)
            for key, parameter in self.signature.parameters.items()
        ]
        return self._listing(arguments=arguments or None)

    async def get(self, arguments: Mapping[str, str], ctx: Any) -> Wire:
        """The wire result. Raises InvalidParams for arguments that do not fit, and whatever the function raises."""
        return await self._run(self._arguments.read(arguments), ctx, self._result)

    @cached_property
    def _arguments(self) -> TextArguments:
        return TextArguments(self.signature, self._settings)

    def _result(self, value: Any) -> Wire:
        if protocol_name(type(value)) in ("GetPromptResult", "InputRequiredResult"):
            return validated_wire(value)
        messages = [_message(item) for item in (value if isinstance(value, list | tuple) else [value])]
        description = self.listing.get("description")
        return {"description": description, "messages": messages} if description else {"messages": messages}


def _message(value: Any) -> Wire:
    if value is None:
        raise BadResult("None is not a message")
    if protocol_name(type(value)) == "PromptMessage":
        return validated_wire(value)
    if not (isinstance(value, Mapping) and "role" in value and "content" in value):
        return {"role": "user", "content": to_block(value)}
    content = value["content"]
    is_block = isinstance(content, Mapping) and "type" in content
    try:
        return validated_wire(
            checked("PromptMessage", {**value, "content": content if is_block else to_block(content)})
        )
    except ValidationError as error:
        raise BadResult(f"it has an invalid message: {explain(error)}") from None
