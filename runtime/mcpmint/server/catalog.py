"""A server's tools, resources, prompts and completions, and the methods that serve them."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import logging
from bisect import bisect_right
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from mcpmint.errors import InsufficientScope, InvalidParams, ResourceNotFound
from mcpmint.functions import FunctionPrompt, FunctionResource, FunctionTool, TemplateIndex, as_async
from mcpmint.shaping import tool_shaper
from mcpmint.utils.deadline import TooCostly, within
from mcpmint_types.names import (
    COMPLETION_COMPLETE,
    PROMPTS_GET,
    PROMPTS_LIST,
    RESOURCES_LIST,
    RESOURCES_READ,
    RESOURCES_TEMPLATES_LIST,
    RESULT_INPUT_REQUIRED,
    TOOLS_CALL,
    TOOLS_LIST,
)

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterable, Iterator

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.limits import Limits
    from mcpmint.server.context import Context
    from mcpmint.server.router import Step

log = logging.getLogger("mcpmint")

LONG_URI = 100

F = TypeVar("F", FunctionTool, FunctionResource, FunctionPrompt)


class CacheHint(NamedTuple):
    """How many seconds a client may reuse a result for, and whether a shared cache may serve it to anyone."""

    seconds: float
    scope: Literal["private", "public"] = "private"

    def to_wire(self) -> Json:
        if self.seconds < 0 or self.scope not in ("private", "public"):
            raise ValueError(f"A cache hint needs a time of 0 or more, and 'private' or 'public'; got {self}")
        return {"ttlMs": round(self.seconds * 1000), "cacheScope": self.scope}


class Entry(Generic[F]):
    __slots__ = ("function", "hint", "position", "scopes")

    def __init__(self, function: F, scopes: Iterable[str], cache: CacheHint | None = None) -> None:
        self.function: F = function
        self.scopes = frozenset(scopes.split() if isinstance(scopes, str) else scopes)
        self.hint = cache.to_wire() if cache else {}
        self.position = 0
        if self.scopes and cache and cache.scope == "public":
            raise ValueError("What needs scopes cannot be cached as public")

    def listing(self) -> Json | None:
        """Schemas are built on first use. A function whose hints give none costs only itself."""
        try:
            return self.function.listing
        except (TypeError, ValueError):
            log.exception("Left %s out of the list", self.function.name)
            return None

    def admit(self, ctx: Context) -> None:
        """Scopes are a token's. On stdio and in memory none is asked for; over HTTP, a caller without one has none."""
        if self.scopes and (ctx.headers if ctx.principal is None else not self.scopes <= ctx.principal.scopes):
            raise InsufficientScope(self.scopes)


class Shelf(Generic[F]):
    """Entries in the order of their registration. A cursor is a position, so it survives changes to the list."""

    def __init__(self, noun: str, method: str, changed: Callable[[str, bool], None], limits: Limits) -> None:
        self.noun = noun
        self.method = method
        self.entries: dict[str, Entry[F]] = {}
        self.used = False
        self._changed = changed
        self._limits = limits
        self._positions = itertools.count(1)

    def add(self, key: str, entry: Entry[F]) -> None:
        if key in self.entries:
            raise ValueError(f"There is already a {self.noun} {key!r}; remove it first, or choose another name")
        entry.function.use_limits(self._limits)
        entry.position = next(self._positions)
        self.entries[key] = entry
        first, self.used = not self.used, True
        self._changed(self.method, first)

    def remove(self, key: str) -> None:
        if key not in self.entries:
            raise KeyError(f"There is no {self.noun} {key!r}")
        del self.entries[key]
        self._changed(self.method, False)

    def find(self, key: str, ctx: Context) -> Entry[F]:
        entry = self.entries.get(key)
        if entry is None:
            raise InvalidParams(f"Unknown {self.noun}: {key[:200]}")
        entry.admit(ctx)
        return entry

    def page(self, cursor: str | None, size: int | None) -> tuple[list[Entry[F]], str | None]:
        entries, start = list(self.entries.values()), 0
        if cursor is not None:
            if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 20):
                raise InvalidParams("Invalid cursor")
            start = bisect_right(entries, int(cursor), key=lambda entry: entry.position)
        if size is None or start + size >= len(entries):
            return entries[start:], None
        return entries[start : start + size], str(entries[start + size - 1].position)


