"""Answers the list requests: gathers from every provider, filters, and then pages."""

from __future__ import annotations

import asyncio
import contextlib
import re
from bisect import bisect_right
from typing import TYPE_CHECKING, TypeAlias

from mcpmint.errors import InvalidParams
from mcpmint.server.context import param
from mcpmint.server.keys import clash, clash_log

if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Iterator, Sequence

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context
    from mcpmint.server.extension import Extension
    from mcpmint.server.filters import Filters
    from mcpmint.server.provider import Component, Kind, Provider

Place: TypeAlias = tuple[int, int]
"""The index of a component's provider, and its position there."""

_CURSOR = re.compile(r"([0-9]{1,19})(?:-([0-9]{1,9}))?")
"""The position of the last component sent, and the index of its provider if that is not the first."""


class Lister:
    def __init__(
        self,
        providers: Sequence[Provider],
        filters: Filters,
        extensions: Sequence[Extension],
        page_size: int | None,
        cache_hint: Json,
    ) -> None:
        if page_size is not None and page_size < 1:
            raise ValueError("page_size must be at least 1")
        self._providers = providers
        self._filters = filters
        self._extensions = extensions
        self._page_size = page_size
        self._cache_hint = cache_hint
        self._report_clash = clash_log()

    async def page(self, kind: Kind, ctx: Context) -> Json:
        """The result of a list request."""
        providers = [provider for provider in self._providers if kind in provider.kinds]
        rewrites = self._rewrites(kind, ctx)
        cursor, size, fields = param(ctx, "cursor"), self._page_size, self._cache_hint
        is_filtered = self._filters.in_use or bool(rewrites)
        # Only registered functions are known to be the same for every caller.
        has_only_functions = all(provider is self._providers[0] for provider in providers)
        is_personal = is_filtered or not has_only_functions
        lists: Sequence[Sequence[Component]]
        if len(providers) == 1 and (page := await providers[0].page(kind, ctx)) is not None:
            if page.components is None:
                return page.fields
            lists, cursor, size, fields, is_personal = [page.components], None, None, page.fields, is_filtered
        else:
            lists = await self.gather(kind, ctx)
        result = dict(fields)
        if is_personal and "cacheScope" in result:
            result["cacheScope"] = "private"
        items: list[Json] = []
        if not is_personal and cursor is None and size is None:
            items = [component.listing for components in lists for component in components]
        else:
            last = _read_cursor(cursor)
            async with contextlib.aclosing(self._visible(kind, ctx, lists, rewrites, last)) as visible:
                async for place, _, listing in visible:
                    if len(items) == size:
                        result["nextCursor"] = f"{last[1]}-{last[0]}" if last[0] else str(last[1])
                        break
                    items.append(listing)
                    last = place
        result = {str(ctx.call.route.method.items): items, **result}
        is_trusted = has_only_functions or all(each.trusted for listed in lists for each in listed)
        return result if is_trusted else ctx.call.validate(result)

    async def gather(self, kind: Kind, ctx: Context) -> Sequence[Sequence[Component]]:
        """Each provider's components, unfiltered. The providers are asked side by side."""
        providers = [provider for provider in self._providers if kind in provider.kinds]
        if len(providers) == 1:
            return [await providers[0].list(kind, ctx)]
        return await asyncio.gather(*(provider.list(kind, ctx) for provider in providers))

    async def visible(self, kind: Kind, ctx: Context) -> list[tuple[Component, Json]]:
        """All the components that the caller sees, each with its listing as the caller sees that."""
        entries = self._visible(kind, ctx, await self.gather(kind, ctx), self._rewrites(kind, ctx), (0, 0))
        return [(component, listing) async for _, component, listing in entries]

    def _rewrites(self, kind: Kind, ctx: Context) -> list[Callable[[Json], Json | None]]:
        return [each for extension in self._extensions if (each := extension.list_filter(kind, ctx)) is not None]

    async def _visible(
        self,
        kind: Kind,
        ctx: Context,
        lists: Sequence[Sequence[Component]],
        rewrites: Sequence[Callable[[Json], Json | None]],
        start: Place,
    ) -> AsyncGenerator[tuple[Place, Component, Json], None]:
        filters = self._filters
        for place, component in self._after(kind, start, lists):
            if filters.functions and not await filters.allow(component, ctx):
                continue
            listing: Json | None = component.listing
            for rewrite in rewrites:
                listing = listing and rewrite(listing)
            if listing is not None:
                yield place, component, listing

    def _after(
        self, kind: Kind, start: Place, lists: Sequence[Sequence[Component]]
    ) -> Iterator[tuple[Place, Component]]:
        """The components that follow a cursor. Of several with one key, only the first is listed."""
        taken: dict[str, Component] = {}
        for provider, components in enumerate(lists):
            if provider >= start[0]:
                first = _index_after(start[1], components) if provider == start[0] else 0
                for index, component in enumerate(components[first:], first + 1):
                    if not taken or (other := taken.get(component.key)) is None:
                        yield (provider, component.position or index), component
                    else:
                        self._report_clash(clash(kind, other, component))
            if provider + 1 < len(lists):
                taken = {component.key: component for component in components} | taken


def _read_cursor(cursor: str | None) -> Place:
    if cursor is None:
        return 0, 0
    if not (parts := _CURSOR.fullmatch(cursor)):
        raise InvalidParams("Invalid cursor")
    return int(parts[2] or 0), int(parts[1])


def _index_after(position: int, components: Sequence[Component]) -> int:
    return bisect_right(range(len(components)), position, key=lambda index: components[index].position or index + 1)
