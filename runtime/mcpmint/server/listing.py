"""Answers the list requests: gathers from every provider, filters, and then pages."""

from __future__ import annotations

import asyncio
import contextlib
from bisect import bisect_right
from operator import attrgetter
from typing import TYPE_CHECKING

from mcpmint.errors import InvalidParams
from mcpmint.server.context import param
from mcpmint.server.keys import clash, clash_log

if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Iterable, Sequence

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context
    from mcpmint.server.extension import Extension
    from mcpmint.server.filters import Filters
    from mcpmint.server.provider import Component, Kind, Provider

AFTER = "after:"
"""A cursor is this and the rank of the last component sent, so it survives any change to the list."""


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
        # A provider's own cursors, and the gaps in its pages, would show how much is hidden.
        if len(providers) == 1 and not is_filtered and (page := await providers[0].page(kind, ctx)) is not None:
            if page.components is None:
                return page.fields
            lists, cursor, size, fields, is_personal = [page.components], None, None, page.fields, False
        else:
            lists = await self._gather(kind, ctx)
        result = dict(fields)
        if is_personal and "cacheScope" in result:
            result["cacheScope"] = "private"
        items: list[Json] = []
        if not is_personal and cursor is None and size is None:
            items = [component.listing for components in lists for component in components]
        else:
            # A position would show how much is hidden, and only registered functions have one that lasts.
            is_by_key = is_filtered or len(self._providers) > 1
            rank, last = attrgetter("key" if is_by_key else "position"), None
            rest = list(self._by_key(kind, lists).values())
            if size is not None or cursor is not None:
                rest.sort(key=rank)
            if cursor is not None:
                del rest[: bisect_right(rest, _read_cursor(cursor, str if is_by_key else int), key=rank)]
            async with contextlib.aclosing(self._visible(ctx, rest, rewrites)) as visible:
                async for component, listing in visible:
                    if len(items) == size:
                        result["nextCursor"] = f"{AFTER}{last}"
                        break
                    items.append(listing)
                    last = rank(component)
        result = {str(ctx.call.route.method.items): items, **result}
        is_trusted = has_only_functions or all(each.trusted for listed in lists for each in listed)
        return result if is_trusted else ctx.call.validate(result)

    async def _gather(self, kind: Kind, ctx: Context) -> Sequence[Sequence[Component]]:
        """Each provider's components, unfiltered. The providers are asked side by side."""
        providers = [provider for provider in self._providers if kind in provider.kinds]
        if len(providers) == 1:
            return [await providers[0].list(kind, ctx)]
        return await asyncio.gather(*(provider.list(kind, ctx) for provider in providers))

    async def visible(self, kind: Kind, ctx: Context) -> list[tuple[Component, Json | None]]:
        """All the components that the caller sees. Where extensions rewrite the list, each has its listing too."""
        components, rewrites = self._by_key(kind, await self._gather(kind, ctx)).values(), self._rewrites(kind, ctx)
        visible = self._visible(ctx, components, rewrites)
        return [(component, listing if rewrites else None) async for component, listing in visible]

    async def known(self, kind: Kind, ctx: Context) -> dict[str, Component]:
        """The component behind each key: the one that the caller sees, or else the hidden one."""
        by_key = self._by_key(kind, await self._gather(kind, ctx))
        return {key: await self._filters.visible(each, ctx) or each for key, each in by_key.items()}

    def _rewrites(self, kind: Kind, ctx: Context) -> list[Callable[[Json], Json | None]]:
        return [each for extension in self._extensions if (each := extension.list_filter(kind, ctx)) is not None]

    async def _visible(
        self, ctx: Context, components: Iterable[Component], rewrites: Sequence[Callable[[Json], Json | None]]
    ) -> AsyncGenerator[tuple[Component, Json], None]:
        filters = self._filters
        for each in components:
            if (component := await filters.visible(each, ctx) if filters.functions else each) is None:
                continue
            listing: Json | None = component.listing
            for rewrite in rewrites:
                listing = listing and rewrite(listing)
            if listing is not None:
                yield component, listing

    def _by_key(self, kind: Kind, lists: Sequence[Sequence[Component]]) -> dict[str, Component]:
        """Of several components with one key, only the first is listed."""
        by_key: dict[str, Component] = {}
        for components in lists:
            for component in components:
                if (first := by_key.setdefault(component.key, component)) is not component:
                    self._report_clash(clash(kind, first, component))
        return by_key


def _read_cursor(cursor: str, rank_type: type[str] | type[int]) -> str | int:
    if cursor.startswith(AFTER):
        with contextlib.suppress(ValueError):
            return rank_type(cursor.removeprefix(AFTER))
    raise InvalidParams("Invalid cursor")