class Catalog:
    def __init__(
        self, changed: Callable[[str, bool], None], page_size: int | None, cache: CacheHint | None, limits: Limits
    ) -> None:
        """`changed` gets the method of a list that changed, and whether the server's capabilities may have too."""
        if page_size is not None and page_size < 1:
            raise ValueError("page_size must be at least 1")
        self.page_size = page_size
        self._limits = limits
        self.hint = cache.to_wire() if cache else {}
        self.tools = Shelf[FunctionTool]("tool", TOOLS_LIST, changed, limits)
        self.prompts = Shelf[FunctionPrompt]("prompt", PROMPTS_LIST, changed, limits)
        self.resources = Shelf[FunctionResource]("resource", RESOURCES_LIST, changed, limits)
        self.templates = Shelf[FunctionResource]("resource template", RESOURCES_TEMPLATES_LIST, changed, limits)
        self.completers: dict[tuple[str, str], Callable[[str, Json], Awaitable[Any]]] = {}
        self._index: TemplateIndex[Entry[FunctionResource]] = TemplateIndex()
        self._shelves: tuple[Shelf[Any], ...] = (self.tools, self.prompts, self.resources, self.templates)
        self.steps: dict[str, Step] = {
            **{shelf.method: partial(self._list, shelf) for shelf in self._shelves},
            TOOLS_CALL: self._call_tool,
            PROMPTS_GET: self._get_prompt,
            RESOURCES_READ: self._read_resource,
            COMPLETION_COMPLETE: self._complete,
        }

    def offered(self) -> Iterator[str]:
        """Methods that have something to serve."""
        yield from (shelf.method for shelf in self._shelves if shelf.used)
        if self.completers or self.prompts.used or self.templates.used:
            yield COMPLETION_COMPLETE

    @property
    def has_scopes(self) -> bool:
        return any(entry.scopes for shelf in self._shelves for entry in shelf.entries.values())

    def add_resource(self, entry: Entry[FunctionResource]) -> None:
        resource = entry.function
        if resource.template is None:
            return self.resources.add(resource.uri, entry)
        self.templates.add(resource.uri, entry)
        self._index.add(resource.template, entry)

    def remove_resource(self, uri: str) -> None:
        if uri in self.templates.entries:
            self._index.remove(uri)
            self.templates.remove(uri)
        else:
            self.resources.remove(uri)

    def add_completer(self, subject: str, argument: str, function: Callable[..., Any]) -> None:
        run = as_async(function)
        wanted = inspect.signature(function).parameters.keys() & {"arguments", "ctx"}
        self.completers[subject, argument] = lambda value, extras: run(value, **{key: extras[key] for key in wanted})

    def resolve(self, uri: str) -> tuple[Entry[FunctionResource], Json] | None:
        if (entry := self.resources.entries.get(uri)) is not None:
            return entry, {}
        try:
            return within(self._limits.validation, self._index.match, uri)
        except TooCostly as error:
            raise InvalidParams(f"Invalid URI: {error}") from None

    async def may_watch(self, ctx: Context, uri: str) -> bool:
        if len(uri) > LONG_URI or not uri.isascii():
            await asyncio.sleep(0)  # One request may name thousands, and other calls must not wait for them all.
        if (found := self.resolve(uri)) is not None:
            found[0].admit(ctx)
        return True

    def check_scopes(self, ctx: Context) -> None:
        """Refuses a caller who lacks the scopes of what the request names, before middleware can answer for it."""
        params = ctx.params
        entry: Entry[Any] | None = None
        if ctx.method == RESOURCES_READ:
            with suppress(InvalidParams):  # A URI that no template takes may be middleware's own.
                entry, _ = self.resolve(params.uri) or (None, None)
        elif ctx.method != COMPLETION_COMPLETE:
            entry = (self.tools if ctx.method == TOOLS_CALL else self.prompts).entries.get(params.name)
        elif params.ref.type == "ref/prompt":
            entry = self.prompts.entries.get(params.ref.name)
        else:
            entry = self.resources.entries.get(params.ref.uri) or self.templates.entries.get(params.ref.uri)
        if entry is not None:
            entry.admit(ctx)

    def expect_tool_result(self, ctx: Context) -> None:
        """Shapes the call's result for the tool that it names, even if middleware or a handler gives that result."""
        if (entry := self.tools.entries.get(ctx.params.name)) is not None:
            with suppress(TypeError, ValueError):  # A tool whose hints give no schema is not listed.
                _shape_for(entry.function, ctx)

    async def _list(self, shelf: Shelf[Any], ctx: Context) -> Json:
        entries, cursor = shelf.page(ctx.params.cursor, self.page_size)
        assert ctx.route.method.items is not None
        result = {ctx.route.method.items: [item for entry in entries if (item := entry.listing())], **self.hint}
        return result if cursor is None else {**result, "nextCursor": cursor}

    def _call_tool(self, ctx: Context) -> Awaitable[Json]:
        tool = self.tools.find(ctx.params.name, ctx).function
        _shape_for(tool, ctx)
        return tool.call(ctx.params.arguments or {}, ctx)

    def _get_prompt(self, ctx: Context) -> Awaitable[Json]:
        return self.prompts.find(ctx.params.name, ctx).function.get(ctx.params.arguments or {}, ctx)

    async def _read_resource(self, ctx: Context) -> Json:
        uri = ctx.params.uri
        if (found := self.resolve(uri)) is None:
            raise ResourceNotFound(uri)
        entry, variables = found
        entry.admit(ctx)
        result = await entry.function.read(uri, variables, ctx)
        return result if result.get("resultType") == RESULT_INPUT_REQUIRED else {**entry.hint, **result}

    async def _complete(self, ctx: Context) -> Json:
        reference, name, typed = ctx.params.ref, ctx.params.argument.name, ctx.params.argument.value
        shelf: Shelf[Any] = self.prompts
        if reference.type == "ref/prompt":
            subject = reference.name
        else:
            subject = reference.uri
            shelf = self.resources if subject in self.resources.entries else self.templates
        completer = self.completers.get((subject, name))
        # A completer may belong to a prompt or a template that a handler of the user's serves.
        entry = shelf.find(subject, ctx) if completer is None or subject in shelf.entries else None
        if completer is not None:
            chosen = ctx.params.context.arguments if ctx.params.context else None
            values = [str(value) for value in await completer(typed, {"arguments": chosen or {}, "ctx": ctx}) or ()]
        else:
            assert entry is not None
            values = [value for value in entry.function.choices(name) if value.lower().startswith(typed.lower())]
        return {"completion": {"values": values, "total": len(values), "hasMore": False}}


def _shape_for(tool: FunctionTool, ctx: Context) -> None:
    """The first tool with a schema decides: if middleware calls another, the client still expects the one it named."""
    if "outputSchema" in tool.listing and ctx.shape is ctx.route.shape:
        ctx.shape = tool_shaper(ctx.terms.revision, tool.listing["outputSchema"])
