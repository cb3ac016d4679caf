"""A function as a resource, or as a template of resources."""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from mcpmint.errors import InvalidParams, McpError, ResourceNotFound
from mcpmint.functions.arguments import TextArguments
from mcpmint.functions.base import Icons, RegisteredFunction
from mcpmint.functions.content import (
    BINARY,
    RESOURCE_CONTENTS,
    Media,
    Wire,
    blob,
    checked,
    is_content,
    text_of,
    validated_wire,
)
from mcpmint.functions.encoding import dump
from mcpmint.functions.hints import protocol_name
from mcpmint.functions.settings import DEFAULT_SETTINGS, Settings
from mcpmint.functions.templates import UriTemplate
from mcpmint.jsonrpc.codec import parse

if TYPE_CHECKING:
    from mcpmint_types import Annotations

# A root, a UNC share, a drive (on Windows even `C:a` leaves the folder that it is joined to), a `..` segment or a NUL.
_ESCAPES = re.compile(r"^[/\\]|^[A-Za-z]:|(?:^|[/\\])\.\.(?:[/\\]|\Z)|\x00")
# On Windows these names open a device in any folder, and a read may wait for ever.
_DEVICE = re.compile(r"(?i)(?:^|[/\\])(?:aux|con|conin\$|conout\$|nul|prn|(?:com|lpt)[1-9¹²³]) *+(?:[.:]|\Z)")


class FunctionResource(RegisteredFunction):
    """A function as a resource or a template.

    `allow_paths` names the variables that may hold `..` or an absolute path.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        uri: str,
        *,
        name: str | None = None,
        title: str | None = None,
        description: str | None = None,
        mime_type: str | None = None,
        size: int | None = None,
        annotations: "Annotations | Mapping[str, Any] | None" = None,
        icons: Icons | None = None,
        meta: Mapping[str, Any] | None = None,
        allow_paths: Collection[str] = (),
        settings: Settings = DEFAULT_SETTINGS,
    ) -> None:
        if not isinstance(uri, str) or not uri:
            raise ValueError(f"A resource needs a URI, such as 'notes://today', not {uri!r}")
        if name is None and getattr(fn, "__name__", None) == "<lambda>":
            name = uri
        super().__init__(fn, name, title, description, icons, meta, settings)
        self.uri = uri
        self.template = UriTemplate(uri) if "{" in uri or "}" in uri else None
        if self.template and size is not None:
            raise ValueError(f"The template {uri} cannot have a size")
        self._mime_type = mime_type
        self._size = size
        self._annotations = checked("Annotations", annotations)
        self._variables = self.template.variables if self.template else {}
        self._allow_paths = tuple(allow_paths)
        if self._allow_paths and (unknown := set(self._allow_paths) - self._variables.keys()):
            raise ValueError(f"allow_paths names {min(unknown)!r}, which is no variable of {uri}")
        self._is_checked = False
        with suppress(NameError):  # A hint names something that is not defined yet.
            self._check_parameters()

    def _prepare(self) -> None:
        if not self._is_checked:
            self._check_parameters()
        super()._prepare()

    @cached_property
    def listing(self) -> Wire:
        address = {"uriTemplate": self.uri} if self.template else {"uri": self.uri, "size": self._size}
        return self._listing(**address, mimeType=self._mime_type, annotations=self._annotations)

    async def read(self, uri: str, variables: Mapping[str, Any], ctx: Any) -> Wire:
        """The wire result. Raises InvalidParams for a variable that does not fit, and whatever the function raises."""
        for name, value in variables.items():
            if name not in self._allow_paths and any(_ESCAPES.search(text.strip()) for text in _texts(value)):
                raise InvalidParams(f"Invalid arguments: {name}: may not hold '..', an absolute path or a NUL")
            if sys.platform == "win32" and name not in self._allow_paths and any(map(_DEVICE.search, _texts(value))):
                raise InvalidParams(f"Invalid arguments: {name}: may not name a Windows device")
        return await self._run(self._arguments.read(variables), ctx, partial(self._result, uri))

    @cached_property
    def _arguments(self) -> TextArguments:
        return TextArguments(self.signature, self._settings)

    def _result(self, uri: str, value: Any) -> Wire:
        if value is None:
            raise ResourceNotFound(uri)
        if protocol_name(type(value)) in ("ReadResourceResult", "InputRequiredResult"):
            return validated_wire(value)
        several = isinstance(value, list | tuple) and any(map(is_content, set(map(type, value))))
        return {"contents": [self._contents(uri, item) for item in (value if several else [value])]}

    def _contents(self, uri: str, value: Any) -> Wire:
        if isinstance(value, str):
            return {"uri": uri, "mimeType": self._mime_type or "text/plain", "text": text_of(value)}
        if isinstance(value, BINARY):
            return blob(uri, value, self._mime_type)
        if isinstance(value, Media):
            return blob(uri, value.data, value.mime_type)
        if protocol_name(type(value)) in RESOURCE_CONTENTS:
            return validated_wire(value)
        return {"uri": uri, "mimeType": self._mime_type or "application/json", "text": dump(value)[1]}

    def _check_parameters(self) -> None:
        parameters = self.signature.parameters
        if not self.signature.extras and (unused := self._variables.keys() - parameters.keys()):
            raise TypeError(f"{self.name} has no parameter for the variable {min(unused)!r} of {self.uri}")
        always_given = self.template.required if self.template else ()
        for key, parameter in parameters.items():
            if parameter.required and key not in always_given:
                raise TypeError(f"The parameter {key!r} of {self.name} needs a default: {self.uri} may not give it")
        self._is_checked = True


def _texts(value: Any) -> Iterator[str]:
    """Every string that a hint could make of a variable's value."""
    if isinstance(value, str):
        yield value
        if "," in value:  # A list hint splits it.
            yield from value.split(",")
        if value.lstrip().startswith(("[", "{")):  # A list, dict or model hint reads it as JSON.
            with suppress(McpError):
                yield from _texts(parse(value.encode()))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
        if all(isinstance(item, str) for item in value):
            yield "/".join(value)  # An empty first segment makes the whole absolute.
    elif isinstance(value, dict):
        for item in (*value, *value.values()):
            yield from _texts(item)
