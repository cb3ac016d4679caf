"""A stateless client's `subscriptions/listen` stream, fed from each link that its calls may run on."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING

from mcpmint.capabilities import has
from mcpmint.client.subscriptions import Subscription
from mcpmint.errors import CALL_FAILURES
from mcpmint.filters import FILTERS
from mcpmint.tables import to_wire

if TYPE_CHECKING:
    from mcpmint.bridge.link import Link
    from mcpmint.context import Context
    from mcpmint.server.changes import Listener
    from mcpmint.wire import Json

log = logging.getLogger("mcpmint")


class Watch:
    def __init__(self, ctx: Context, home: Link) -> None:
        self._ctx = ctx
        self._home = home
        self._wanted: Json = to_wire(ctx.params.notifications)
        if not home.revision.listen_streams:
            declared = home.agreement.capabilities
            offered = {key for key, wanted in FILTERS.items() if has(declared, wanted.capability, home.revision)}
            self._wanted = {key: value for key, value in self._wanted.items() if value and key in offered}
        self._feeds: dict[Link, asyncio.Task[None]] = {}
        self._listener: asyncio.Future[Listener] = asyncio.get_running_loop().create_future()
        self._ended = asyncio.Event()
        self.accepted: Json = {}

    async def serve(self) -> Json:
        owner = self._home.owner
        try:
            await self._attach(self._home)
            owner.watches.add(self)
            for link in [link for link in owner.links if link.watched]:
                await self.follow(link)
            return await self._ctx.server.changes.stream(
                self._ctx, self.accepted, self._listener.set_result, self._ended
            )
        finally:
            owner.watches.discard(self)
            for feed in self._feeds.values():
                feed.cancel()

    async def follow(self, link: Link) -> None:
        """Hear of this link's changes too. Failing to is no reason to fail a call, or the stream."""
        if link not in self._feeds and link in link.owner.links:  # it may have been closed meanwhile
            try:
                await self._attach(link)
            except CALL_FAILURES as error:
                log.warning("Cannot listen for changes on a further connection: %s", error)

    async def _attach(self, link: Link) -> None:
        link.used = True
        opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._feeds = {other: feed for other, feed in self._feeds.items() if not feed.done()}
        feed = self._feeds[link] = asyncio.create_task(self._feed(link, opened))
        await asyncio.wait([feed, opened], return_when=asyncio.FIRST_COMPLETED)
        if feed.done() and not feed.cancelled():
            feed.result()

    async def _feed(self, link: Link, opened: asyncio.Future[None]) -> None:
        try:
            async with Subscription(link.client, self._wanted, meta=link.terms_of(self._ctx)) as subscription:
                self._accept(subscription.accepted)
                opened.set_result(None)
                listener = await asyncio.shield(self._listener)
                async for method, decoded in subscription:
                    params = to_wire(decoded)
                    listener.deliver((method, params.get("uri") or params.get("taskId")), params)
        except CALL_FAILURES as error:
            if not opened.done():
                raise
            log.warning("Stopped listening for changes: %s", error)
        finally:
            if link is self._home:
                self._ended.set()

    def _accept(self, accepted: Json) -> None:
        """Each link accepts only the tasks that it runs."""
        for key, value in accepted.items():
            known = self.accepted.setdefault(key, value)
            if known != value and isinstance(known, list) and isinstance(value, list):
                self.accepted[key] = [*dict.fromkeys(map(str, known + value))]
