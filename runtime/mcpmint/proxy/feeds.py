"""Feeds the subscriptions of a gateway's clients from its upstreams, also from those that come up later."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from mcpmint.errors import CALL_FAILURES, McpError, RemoteError
from mcpmint.extensions.tasks.dialects import FILTER
from mcpmint.protocol.subscriptions import FILTERS, URIS, merge_filters
from mcpmint.protocol.tables import to_wire
from mcpmint.proxy.listings import URI_KINDS, RemoteComponent
from mcpmint.proxy.mounted import MountedRemotes
from mcpmint.proxy.remote import UpstreamErrors
from mcpmint.proxy.remote_mount import FIRST_RETRY, LAST_RETRY, RemoteMount, succeeded
from mcpmint.server.call import Feed
from mcpmint.server.mounts import innermost
from mcpmint.utils.concurrency import TaskSet, backoff, wait_for
from mcpmint_types.names import (
    NOTIFICATIONS_RESOURCES_UPDATED,
    RESOURCES_LIST,
)

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context, Handler
    from mcpmint.server.provider import Kind
    from mcpmint.server.session import ServerSession
    from mcpmint.server.subscriptions import Listener

log = logging.getLogger("mcpmint")


class Unfed:
    """The URIs that one session or stream watches, and that no upstream feeds yet. Theirs may be down."""

    def __init__(self) -> None:
        self.uris: set[str] = set()
        self.subscribed: set[str] = set()
        """For a session: every URI that it is subscribed to, fed or not."""
        self.is_due = asyncio.Event()
        """Set when an upstream is back or its resources have changed, so that they are traced again."""


class UpstreamFeeds:
    """`subscribe`, `unsubscribe` and `listen` wrap the server's handlers of those requests."""

    def __init__(self, remotes: MountedRemotes) -> None:
        self._mounts = remotes.mounts
        self._all_unfed: WeakSet[Unfed] = WeakSet()
        self._sessions: dict[ServerSession, Unfed] = {}
        remotes.watch(self._list_changed)

    async def _holder_of(self, uri: str, ctx: Context) -> RemoteMount | None:
        found = innermost(await ctx.call.find("resource", uri))
        remote = found.remote if isinstance(found, RemoteComponent) else None
        return next((mount for mount in self._mounts if mount.remote is remote), None)

    def _list_changed(self, kind: Kind) -> None:
        for unfed in self._all_unfed if kind in URI_KINDS else ():
            unfed.is_due.set()

    async def _traced_later(self, unfed: Unfed, ctx: Context) -> AsyncIterator[dict[str, RemoteMount]]:
        """Each time that it is due, give the holders that are now known for unfed URIs."""
        while True:
            await unfed.is_due.wait()
            unfed.is_due.clear()
            holders, aside = {}, ctx.call.aside(RESOURCES_LIST)  # A call fetches each list only once.
            for uri in list(unfed.uris):
                with contextlib.suppress(McpError):  # The caller lacks its scopes, for one.
                    if (mount := await self._holder_of(uri, aside)) is not None:
                        holders[uri] = mount
            yield holders

    async def subscribe(self, ctx: Context, call_next: Handler) -> Any:
        result, session, uri = await call_next(ctx), ctx.call.session, ctx.params.uri
        if (unfed := self._sessions.get(session)) is None:
            self._all_unfed.add(unfed := self._sessions.setdefault(session, Unfed()))
            session.add_close_callback(partial(self._sessions.pop, session))
            session.add_close_callback(asyncio.create_task(self._subscribe_later(unfed, ctx)).cancel)
        unfed.uris.add(uri)
        unfed.subscribed.add(uri)
        if (mount := await self._holder_of(uri, ctx)) is not None:
            with UpstreamErrors(mount.remote, ctx):
                await _feed_session(mount, uri, unfed, ctx)
        return result

    async def _subscribe_later(self, unfed: Unfed, ctx: Context) -> None:
        listener = ctx.call.session.listener
        assert listener is not None
        async for holders in self._traced_later(unfed, ctx):
            for uri, mount in holders.items():
                with contextlib.suppress(McpError):  # The mount has logged it.
                    if uri in unfed.uris and await _feed_session(mount, uri, unfed, ctx.call.aside(RESOURCES_LIST)):
                        # It may have changed meanwhile.
                        listener.deliver((NOTIFICATIONS_RESOURCES_UPDATED, uri), {"uri": uri})

    async def unsubscribe(self, ctx: Context, call_next: Handler) -> Any:
        result, uri = await call_next(ctx), ctx.params.uri
        if (unfed := self._sessions.get(ctx.call.session)) is not None:
            unfed.subscribed.discard(uri)
            if uri in unfed.uris:
                unfed.uris.remove(uri)
                return result
        mount = await self._holder_of(uri, ctx)
        return result if mount is None else await mount.remote.forward(ctx)

    async def listen(self, ctx: Context, call_next: Handler) -> Any:
        """Feed the stream from every upstream. The server acknowledges it once they have, or are late."""
        asked, limit = to_wire(ctx.params.notifications), ctx.call.session.limits.subscriptions
        lists = {key: True for key in FILTERS if key != URIS and asked.get(key)}
        self._all_unfed.add(unfed := Unfed())
        holders = {uri: await self._holder_of(uri, ctx) for uri in asked.get(URIS, ())[:limit]}
        unfed.uris = {uri for uri, holder in holders.items() if holder is None}
        task_ids = asked[FILTER][:limit] if isinstance(asked.get(FILTER), list) else []
        listener: asyncio.Future[Listener] = asyncio.get_running_loop().create_future()
        accepted: Json = {}
        feeds, waits = TaskSet(), []
        for mount in self._mounts:
            uris = [uri for uri, holder in holders.items() if holder is mount]
            tasks = [task_id for task_id in task_ids if mount.remote.connector.has_task(ctx, task_id)]
            if wanted := lists | {key: value for key, value in ((URIS, uris), (FILTER, tasks)) if value}:
                feeds.spawn(_keep_listening(mount, ctx, wanted, listener, accepted, tried := asyncio.Event()))
                waits.append(wait_for(tried, mount.patience))
        if unfed.uris:
            feeds.spawn(self._listen_later(unfed, ctx, listener, feeds))
        try:
            await asyncio.gather(*waits)
            ctx.call.add_feed(Feed(accepted, listener.set_result))
            return await call_next(ctx)
        finally:
            feeds.cancel()

    async def _listen_later(
        self, unfed: Unfed, ctx: Context, listener: asyncio.Future[Listener], feeds: TaskSet
    ) -> None:
        async for holders in self._traced_later(unfed, ctx):
            unfed.uris -= holders.keys()
            for mount in set(holders.values()):
                wanted = {URIS: [uri for uri, holder in holders.items() if holder is mount]}
                feeds.spawn(_keep_listening(mount, ctx, wanted, listener, {}, asyncio.Event()))


