"""The provider of the functions that a user registers with `@server.tool` and its like."""

from __future__ import annotations

import contextlib
import itertools
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcpmint.errors import InvalidParams
from mcpmint.functions.index import TemplateIndex
from mcpmint.functions.preparation import prepare_all
from mcpmint.functions.resources import FunctionResource
from mcpmint.server.context import param
from mcpmint.server.keys import KeyIndex
from mcpmint.server.provider import LIST_METHODS, NOUNS, CacheHint, Component, Kind, Provider, completion_result
from mcpmint.utils.deadline import TooCostly, within
from mcpmint_types.names import RESULT_INPUT_REQUIRED

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence

    from mcpmint.functions.prompts import FunctionPrompt
    from mcpmint.functions.tools import FunctionTool
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.limits import Limits
    from mcpmint.server.context import Context


class FunctionComponent(Component):
    """A registered function."""

    trusted = True
    position: int
    """Its place in the order of registration."""

    def __init__(
        self, function: FunctionTool | FunctionPrompt | FunctionResource, scopes: Iterable[str], tags: Iterable[str]
    ) -> None:
        super().__init__({}, scopes=scopes, tags=tags)
        self.function: Any = function
        self.key = function.uri if isinstance(function, FunctionResource) else function.name

    @cached_property
    def listing(self) -> Json:
        listing: Json = self.function.listing
        return listing

    async def complete(self, ctx: Context) -> Json:
        argument = ctx.params.argument
        choices = self.function.choices(argument.name)
        return completion_result([value for value in choices if value.lower().startswith(argument.value.lower())])


class ToolComponent(FunctionComponent):
    function: FunctionTool

    def run(self, ctx: Context) -> Awaitable[Json]:
        return self.function.call(param(ctx, "arguments") or {}, ctx)


class PromptComponent(FunctionComponent):
    function: FunctionPrompt

    def run(self, ctx: Context) -> Awaitable[Json]:
        return self.function.get(param(ctx, "arguments") or {}, ctx)


class ResourceComponent(FunctionComponent):
    """A resource or a template."""

    function: FunctionResource

    def __init__(
        self, function: FunctionResource, scopes: Iterable[str], tags: Iterable[str], cache: CacheHint | None
    ) -> None:
        super().__init__(function, scopes, tags)
        self._hint = cache.to_wire() if cache else {}
        if self.scopes and cache and cache.scope == "public":
            raise ValueError("What needs scopes cannot be cached as public")

    async def run(self, ctx: Context, variables: Json | None = None) -> Json:
        result = await self.function.read(param(ctx, "uri"), variables or {}, ctx)
        if not self._hint or result.get("resultType") == RESULT_INPUT_REQUIRED:
            return result
        return {**self._hint, **result}


class TemplateMatch(Component):
    """The resource at a URI that fits a template. It has the template's listing, key, scopes and tags."""

    trusted = True
    output_schema = None

    def __init__(self, template: ResourceComponent, variables: Json) -> None:
        self.key, self.scopes, self.tags = template.key, template.scopes, template.tags
        self._template = template
        self._variables = variables

    @property
    def listing(self) -> Json:
        return self._template.listing

    def run(self, ctx: Context) -> Awaitable[Json]:
        return self._template.run(ctx, self._variables)


class FunctionProvider(Provider):
    """Keeps components in the order of their registration."""

    def __init__(self, limits: Limits) -> None:
        self.kinds: tuple[Kind, ...] = ()
        self.components: dict[Kind, dict[str, FunctionComponent]] = {kind: {} for kind in LIST_METHODS}
        self.index = KeyIndex()
        self.limits = limits
        self._templates: TemplateIndex[ResourceComponent] = TemplateIndex()
        self._positions = itertools.count(1)
        self._is_serving = False

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """Refuse to start with a function that cannot be served. Until now, a hint could name what came later."""
        self._is_serving = True
        try:
            prepare_all([each.function for components in self.components.values() for each in components.values()])
            yield
        finally:
            self._is_serving = False

    def add(self, kind: Kind, component: FunctionComponent) -> None:
        if self._is_serving:
            component.function.prepare()
        self.index.add(kind, component)
        component.position = next(self._positions)
        self.components[kind][component.key] = component
        if isinstance(component, ResourceComponent) and component.function.template is not None:
            self._templates.add(component.function.template, component)
        if kind not in self.kinds:
            self.kinds += (kind,)
        self.changed(kind)

    def remove(self, kind: Kind, key: str) -> None:
        if self.components[kind].pop(key, None) is None:
            raise KeyError(f"There is no {NOUNS[kind]} {key!r}")
        self.index.remove(kind, key)
        if kind == "template":
            self._templates.remove(key)
        self.changed(kind)

    async def list(self, kind: Kind, ctx: Context) -> Sequence[Component]:
        return list(self.components[kind].values())

    async def get(self, kind: Kind, key: str, ctx: Context) -> Component | None:
        return self.find(kind, key)

    def find(self, kind: Kind, key: str) -> Component | None:
        component = self.components[kind].get(key)
        return self.match(key) if component is None and kind == "resource" else component

    def match(self, uri: str) -> Component | None:
        """The resource of the template that a URI fits, if any does."""
        try:
            found = within(self.limits.validation, self._templates.match, uri)
        except TooCostly as error:
            raise InvalidParams(f"Invalid URI: {error}") from None
        return None if found is None else TemplateMatch(*found)
