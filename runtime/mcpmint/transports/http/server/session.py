"""One replica's part of a handshake session. The store has what every replica needs to take it up."""

from __future__ import annotations

import contextlib
import math
import re
import time
from typing import TYPE_CHECKING, Any

from mcpmint.errors import InvalidParams
from mcpmint.jsonrpc.codec import encode, is_request_id
from mcpmint.server.session import ServerSession
from mcpmint.server.subscriptions import Listener
from mcpmint.server.terms import Terms
from mcpmint.store import ReplicaLost, StoreError
from mcpmint.transports.http.server.events import EventLog, StreamEvent
from mcpmint.transports.http.server.request import params_of
from mcpmint.transports.http.server.streams import StandaloneStream
from mcpmint_types import revision
from mcpmint_types.names import (
    INITIALIZE,
    LOGGING_SET_LEVEL,
    NOTIFICATIONS_CANCELLED,
    NOTIFICATIONS_PROGRESS,
    NOTIFICATIONS_RESOURCES_UPDATED,
    RESOURCES_SUBSCRIBE,
    RESOURCES_UNSUBSCRIBE,
)

if TYPE_CHECKING:
    import asyncio
    from collections.abc import Iterator

    from mcpmint.jsonrpc.codec import Json, RequestId
    from mcpmint.jsonrpc.scheduling import Incoming
    from mcpmint.protocol.subscriptions import Topic
    from mcpmint.server.app import Server
    from mcpmint.transports.http.server.streams import ResumedStream, SessionPost
    from mcpmint.utils.budget import Allocation
    from mcpmint_types import Revision

NEWS = "session"
"""The kind of the messages by which replicas keep their parts of a session in step."""
_OUR_ID = re.compile(r"([0-9a-f]{1,64})-[0-9]+")


class HolderListener(Listener):
    """Every replica hears of a change, but only the one that holds the standalone stream passes it on."""

    __slots__ = ("standalone",)
    standalone: StandaloneStream

    def deliver(self, topic: Topic, params: Json) -> None:
        if self.standalone.held:
            super().deliver(topic, params)


