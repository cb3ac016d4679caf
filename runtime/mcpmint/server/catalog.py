"""Finds and runs components, across all of a server's providers."""

from __future__ import annotations

import asyncio
import inspect
from functools import partial
from typing import TYPE_CHECKING, Any

from mcpmint.errors import InsufficientScope, InvalidParams, ResourceNotFound, ToolError
from mcpmint.functions.threads import as_async
from mcpmint.functions.tools import error_result
from mcpmint.protocol.headers import VERSION, mismatch, wrong_param_header
from mcpmint.server.context import param
from mcpmint.server.filters import Filters, Hidden
from mcpmint.server.keys import Ambiguous
from mcpmint.server.listing import Lister
from mcpmint.server.provider import LIST_METHODS, NOUNS, CacheHint, Component, Kind, Provider, completion_result
from mcpmint_types.names import COMPLETION_COMPLETE, PROMPTS_GET, RESOURCES_READ, TOOLS_CALL

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterator, Sequence

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context, Handler
    from mcpmint.server.extension import Extension
    from mcpmint.server.registered import FunctionProvider


LONG_URI = 100
"""Characters above which matching a URI gives other calls a turn first."""

COMPONENT_METHODS = (TOOLS_CALL, PROMPTS_GET, RESOURCES_READ, COMPLETION_COMPLETE)
"""The requests that name a component."""


class Catalog:
    def __init__(
        self,
        functions: FunctionProvider,
        extensions: Sequence[Extension],
        page_size: int | None,
        cache: CacheHint | None,
    ) -> None:
        self.providers: list[Provider] = []
        """Where two have the same key, the earlier one wins."""
        self.cache_hint = cache.to_wire() if cache else {}
        self.filters = Filters()
        self.lister = Lister(self.providers, self.filters, extensions, page_size, self.cache_hint)
        self._functions = functions  # The first provider. Looking there needs no await, which keeps most calls short.
        self._registered_tools = functions.index.components["tool"]
        self._completers: dict[tuple[str, str], Callable[[str, Json], Awaitable[Any]]] = {}
        self.handlers: dict[str, Handler] = {
            **{method: partial(self.lister.page, kind) for kind, method in LIST_METHODS.items()},
            **dict.fromkeys((TOOLS_CALL, PROMPTS_GET, RESOURCES_READ), run_component),
            COMPLETION_COMPLETE: self._complete,
        }

    @property
    def kinds(self) -> set[Kind]:
        return {kind for provider in self.providers for kind in provider.kinds}

    def offered(self) -> Iterator[str]:
        """The methods that have something to serve."""
        kinds = self.kinds
        yield from (method for kind, method in LIST_METHODS.items() if kind in kinds)
        if self._completers or kinds & {"prompt", "template"}:
            yield COMPLETION_COMPLETE

    def add_completer(self, subject: str, argument: str, function: Callable[..., Any]) -> None:
        run = as_async(function)
        wanted = inspect.signature(function).parameters.keys() & {"arguments", "ctx"}
        self._completers[subject, argument] = lambda value, extras: run(value, **{key: extras[key] for key in wanted})

    # Finding

    async def find(self, kind: Kind, key: str, ctx: Context) -> Component | None:
        """The component that a request names, or None. Raises Hidden if a filter keeps it from this caller."""
        component = self._functions.find(kind, key) or await self._provided(kind, key, ctx)
        if component is None or not self.filters.functions:
            return component
        if (visible := await self.filters.visible(component, ctx)) is None:
            raise Hidden
        return visible

    async def _provided(self, kind: Kind, key: str, ctx: Context) -> Component | None:
        unlisted = []
        for provider in self.providers[1:]:
            if (component := await provider.get(kind, key, ctx)) is not None:
                if component.is_listed:
                    return component
                unlisted.append(component)
        # A filter cannot judge what has no listing, and a key must not go to a server that it may not be meant for.
        if len(unlisted) == 1 and not ctx.call.session.server.is_filtered:
            return unlisted[0]
        resource = await self.find("resource", key, ctx) if kind == "template" else None
        return resource if resource is not None and resource.key == key else None  # A completion may name one too.

    async def find_usable(self, kind: Kind, key: str, ctx: Context) -> Component | None:
        """Like `find`, but what is hidden gives None, and missing scopes raise."""
        try:
            component = await self.find(kind, key, ctx)
        except Hidden:
            return None
        if component is not None:
            check_scopes(component.scopes, ctx)
        return component

    def call_tool(self, call_next: Handler, ctx: Context) -> Awaitable[Any]:
        """`find_then` for a `tools/call` as it arrives, whose mirrored headers are checked too."""
        if self.filters.in_use or (tool := self._registered_tools.get(param(ctx, "name"))) is None:
            return self._find_anywhere_then(call_next, False, ctx, checks_headers=True)
        if tool.header_params:
            _check_headers(tool, ctx)
        _choose(tool, ctx)
        return call_next(ctx)

    def find_then(self, call_next: Handler, may_be_unknown: bool, ctx: Context) -> Awaitable[Any]:
        """Set `ctx.component` and check its scopes, then go on.

        With `may_be_unknown`, a URI that is too costly to match is no error yet, since middleware may answer for it.
        """
        try:
            component = None if self.filters.in_use else self._functions.find(*_target(ctx))
        except InvalidParams:
            if not may_be_unknown:
                raise
            return call_next(ctx)
        if component is None:
            return self._find_anywhere_then(call_next, may_be_unknown, ctx)
        _choose(component, ctx)
        return call_next(ctx)

    async def _find_anywhere_then(
        self, call_next: Handler, may_be_unknown: bool, ctx: Context, checks_headers: bool = False
    ) -> Any:
        is_filtered, chosen, ctx.component = self.filters.in_use, ctx.component, None
        try:
            component = await (self.find if is_filtered else self._provided)(*_target(ctx), ctx)
        except Hidden:
            raise _unknown(ctx) from None
        except InvalidParams:
            if is_filtered or not may_be_unknown:
                raise
        else:
            # An outer server has found this key already, and its filters have hidden the other rivals.
            if isinstance(component, Ambiguous) and chosen and any(each.key == chosen.key for each in component.rivals):
                component = chosen
            if component is not None:
                if checks_headers and component.header_params:
                    _check_headers(component, ctx)
                _choose(component, ctx)
        result = await call_next(ctx)
        # A shared cache would give it to callers from whom it is hidden, or who lack a mount's scopes.
        is_guarded = is_filtered or ctx.call.scopes
        return {**result, "cacheScope": "private"} if is_guarded and "cacheScope" in result else result

    async def check_headers(self, ctx: Context) -> None:
        """Check the mirrored arguments of a retry, which goes to its parked call and not to the tool."""
        if ctx.method == TOOLS_CALL:
            try:
                tool = await self.find("tool", ctx.params.name, ctx)
            except Hidden:
                raise _unknown(ctx) from None
            if tool is not None:
                _check_headers(tool, ctx)

    async def may_watch(self, ctx: Context, uri: str) -> bool:
        """A URI that is unknown or hidden is accepted alike. A hidden one's changes are then not sent."""
        if len(uri) > LONG_URI or not uri.isascii():
            await asyncio.sleep(0)  # One request may name thousands, and other calls must not wait for them all.
        await self.find_usable("resource", uri, ctx)
        return True

    async def has_scopes(self, ctx: Context) -> bool:
        for provider in self.providers:
            if await provider.has_scopes(ctx):
                return True
        return False

    async def _complete(self, ctx: Context) -> Json:
        """Answer a completion request. A completer is used even if no provider has its prompt or template."""
        params, (kind, subject) = ctx.params, _target(ctx)
        if (completer := self._completers.get((subject, params.argument.name))) is None:
            if (component := ctx.component) is None:
                raise _unknown(ctx)
            result: Json = await component.complete(ctx)
            return result if component.trusted else ctx.call.validate(result)
        # A subject that is named as the wrong kind has not had its scopes checked.
        if ctx.component is None and await self.find("template" if kind == "prompt" else "prompt", subject, ctx):
            raise _unknown(ctx)
        chosen = params.context.arguments if params.context else None
        values = await completer(params.argument.value, {"arguments": chosen or {}, "ctx": ctx})
        return completion_result([str(value) for value in values or ()])