async def _feed_session(mount: RemoteMount, uri: str, unfed: Unfed, ctx: Context) -> bool:
    """Subscribe a session upstream. The URI stays unfed until the upstream answers. A refusal in time is raised."""

    async def subscribe() -> None:
        try:
            await mount.remote.subscribe(uri, ctx)
        except McpError:
            unfed.uris.discard(uri)  # It would only refuse again.
            raise
        unfed.uris.discard(uri)
        if uri not in unfed.subscribed:  # The session unsubscribed while the upstream was slow to answer.
            await mount.remote.unsubscribe(uri, ctx)

    task = await mount.attempt(subscribe())
    if task.done() and not task.cancelled() and isinstance(refusal := task.exception(), McpError):
        raise refusal
    return succeeded(task)


async def _keep_listening(
    mount: RemoteMount,
    ctx: Context,
    wanted: Json,
    listener: asyncio.Future[Listener],
    accepted: Json,
    tried: asyncio.Event,
) -> None:
    """Listen to one upstream for as long as the client does, however often it goes away."""
    for failures in itertools.count():
        try:
            async with mount.remote.stream(ctx, wanted, listener) as stream:
                merge_filters(accepted, stream.accepted)
                if listener.done():
                    stream.announce_all()  # Anything may have changed meanwhile.
                tried.set()
                await stream.ended.wait()
        except CALL_FAILURES as error:
            log.debug("Cannot listen to %s: %s", mount.source, error)
            if isinstance(error, RemoteError):
                return
        finally:
            tried.set()
        await asyncio.sleep(backoff(failures, FIRST_RETRY, LAST_RETRY))