class HttpSession(ServerSession):
    __slots__ = (
        "_log",
        "_open_requests",
        "allocation",
        "anchor",
        "attended",
        "calls",
        "id",
        "opener",
        "renewed",
        "resumed",
        "standalone",
        "touched",
        "used",
    )
    opener: str | None
    """The principal, or else the address, that it counts against."""
    allocation: Allocation
    """The place in the memory budget of the session and its terms."""

    def __init__(self, server: Server, session_id: str, anchor: str | None, *, held: bool) -> None:
        self.standalone = StandaloneStream(self, held)
        super().__init__(server, self.standalone)
        self.id = self._key = session_id
        self.anchor = anchor
        """On the HTTP+SSE transport, the replica that has the session's one stream."""
        self.calls: dict[str, SessionPost] = {}
        """By stream, those that this replica writes."""
        self.resumed: dict[str, ResumedStream] = {}
        self.used = self.attended = time.monotonic()
        """When it was last busy, and when its client was last there."""
        self.touched = self.renewed = -math.inf
        """When this replica last put off the expiry of the record, and of the subscriptions."""
        self._open_requests = 0
        self._log: EventLog | None = None

    @property
    def log(self) -> EventLog:
        self._log = self._log or EventLog(self.server, self.id, self.allocation.caller)
        return self._log

    @property
    def primes(self) -> bool:
        return self.revision is not None and self.revision.sse_priming

    @property
    def busy(self) -> bool:
        return bool(self._open_requests or self.running)

    @property
    def unattended(self) -> bool:
        """Whether its client has no request or stream open here, though calls may be running."""
        return not self._open_requests

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._open_requests += 1
        try:
            yield
        finally:
            self._open_requests -= 1
            self.used = self.attended = time.monotonic()

    def end_unattended_calls(self, now: float) -> None:
        """A disconnect cancels nothing, so a handler that never ends would keep its session for ever."""
        if self.unattended and now - self.attended > self.limits.unattended:
            self.interrupt("The call was ended, since its client had gone (limits.unattended)")

    def new_id(self) -> RequestId:
        """Unique among the replicas, so that an answer finds the one that asked."""
        number = super().new_id()
        return f"{self.server.replica.id}-{number}" if self.server.store.shared else number

    def _new_listener(self, revision: Revision) -> Listener:
        listener = HolderListener(self.server.changes, self.channel, revision, self.allocation.caller)
        listener.standalone = self.standalone
        return listener

    # The state that replicas share

    def stored_terms(self) -> Json:
        assert self.terms is not None
        terms = self.terms
        return {
            "revision": terms.revision.name,
            "capabilities": terms.capabilities,
            "client": terms.client_info,
            "level": terms.log_level,
        }

    def take_terms(self, stored: Json | None) -> None:
        if stored is not None and self.terms is not None:
            self.terms.log_level = stored["level"]
        elif stored is not None:
            self.begin(Terms(revision(stored["revision"]), stored["capabilities"], stored["client"], stored["level"]))

    def confirm(self) -> None:
        super().confirm()
        self.tell("terms", terms=self.stored_terms(), ready=True)

    async def handle(self, incoming: Incoming) -> Json | None:
        """A change to the session is stored before it is acknowledged: the next request may go to any replica."""
        method, limit = incoming.method, self.limits.handshake_bytes
        if method == INITIALIZE and len(encode(incoming.params)) > limit:
            raise InvalidParams(f"The params of initialize are over {limit} bytes (limits.handshake_bytes)")
        result = await super().handle(incoming)
        if result is None or self.terms is None:
            return result
        if method in (INITIALIZE, LOGGING_SET_LEVEL):
            terms = self.stored_terms()
            await self.server.store.update(record_key(self.id), lambda record: {**record, "terms": terms})
            await self.share("terms", terms=terms, ready=False)
        elif method in (RESOURCES_SUBSCRIBE, RESOURCES_UNSUBSCRIBE) and self.server.store.shared:
            uri = incoming.params["uri"]
            await self.share("watch", uri=uri, on=await self.store_watch(uri))
        return result

    async def store_watch(self, uri: str) -> bool:
        """Make the store say whether the session watches a URI, and return that."""
        assert self.listener is not None
        store, watched = self.server.store, (NOTIFICATIONS_RESOURCES_UPDATED, uri) in self.listener.topics
        key = watched_key(self.id)
        await (store.enlist(key, uri, 2 * self.limits.idle) if watched else store.delist(key, uri))
        return watched

    def watch(self, uri: str, on: bool = True) -> None:
        if self.listener is not None and on:
            self.listener.watch((NOTIFICATIONS_RESOURCES_UPDATED, uri), promised=True)
        elif self.listener is not None:
            self.listener.unwatch((NOTIFICATIONS_RESOURCES_UPDATED, uri))

    # Messages between replicas

    def tell(self, what: str, *, to: str | None = None, **details: Any) -> None:
        if self.server.store.shared:
            self.server.replica.post(to, NEWS, self.news(what, **details))

    async def share(self, what: str, **details: Any) -> None:
        """`tell` all, and wait until the store has taken it."""
        if self.server.store.shared:
            await self.server.replica.send(None, NEWS, self.news(what, **details))

    async def pass_on(self, message: Json) -> None:
        """An answer goes to the replica that its id names, and is acknowledged: lost, it would leave a call waiting."""
        replica = self.server.replica
        if "method" in message:
            await self.share("message", message=message)
        elif (asker := _OUR_ID.fullmatch(str(message["id"]))) and await replica.alive(asker[1]):
            try:
                await replica.ask(asker[1], NEWS, self.news("message", message=message))
            except ReplicaLost:
                raise StoreError from None  # it may only be cut off, so the answer is kept until its lease ends

    def news(self, what: str, **details: Any) -> Json:
        return {"session": self.id, "from": self.server.replica.id, "what": what, **details}

    def hear(self, news: Json) -> None:
        """What another replica tells of this session."""
        match news["what"]:
            case "terms":
                self.take_terms(news["terms"])
                if news["ready"]:
                    super().confirm()
            case "watch":
                self.watch(news["uri"], news["on"])
            case "held":
                self.standalone.give_up()
            case "send" if self.standalone.held:
                self.standalone.send(None, news["frame"].encode())
            case "event":
                self.relay(StreamEvent.from_line(news["line"].encode()))
            case "message" if self.awaits(news["message"]):
                self.receive(news["message"], self.standalone)

    def awaits(self, message: Any) -> bool | None:
        """Whether an answer, a cancellation or progress is about a call of this replica's. None for other messages."""
        if type(message) is not dict:
            return None
        method, params = message.get("method"), params_of(message)
        if method is None:
            subject, calls = message.get("id"), self.pending.keys()
        elif method == NOTIFICATIONS_PROGRESS:
            subject, calls = params.get("progressToken"), self.pending.keys()
        elif method == NOTIFICATIONS_CANCELLED:
            return params["requestId"] in self.running if is_request_id(params.get("requestId")) else None
        else:
            return None
        return subject in calls if is_request_id(subject) else None

    def relay(self, event: StreamEvent) -> None:
        if (resumed := self.resumed.get(event.stream)) is not None:
            resumed.relay(event)

    async def follow(self, stream: str, follower: str | None) -> bool:
        """Whether a call's stream goes on here. What came before is in the log; the rest goes to `follower`."""
        call, self.attended = self.calls.get(stream), time.monotonic()
        if call is not None and follower is not None:
            call.hand_over(follower)
        await self.flush()
        return call is not None

    async def flush(self) -> None:
        if self._log is not None:
            await self._log.flush()

    def close(self, reason: Exception | None = None) -> list[asyncio.Task[Any]]:
        tasks = super().close(reason)
        self.standalone.detach()
        self.standalone.take_missed()
        if self._log is not None:
            self._log.close()
        for resumed in self.resumed.values():
            resumed.response.end()
        return tasks


def record_key(session_id: str) -> str:
    return f"session:{session_id}"


def watched_key(session_id: str) -> str:
    return f"watched:{session_id}"
