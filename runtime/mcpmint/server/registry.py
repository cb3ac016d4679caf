"""The half of a `Server` that a user registers things with, before or while it runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from mcpmint.functions import FunctionPrompt, FunctionResource, FunctionTool, as_async
from mcpmint.server.catalog import CacheHint, Entry
from mcpmint.utils.usage_checks import check_method_given, check_type

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from mcpmint.extensions.apps import Apps
    from mcpmint.extensions.tasks.server import Tasks
    from mcpmint.protocol.tables import Table
    from mcpmint.server.catalog import Catalog
    from mcpmint.server.options import Described, ResourceOptions, ToolOptions
    from mcpmint.server.router import Handler, Middleware, Offer
    from mcpmint_types import Method, Revision

F = TypeVar("F", bound="Callable[..., Any]")


class Registry(ABC):
    def __init__(self, table: Table, catalog: Catalog) -> None:
        self.table = table
        self.catalog = catalog
        self.handlers: dict[str, Handler] = {}
        self.middlewares: list[Middleware] = []
        self.offers: dict[Revision, Offer] = {}

    # Using either of these turns its extension on.

    @property
    @abstractmethod
    def tasks(self) -> Tasks: ...

    @property
    @abstractmethod
    def _apps(self) -> Apps: ...

    def forget_offers(self) -> None:
        """What the server can do has changed, so capabilities and routes are worked out again."""
        self.offers = {}

    @overload
    def tool(self, function: F, /, *, scopes: Iterable[str] = (), **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, *, scopes: Iterable[str] = (), **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, scopes: Iterable[str] = (), **options: Any) -> Any:
        """Register a function as a tool. Its hints give the schemas, and its docstring the description."""

        def register(function: F) -> F:
            tool = self._make_tool(function, **options)
            self.catalog.tools.add(tool.name, Entry(tool, scopes))
            return function

        return _decorate(register, function)

    def _make_tool(
        self, function: Any, task: Any = False, ui: str | None = None, visibility: Any = None, **options: Any
    ) -> FunctionTool:
        if ui is not None or visibility is not None:
            options["meta"] = self._apps.tool_meta(options.get("meta"), ui, visibility)
        if task is not False:
            return self.tasks.tool(function, task=task, **options)
        if stray := next((key for key in options if key.startswith("task_")), None):
            raise TypeError(f'{stray} needs task=True or task="required"')
        return FunctionTool(function, **options)

    @overload
    def prompt(self, function: F, /, *, scopes: Iterable[str] = (), **options: Unpack[Described]) -> F: ...
    @overload
    def prompt(self, /, *, scopes: Iterable[str] = (), **options: Unpack[Described]) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, *, scopes: Iterable[str] = (), **options: Any) -> Any:
        """Register a function as a prompt."""

        def register(function: F) -> F:
            prompt = FunctionPrompt(function, **options)
            self.catalog.prompts.add(prompt.name, Entry(prompt, scopes))
            return function

        return _decorate(register, function)

    def resource(
        self,
        uri: str,
        *,
        scopes: Iterable[str] = (),
        cache: CacheHint | None = None,
        **options: Unpack[ResourceOptions],
    ) -> Callable[[F], F]:
        """Register a function as the resource at a URI, or as all that match a URI template."""
        if not isinstance(uri, str):
            raise TypeError('A resource needs its URI: @server.resource("scheme://path")')
        check_type("cache", cache, CacheHint)
        if uri.startswith("ui://"):
            options.setdefault("mime_type", self._apps.mime_type)

        def register(function: F) -> F:
            self.catalog.add_resource(Entry(FunctionResource(function, uri, **options), scopes, cache))
            return function

        return register

    def completion(self, subject: str, argument: str) -> Callable[[F], F]:
        """Register `function(typed)` to suggest values for one argument of a prompt (by name) or a URI template.

        It may also take `arguments`, the values chosen so far, and `ctx`.
        """

        def register(function: F) -> F:
            self.catalog.add_completer(subject, argument, function)
            self.forget_offers()
            return function

        return register

    def on(self, method: str | Method[Any, Any]) -> Callable[[F], F]:
        """Register `handler(params, ctx)` for any request or notification; "*" takes all that nothing else does."""
        check_method_given(method)

        def register(function: F) -> F:
            self.handlers[self.table.learn(method)] = as_async(function)
            self.forget_offers()
            return function

        return register

    def middleware(self, function: F) -> F:
        """Register `async def middleware(ctx, call_next)` around every request. The first registered is outermost."""
        self.middlewares.append(function)
        self.forget_offers()
        return function

    def remove_tool(self, name: str) -> None:
        self.catalog.tools.remove(name)

    def remove_prompt(self, name: str) -> None:
        self.catalog.prompts.remove(name)

    def remove_resource(self, uri: str) -> None:
        self.catalog.remove_resource(uri)


def _decorate(register: Callable[[F], F], function: Any) -> Any:
    if function is not None and not callable(function):
        raise TypeError(f"Expected a function, got {function!r}; a name is given as name=...")
    return register if function is None else register(function)
