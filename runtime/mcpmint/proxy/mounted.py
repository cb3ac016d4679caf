"""The components of all the remote servers that are mounted in one server."""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from mcpmint.proxy.listings import URI_KINDS
from mcpmint.server.keys import as_one, clash, clash_log
from mcpmint.server.provider import LIST_METHODS, Component, Provider

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Sequence

    from mcpmint.proxy.remote_mount import RemoteMount
    from mcpmint.server.context import Context
    from mcpmint.server.provider import Kind


class MountedRemotes(Provider):
    """Traces each name or URI to the upstream that listed it. No upstream is sent a request that is another's."""

    kinds = tuple(LIST_METHODS)
    is_remote = True

    def __init__(self) -> None:
        self.mounts: list[RemoteMount] = []
        self._report_clash = clash_log()
        self._listed_for: WeakKeyDictionary[object, set[tuple[RemoteMount, Kind]]] = WeakKeyDictionary()
        """The lists that each call has had fetched. One call may name thousands of unknown URIs."""

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        stacks = [contextlib.AsyncExitStack() for _ in self.mounts]
        try:
            for stack, mount in zip(stacks, self.mounts, strict=True):
                await stack.enter_async_context(mount.lifespan())
            yield
        finally:
            await asyncio.gather(*(stack.aclose() for stack in stacks))

    async def has_scopes(self, ctx: Context) -> bool:
        return any(mount.scopes for mount in self.mounts)

    async def list(self, kind: Kind, ctx: Context) -> Sequence[Component]:
        listed: dict[str, list[Component]] = {}
        for components in await asyncio.gather(*(mount.list(kind, ctx) for mount in self.mounts)):
            for component in components:
                if rivals := listed.setdefault(component.key, []):
                    self._report_clash(clash(kind, rivals[0], component))
                rivals.append(component)
        return [as_one(kind, rivals) for rivals in listed.values()]

    async def get(self, kind: Kind, key: str, ctx: Context) -> Component | None:
        mounts = [mount for mount in self.mounts if mount.inner_key(kind, key) is not None]
        if not (found := _listed(mounts, kind, key, ctx)):
            fetched = self._listed_for.setdefault(ctx.call, set())
            wanted = _lists_to_fetch(mounts, kind, key, ctx) - fetched
            fetched |= wanted
            await asyncio.gather(*(mount.list(each, ctx) for mount, each in wanted))
            found = _listed(mounts, kind, key, ctx)
        if not found and kind == "resource":
            found = [each for mount in mounts if (each := mount.match(key, ctx)) is not None]
        if not found and kind == "resource" and len(self.mounts) == 1:
            return self.mounts[0].resource(key, is_listed=False)
        return as_one(kind, found) if found else None


def _listed(mounts: Sequence[RemoteMount], kind: Kind, key: str, ctx: Context) -> list[Component]:
    return [each for mount in mounts if (each := mount.lookup(kind, key, ctx)) is not None]


def _lists_to_fetch(mounts: Sequence[RemoteMount], kind: Kind, key: str, ctx: Context) -> set[tuple[RemoteMount, Kind]]:
    """The lists that may have a key which none had when it was last fetched."""
    if kind != "resource":
        return {(mount, kind) for mount in mounts}
    matching = [mount for mount in mounts if mount.match(key, ctx) is not None]
    # A URI that fits a template or a link may also have a listing of its own, which is what a filter must judge.
    outdated = mounts if not matching else matching if ctx.call.session.server.is_filtered else ()
    return {(mount, each) for mount in mounts for each in URI_KINDS if mount in outdated or not mount.asked(each, ctx)}
