"""The Provider seam: where a server's tools, prompts and resources come from."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from mcpmint.protocol.header_params import header_params
from mcpmint_types.names import PROMPTS_LIST, RESOURCES_LIST, RESOURCES_TEMPLATES_LIST, TOOLS_LIST

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.protocol.headers import HeaderParams
    from mcpmint.server.context import Context

Kind: TypeAlias = Literal["tool", "prompt", "resource", "template"]

LIST_METHODS: dict[Kind, str] = {
    "tool": TOOLS_LIST,
    "prompt": PROMPTS_LIST,
    "resource": RESOURCES_LIST,
    "template": RESOURCES_TEMPLATES_LIST,
}


NOUNS: dict[Kind, str] = {"tool": "tool", "prompt": "prompt", "resource": "resource", "template": "resource template"}


class CacheHint(NamedTuple):
    """How a client may cache a result.

    Args:
        seconds: How long it may reuse the result.
        scope: With "public", a shared cache may serve it to anyone.
    """

    seconds: float
    scope: Literal["private", "public"] = "private"

    def to_wire(self) -> Json:
        """The hint as the keys of a result. Raises ValueError for a negative time or an unknown scope."""
        if self.seconds < 0 or self.scope not in ("private", "public"):
            raise ValueError(f"A cache hint needs a time of 0 or more, and 'private' or 'public'; got {self}")
        return {"ttlMs": round(self.seconds * 1000), "cacheScope": self.scope}


class Component(ABC):
    """A tool, a prompt, a resource or a resource template. It has its listing, and runs itself.

    Args:
        listing: Its entry in the list result, as JSON by wire key.
        scopes: The scopes that a caller's token needs.
        tags: Labels of your own, for filters and middleware to go by.
    """

    scopes: frozenset[str] = frozenset()
    tags: frozenset[str] = frozenset()
    trusted = False
    """Set it to skip validation, if the listing and the results are valid JSON of the merged types by construction."""
    is_listed = True
    """False for a guess: a key that its provider might serve. It is used only if nothing else has that key."""
    source = "the server itself"
    """Where it comes from, as the message about a clash names it."""

    def __init__(self, listing: Json, *, scopes: Iterable[str] = (), tags: Iterable[str] = ()) -> None:
        self._listing = listing
        if scopes:  # Most have neither, and a server may have many thousands of components.
            self.scopes = frozenset(scopes.split() if isinstance(scopes, str) else scopes)
        if tags:
            self.tags = frozenset([tags] if isinstance(tags, str) else tags)

    @property
    def listing(self) -> Json:
        """Its entry in the list result."""
        return self._listing

    @property
    def name(self) -> str:
        """Its name as clients see it, with the prefix of any mount."""
        return str(self.listing["name"])

    @cached_property
    def kind(self) -> Kind:
        """One of "tool", "prompt", "resource" and "template"."""
        marks: dict[str, Kind] = {"uriTemplate": "template", "uri": "resource", "inputSchema": "tool"}
        return next((kind for key, kind in marks.items() if key in self.listing), "prompt")

    @cached_property
    def key(self) -> str:
        """What requests name it by: its URI template, its URI or its name."""
        listing = self.listing
        return str(listing.get("uriTemplate") or listing.get("uri") or listing["name"])

    @cached_property
    def output_schema(self) -> Json | None:
        """A tool's `outputSchema`, which decides how its results are shaped for older clients."""
        return self.listing.get("outputSchema")

    @cached_property
    def header_params(self) -> HeaderParams:
        """The arguments of a tool that an HTTP request must mirror in headers."""
        return header_params(self.listing.get("inputSchema", {}))

    @abstractmethod
    def run(self, ctx: Context) -> Awaitable[Any]:
        """Call the tool, get the prompt or read the resource. Write it as an `async def`.

        Args:
            ctx: The call, whose `params` have the arguments or the URI.

        Returns:
            The method's result, as the generated model or as JSON.
        """

    async def complete(self, ctx: Context) -> Any:
        """Answer `completion/complete`, given its `ctx`. By default there are no suggestions."""
        return completion_result([])


class Page(NamedTuple):
    """One page of a list, from a provider that pages by itself."""

    components: Sequence[Component] | None
    """None if another type of result comes in place of the list. Then `fields` is that whole result."""
    fields: Json
    """The other keys of the list result, such as `nextCursor` and the cache hint."""


class Provider(ABC):
    """A source of components. Give it to `server.add_provider`.

    The server checks scopes and headers, runs middleware, filters and pages lists, and shapes results.

    Example:
        class Greeter(Provider):
            kinds = ("tool",)

            async def list(self, kind, ctx):
                return [Hello({"name": "hello", "inputSchema": {"type": "object"}})]
    """

    kinds: Collection[Kind] = ()
    """The kinds of component that it has. The server's capabilities follow from them."""

    is_remote = False
    """Whether asking it is slow. It is then asked after all that are not."""

    _watchers: tuple[Callable[[Kind], None], ...] = ()

    @abstractmethod
    async def list(self, kind: Kind, ctx: Context) -> Sequence[Component]:
        """Return all the components of one kind that the caller may see, in a stable order.

        Args:
            kind: "tool", "prompt", "resource" or "template".
            ctx: The request that needs the list.
        """

    async def get(self, kind: Kind, key: str, ctx: Context) -> Component | None:
        """Return the component that a request names, or None. By default this searches `list`.

        Args:
            kind: "tool", "prompt", "resource" or "template".
            key: A name or a URI template; for "resource", the URI to read. A provider with templates overrides this
                method to match that URI against them.
            ctx: The request that names it.
        """
        listed = await self.list(kind, ctx) if kind in self.kinds else ()
        return next((component for component in listed if component.key == key), None)

    async def page(self, kind: Kind, ctx: Context) -> Page | None:
        """Return one page of a list, for a provider with cursors of its own. With None, the server pages `list`.

        It is called only while no other provider has components of this kind, and the list is not filtered.

        Args:
            kind: "tool", "prompt", "resource" or "template".
            ctx: The list request, whose `params.cursor` says which page.
        """
        return None

    async def has_scopes(self, ctx: Context) -> bool:
        """Whether any component needs scopes. `ctx` is that of a client which is connecting, and not over HTTP."""
        return any(each.scopes for listed in [await self.list(kind, ctx) for kind in self.kinds] for each in listed)

    def lifespan(self) -> AbstractAsyncContextManager[object]:
        """A context that is entered for as long as the server runs, inside the server's own lifespan."""
        return contextlib.nullcontext()

    def changed(self, kind: Kind) -> None:
        """Tell clients that the list of this `kind` has changed. It may be called from any thread."""
        for watcher in self._watchers:
            watcher(kind)

    def watch(self, watcher: Callable[[Kind], None]) -> None:
        """Have `watcher(kind)` called for each `changed`. A server does this, as does a provider that wraps another."""
        self._watchers += (watcher,)


def completion_result(values: list[str]) -> Json:
    return {"completion": {"values": values, "total": len(values), "hasMore": False}}
