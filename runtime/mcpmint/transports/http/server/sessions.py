"""The sessions that one replica knows: opening, finding and ending them, their bound and their expiry."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from typing import TYPE_CHECKING

from mcpmint.jsonrpc.codec import encode
from mcpmint.store import ReplicaLost, StoreError
from mcpmint.transports.http.server.events import log_key
from mcpmint.transports.http.server.request import RETRY_SOON, HttpRefusal, params_of
from mcpmint.transports.http.server.session import NEWS, HttpSession, record_key, watched_key
from mcpmint.utils.budget import Allocation, over_budget, parsed_size
from mcpmint.utils.fair_share import to_evict

if TYPE_CHECKING:
    from mcpmint.errors import McpError
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.app import Server
    from mcpmint.transports.http.server.events import StreamEvent
    from mcpmint.transports.http.server.request import HttpRequest
    from mcpmint.utils.principal import Caller

FOLLOW = "follow"
MAX_SWEEP_SECONDS = 10.0
SESSION_BYTES = 4096
"""The memory of a session, apart from its terms."""
ENDED_EARLY = "The session ended before this call did"
_SESSION_ID = re.compile(r"[0-9a-f]{32}")


class SessionManager:
    """The record in the store decides whether a session exists. `local` only has this replica's parts."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.local: dict[str, HttpSession] = {}
        self._by_opener: dict[Caller, dict[str, HttpSession]] = {}
        """At both levels, the longest unused comes first."""
        self.sweep_seconds = min(server.limits.idle / 8, MAX_SWEEP_SECONDS)
        # A record is touched once a sweep at most, and the last time may be a sweep before a call ends.
        self._ttl = server.limits.idle + 2 * self.sweep_seconds
        server.replica.on(NEWS, self._hear)
        server.replica.on(FOLLOW, self._followed)

    async def open(self, request: HttpRequest, *, anchored: bool = False) -> HttpSession:
        opener = _owner(request) or request.address
        session_id, anchor = self.server.ids.new(32), self.server.replica.id if anchored else None
        record = {"owner": _owner(request), "opener": opener, "anchor": anchor, "terms": None}
        with Allocation("kept", request.caller) as allocation:
            await self._prepare(opener, allocation, params_of(request.message))
            await self.server.store.put(record_key(session_id), record, self._ttl)
            session = self._add(session_id, record, allocation, held=True)
        session.touched = session.used
        return session

    async def find(self, session_id: str, request: HttpRequest, *, anchored: bool = False) -> HttpSession:
        """Raises Refused for a session that is unknown, has ended, or is someone else's."""
        server = self.server
        record = await server.store.get(record_key(session_id)) if _SESSION_ID.fullmatch(session_id) else None
        if record is None:
            self.drop(session_id)
            raise _unknown(None if server.store.shared else server.ids.explain_unknown("session", session_id))
        if record["owner"] != _owner(request) or bool(record["anchor"]) != anchored:
            raise _unknown()
        if anchored and not await server.replica.alive(record["anchor"]):
            raise _unknown()
        session = self.local.get(session_id) or await self._load(session_id, record, request)
        session.take_terms(record["terms"])
        self._use(session)
        if session.used - session.touched > self.sweep_seconds:
            await self._touch(session)
        if session.closed is not None:
            raise _unknown()
        return session

    async def _load(self, session_id: str, record: Json, request: HttpRequest) -> HttpSession:
        with Allocation("kept", request.caller) as allocation:
            await self._prepare(record["opener"], allocation, record["terms"])
            session = self.local.get(session_id) or self._add(session_id, record, allocation, held=False)
        session.take_terms(record["terms"])
        try:
            await self.load_watched(session)
        except StoreError:
            if not session.busy:
                self.drop(session_id)
            raise
        if session.closed is not None:
            raise _unknown()
        return session

    def _add(self, session_id: str, record: Json, allocation: Allocation, *, held: bool) -> HttpSession:
        session = HttpSession(self.server, session_id, record["anchor"], held=held)
        self.local[session_id], session.opener = session, record["opener"]
        session.allocation = allocation.share()
        session.on_close.append(lambda: self._closed(session))
        self._use(session)
        return session

    def _use(self, session: HttpSession) -> None:
        session.used = time.monotonic()
        theirs = self._by_opener[session.opener] = self._by_opener.pop(session.opener, {})
        theirs[session.id] = theirs.pop(session.id, session)

    def _closed(self, session: HttpSession) -> None:
        session.allocation.release()
        del self._by_opener[session.opener][session.id]
        if not self._by_opener[session.opener]:
            del self._by_opener[session.opener]
        if self.local.pop(session.id, None) is not None:  # the server's own code has closed it
            session.interrupt(ENDED_EARLY)
            self.server.replica.spawn(self.discard(session))

    async def load_watched(self, session: HttpSession) -> None:
        if self.server.store.shared:
            for uri in await self.server.store.members(watched_key(session.id)):
                session.watch(uri)

    async def _prepare(self, opener: str | None, allocation: Allocation, terms: Json | None) -> None:
        """Be in reach of the other replicas, and have room for one more session."""
        if self.server.store.shared:
            await self.server.changes.join()
        # Sessions with an open stream never make room, so a principal must leave as many places free as it holds.
        held = len(self._by_opener.get(opener, ())) if self.server.auth is not None else 0
        limits = self.server.limits
        if len(self.local) + held >= limits.sessions:
            await self._evict(
                _eviction_candidate(self._by_opener, opener, "Too many sessions are in use (limits.sessions)")
            )
        frame = encode(terms)
        # Longer params are refused, and that must not cost other sessions their place.
        size = SESSION_BYTES + (len(frame) + parsed_size(frame, terms) if len(frame) <= limits.handshake_bytes else 0)
        freed = 0
        while not allocation.resize(size, if_room=freed < size):
            # The opener may have used up its share on anything, so it pays with its own sessions if it has any.
            own = self._by_opener.get(opener)
            candidates: dict[Caller, dict[str, HttpSession]] = {opener: own} if own else self._by_opener
            session = _eviction_candidate(candidates, opener, over_budget("no session can be opened. Try again later"))
            freed += session.allocation.size
            await self._evict(session)

    async def _evict(self, session: HttpSession) -> None:
        """End a session that is idle here. A replica where it is busy renews the record before it expires."""
        if self.server.store.shared:
            self.drop(session.id)
            await self.server.store.touch(record_key(session.id), 3 * self.sweep_seconds)
        else:
            await self.end(session)

    async def end(self, session: HttpSession) -> None:
        """End a session on every replica."""
        self.drop(session.id)
        session.tell("ended")
        await self.server.store.delete(record_key(session.id))
        await session.flush()
        await self.server.store.delete(log_key(session.id))

    async def discard(self, session: HttpSession) -> None:
        """`end`, where no one waits to hear of it. If the store is down, the record expires by itself."""
        with contextlib.suppress(StoreError):
            await self.end(session)

    def drop(self, session_id: str) -> None:
        """Let go of this replica's part."""
        if (session := self.local.pop(session_id, None)) is not None:
            session.interrupt(ENDED_EARLY)
            session.close()

    # Expiry

    async def sweep(self) -> None:
        limits, now = self.server.limits, time.monotonic()
        for session in list(self.local.values()):
            if session.closed is not None:  # while an earlier one was being ended
                continue
            if session.busy:
                self._use(session)
                session.end_unattended_calls(now)
            elif now - session.used > limits.idle:
                if self.server.store.shared:
                    self.drop(session.id)  # another replica may be using it
                else:
                    await self.end(session)
        if not self.local:
            self.local.clear()  # an emptied table keeps its size
            self._by_opener.clear()
        with contextlib.suppress(StoreError):
            for session in list(self.local.values()):
                if session.busy:
                    await self._touch(session)
                if self.server.store.shared:
                    await self._renew_watched(session)

    async def _touch(self, session: HttpSession) -> None:
        now = time.monotonic()
        if await self.server.store.touch(record_key(session.id), self._ttl):
            session.touched = now
        else:
            self.drop(session.id)

    async def _renew_watched(self, session: HttpSession) -> None:
        """Each subscription has an expiry of its own, well past the session's."""
        now = time.monotonic()
        if session.listener and session.used > session.renewed and now - session.renewed > self.server.limits.idle / 4:
            for _, uri in list(session.listener.topics):
                if uri is not None:
                    await session.store_watch(uri)
            session.renewed = now

    # Other replicas

    def _hear(self, news: Json) -> None:
        session = self.local.get(news["session"])
        if session is None or news["from"] == self.server.replica.id:
            return
        if news["what"] == "ended":
            self.drop(session.id)
        else:
            session.hear(news)

    async def follow(self, session: HttpSession, seen: StreamEvent, *, take: bool) -> bool:
        """Whether the call behind an event still runs, on whichever replica. With `take`, its events come here."""
        replica = self.server.replica
        follower = replica.id if take else None
        if seen.writer == replica.id or not self.server.store.shared:
            return await session.follow(seen.stream, follower)
        question = {"session": session.id, "stream": seen.stream, "follower": follower}
        try:
            return bool(await replica.ask(seen.writer, FOLLOW, question))
        except ReplicaLost:
            return False

    async def _followed(self, question: Json) -> bool:
        session = self.local.get(question["session"])
        return session is not None and await session.follow(question["stream"], question["follower"])

    def rejoined(self) -> None:
        """News may have been lost in an outage. A client that has to open its stream again puts that right."""
        for session in self.local.values():
            if session.anchor is None:
                session.standalone.detach()

    # Stopping

    def end_streams(self) -> None:
        """End the GETs that wait for nothing of this replica's, so that their clients turn to another."""
        for session in self.local.values():
            if session.anchor is None:
                session.standalone.detach()
            for stream, resumed in session.resumed.items():
                if stream not in session.calls:
                    resumed.response.end()

    async def close(self) -> None:
        """The records stay, for the other replicas."""
        sessions, tasks = list(self.local.values()), []
        self.local.clear()
        for session in sessions:
            tasks += session.close()
        for session in sessions:
            await session.flush()
        if tasks:
            await asyncio.wait(tasks, timeout=self.server.limits.drain)


def _eviction_candidate(
    by_opener: dict[Caller, dict[str, HttpSession]], opener: Caller, refusal: McpError | str
) -> HttpSession:
    """An idle session, or else one whose client has left its calls behind: those could last for a day."""
    idle = to_evict(by_opener, opener, lambda each: not each.busy)
    if session := idle or to_evict(by_opener, opener, lambda each: each.unattended):
        return session
    raise HttpRefusal(503, refusal, RETRY_SOON)


def _owner(request: HttpRequest) -> str | None:
    return None if request.principal is None else request.principal.key


def _unknown(cause: str | None = None) -> HttpRefusal:
    return HttpRefusal(
        404, f"Session not found: {cause or 'it has ended or expired'}. Send initialize to begin another"
    )