def _target(ctx: Context) -> tuple[Kind, str]:
    """The kind and the key of the component that a request names."""
    method = ctx.call.request.method
    if method == RESOURCES_READ:
        return "resource", param(ctx, "uri")
    if method != COMPLETION_COMPLETE:
        return "tool" if method == TOOLS_CALL else "prompt", param(ctx, "name")
    ref = ctx.params.ref
    return ("prompt", ref.name) if ref.type == "ref/prompt" else ("template", ref.uri)


def _unknown(ctx: Context) -> InvalidParams:
    kind, key = _target(ctx)
    return ResourceNotFound(key) if kind == "resource" else InvalidParams(f"Unknown {NOUNS[kind]}: {key[:200]}")


def only_if_known(call_next: Handler, ctx: Context) -> Awaitable[Any]:
    """Refuse what no provider has as early as what is hidden, so that middleware treats the two alike."""
    if ctx.component is None:
        raise _unknown(ctx)
    return call_next(ctx)


def run_component(ctx: Context) -> Awaitable[Json]:
    if (component := ctx.component) is None:
        raise _unknown(ctx)
    if component.trusted:
        return component.run(ctx)
    validated = partial(_run_and_validate, component)
    return as_tool_result(validated, ctx) if ctx.method == TOOLS_CALL else validated(ctx)


async def _run_and_validate(component: Component, ctx: Context) -> Json:
    return ctx.call.validate(await component.run(ctx))


async def as_tool_result(call_next: Handler, ctx: Context) -> Any:
    """Turn a ToolError into the result that reports it, wherever in the call it was raised."""
    try:
        return await call_next(ctx)
    except ToolError as error:
        return error_result(str(error))


def _choose(component: Component, ctx: Context) -> None:
    if component.scopes:
        check_scopes(component.scopes, ctx)
        ctx.call.scopes |= component.scopes
    ctx.component = component
    if component.output_schema is not None and ctx.call.output_schema is None:
        ctx.call.output_schema = component.output_schema


def check_scopes(needed: frozenset[str], ctx: Context) -> None:
    """Raise InsufficientScope if the caller lacks one of these scopes. A local caller is not checked."""
    granted = frozenset() if ctx.principal is None else ctx.principal.scopes
    if not (ctx.call.is_local or needed <= granted):
        raise InsufficientScope(needed)


def _check_headers(tool: Component, ctx: Context) -> None:
    """Check that the mirrored headers match the arguments, since a gateway may have acted on the headers."""
    call, headers = ctx.call, ctx.headers
    is_mirrored = call.terms.revision.routing_headers and headers.get(VERSION, "").strip() == ctx.revision
    if is_mirrored and (name := wrong_param_header(headers, call.request.params, tool.header_params)):
        raise mismatch(name, headers)
