"""Change notifications: who listens to what, by a session's subscriptions or by a `subscriptions/listen` stream."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading
from functools import partial
from typing import TYPE_CHECKING, Any

from mcpmint.errors import McpError
from mcpmint.jsonrpc.codec import Json, RequestId, encode, notification, with_meta
from mcpmint.protocol.capabilities import has, lacking
from mcpmint.protocol.subscriptions import FILTERS
from mcpmint.shaping import shaper, to_wire_form
from mcpmint.utils.budget import Allocation, over_budget
from mcpmint.utils.fair_share import FairShareLimiter
from mcpmint_types import INTERNAL_ERROR, META_SUBSCRIPTION_ID, METHODS
from mcpmint_types.names import (
    NOTIFICATIONS_RESOURCES_UPDATED,
    NOTIFICATIONS_SUBSCRIPTIONS_ACKNOWLEDGED,
    RESOURCES_SUBSCRIBE,
    RESOURCES_UNSUBSCRIBE,
    SUBSCRIPTIONS_LISTEN,
)

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping

    from mcpmint.cluster.broadcast import ChangeBroadcaster
    from mcpmint.jsonrpc.channel import Channel
    from mcpmint.jsonrpc.peer import Peer
    from mcpmint.limits import Limits
    from mcpmint.protocol.subscriptions import Topic
    from mcpmint.server.context import Context
    from mcpmint.server.router import Step
    from mcpmint.utils.principal import Caller
    from mcpmint_types import Method, Revision

TOPIC_BYTES = 400
"""The memory of a watched topic, apart from its subject."""


class Listener:
    """One receiver of changes. While its channel is congested, only the latest message of each topic is kept."""

    __slots__ = (
        "_backlog",
        "_caller",
        "_changes",
        "_channel",
        "_flusher",
        "_revision",
        "_tag",
        "declared",
        "muted",
        "topics",
    )

    def __init__(
        self,
        changes: SubscriptionManager,
        channel: Channel,
        revision: Revision,
        caller: Caller,
        tag: RequestId | None = None,
    ) -> None:
        self._caller = caller
        self._changes = changes
        self._channel = channel
        self._revision = revision
        self._tag = tag
        self._backlog: dict[Topic, Json] = {}
        self._flusher: asyncio.Task[None] | None = None
        self.topics: dict[Topic, Allocation] = {}
        self.declared: Json | None = None
        """For a session: the capabilities that its handshake named. It hears of no others."""
        self.muted: Collection[str] = ()
        """For a session: the notifications of extensions that its client did not declare."""

    def watch(self, topic: Topic, *, promised: bool = False) -> None:
        """A subscription that another replica has `promised` is taken whether or not there is room."""
        if topic in self.topics:
            return
        if len(self.topics) >= self._changes.limits.subscriptions:
            raise McpError(
                INTERNAL_ERROR, f"At most {self._changes.limits.subscriptions} things can be watched at once"
            )
        allocation = Allocation("kept", self._caller)
        if not allocation.resize(TOPIC_BYTES + sys.getsizeof(topic[1]), if_room=not promised):
            raise over_budget("nothing more can be watched. Try again later")
        self.topics[topic] = allocation
        self._changes.listeners.setdefault(topic, set()).add(self)
        self._changes.follow()

    def watch_lists(self) -> None:
        """A session hears of every change that is about no one thing."""
        self._changes.sessions.add(self)
        self._changes.follow()

    def unwatch(self, topic: Topic) -> None:
        if topic in self.topics:
            self.topics.pop(topic).release()
            listeners = self._changes.listeners[topic]
            listeners.remove(self)
            if not listeners:
                del self._changes.listeners[topic]

    def close(self) -> None:
        self._changes.sessions.discard(self)
        for topic in list(self.topics):
            self.unwatch(topic)
        if self._flusher is not None:
            self._flusher.cancel()

    def deliver(self, topic: Topic, params: Json) -> None:
        method = topic[0]
        if method in self.muted:
            return
        if method in METHODS:
            row = self._revision.methods.get(method)
            if row is None or (self.declared is not None and lacking(row, params, self.declared, self._revision)):
                return
        if self._channel.congested or self._backlog:
            self._backlog[topic] = params
            if self._flusher is None or self._flusher.done():
                self._flusher = asyncio.create_task(self._flush())
        else:
            self.send(method, params)

    def send(self, method: str, params: Json) -> None:
        params = shaper(self._revision, self._changes.methods.get(method, method), "params")(params, None)
        if self._tag is not None:
            params = with_meta(params, {META_SUBSCRIPTION_ID: self._tag})
        message = notification(method, to_wire_form(self._revision, method, "params", params))
        self._channel.send(message, encode(message))

    async def _flush(self) -> None:
        while self._backlog:
            await self._channel.drain()
            topic = next(iter(self._backlog))
            self.send(topic[0], self._backlog.pop(topic))


class SubscriptionManager:
    def __init__(self, limits: Limits, methods: Mapping[str, Method[Any, Any]]) -> None:
        self.limits = limits
        self.methods = methods
        """The rows of the server's extensions."""
        self.filters = dict(FILTERS)
        self.guards: dict[str, Callable[[Context, str], Awaitable[bool]]] = {}
        """By notification: whether this caller may watch that thing."""
        self.feeds: dict[str, Callable[[Context, str, Callable[[Json], None]], Coroutine[Any, Any, None]]] = {}
        """By notification, for those that are not announced: what delivers one thing's changes to one stream."""
        self.listeners: dict[Topic, set[Listener]] = {}
        self.sessions: set[Listener] = set()
        self.loop: asyncio.AbstractEventLoop | None = None
        """Set while the server runs."""
        self.spread: ChangeBroadcaster | None = None
        """Set while it runs with a shared store."""
        self._streams: dict[asyncio.Event, Peer] = {}
        self._shares = FairShareLimiter(limits.subscriptions)
        self._due: dict[Topic, Json] = {}
        self._due_lock = threading.Lock()
        self.steps: dict[str, Step] = {
            SUBSCRIPTIONS_LISTEN: self._listen,
            RESOURCES_SUBSCRIBE: self._subscribe,
            RESOURCES_UNSUBSCRIBE: self._unsubscribe,
        }

    def announce(self, topic: Topic, params: Json) -> None:
        """From any thread. Changes to one topic within one turn of the loop go out as one."""
        if (loop := self.loop) is not None:
            with self._due_lock:
                already_due = topic in self._due
                self._due[topic] = params
            if not already_due:
                with contextlib.suppress(RuntimeError):  # the loop has just closed
                    loop.call_soon_threadsafe(self._publish, topic)

    def _publish(self, topic: Topic) -> None:
        with self._due_lock:
            params = self._due.pop(topic, None)
        if params is not None:
            self.deliver(topic, params)
            if self.spread is not None:
                self.spread.send(topic, params)

    def follow(self) -> None:
        if self.spread is not None:
            self.spread.follow()

    async def join(self) -> None:
        """Return once this replica hears what the others announce. StoreError while it cannot."""
        if self.spread is not None:
            await self.spread.join()

    def deliver(self, topic: Topic, params: Json) -> None:
        for listener in (*self.listeners.get(topic, ()), *(self.sessions if topic[1] is None else ())):
            listener.deliver(topic, params)

    def end_streams(self, peer: Peer | None = None) -> None:
        """End the listen streams, of one connection or of all, with the result that says so."""
        for ended, owner in self._streams.items():
            if peer is None or owner is peer:
                ended.set()

    async def stop(self) -> None:
        self.loop = None
        self._due.clear()
        self.end_streams()
        spread, self.spread = self.spread, None
        if spread is not None:
            await spread.stop()

    async def _allowed(self, ctx: Context, method: str, subject: str) -> bool:
        return method not in self.guards or await self.guards[method](ctx, subject)

    async def _listen(self, ctx: Context) -> Json:
        await self.join()
        accepted, topics = await self._choose(ctx)
        feeding: list[asyncio.Task[None]] = []

        def attach(listener: Listener) -> None:
            for topic in dict.fromkeys(topics):
                if (feed := self.feeds.get(topic[0])) is not None and topic[1] is not None:
                    feeding.append(asyncio.create_task(feed(ctx, topic[1], partial(listener.deliver, topic))))
                else:
                    listener.watch(topic)

        try:
            return await self.stream(ctx, accepted, attach, asyncio.Event())
        finally:
            for task in feeding:
                task.cancel()

    async def stream(
        self, ctx: Context, accepted: Json, attach: Callable[[Listener], object], ended: asyncio.Event
    ) -> Json:
        """Answer a listen request: `attach` gives its listener something to hear, until `ended` is set."""
        request, revision, caller = ctx.request, ctx.terms.revision, ctx.request.caller
        if not self._shares.has_room(caller):
            raise McpError(INTERNAL_ERROR, "Too many subscriptions are open; try again later")
        if not request.allocation.keep():
            raise over_budget("no stream can be opened. Try again later")
        listener = Listener(self, request.channel, revision, caller, request.id)
        try:
            self._streams[ended] = request.peer
            self._shares.take(caller)
            attach(listener)
            listener.send(NOTIFICATIONS_SUBSCRIPTIONS_ACKNOWLEDGED, {"notifications": accepted})
            request.peer.scheduler.release(request)
            await ended.wait()
        finally:
            del self._streams[ended]
            self._shares.give_back(caller)
            listener.close()
        return {"_meta": {META_SUBSCRIPTION_ID: request.id}}

    async def _choose(self, ctx: Context) -> tuple[Json, list[Topic]]:
        """The part of the client's filter that this server honours."""
        revision = ctx.terms.revision
        declared = ctx.server.offer(revision).declared
        accepted: dict[str, Any] = {}
        topics: list[Topic] = []
        for key, wanted in ctx.request.params["notifications"].items():
            known = self.filters.get(key)
            if known is None or not wanted or not has(declared, known.capability, revision):
                continue
            if isinstance(wanted, list):
                subjects = [item for item in wanted[: self.limits.subscriptions + 1] if isinstance(item, str)]
                accepted[key] = [item for item in subjects if await self._allowed(ctx, known.method, item)]
                topics += [(known.method, item) for item in accepted[key]]
            elif known.method not in self.guards:
                accepted[key] = True
                topics.append((known.method, None))
        return accepted, topics

    async def _subscribe(self, ctx: Context) -> Json:
        assert ctx.session.listener is not None
        await self.join()
        if await self._allowed(ctx, NOTIFICATIONS_RESOURCES_UPDATED, ctx.params.uri):
            ctx.session.listener.watch((NOTIFICATIONS_RESOURCES_UPDATED, ctx.params.uri))
        return {}

    async def _unsubscribe(self, ctx: Context) -> Json:
        assert ctx.session.listener is not None
        ctx.session.listener.unwatch((NOTIFICATIONS_RESOURCES_UPDATED, ctx.params.uri))
        return {}
