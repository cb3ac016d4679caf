"""What the upstream sends by itself: questions and notifications, each passed to the one client that it is for."""

from __future__ import annotations

import asyncio
import logging
import time
from typing import TYPE_CHECKING, Any

from mcpmint.bridge.carrying import client_capabilities
from mcpmint.capabilities import applies
from mcpmint.client.answers import IGNORABLE, Answers
from mcpmint.context import severity
from mcpmint.errors import McpError, MethodNotFound, MissingCapability
from mcpmint.filters import FILTERS
from mcpmint.names import LOG, PROGRESS, ROOTS, TOOLS_CHANGED
from mcpmint.tables import decode, to_wire
from mcpmint.waiting import wait_for
from mcpmint.wire import encode, parse
from mcpmint_types import INTERNAL_ERROR

if TYPE_CHECKING:
    from collections.abc import Sequence

    from mcpmint.bridge.link import Link
    from mcpmint.client.session import ClientSession
    from mcpmint.context import Context
    from mcpmint.wire import Json, RequestId
    from mcpmint_types import Method, Revision

log = logging.getLogger("mcpmint")

CHANGES = frozenset(wanted.method for wanted in FILTERS.values())
LASTING = "lasting:"
HOLD = 2.0
"""Seconds after which a call that cannot carry a held question is taken to be waiting for its answer."""
DOUBT = 0.5
"""Seconds for which a question is held if it could be another call's. A call that ends meanwhile did not ask it."""


def lasting_token(token: RequestId) -> str:
    """For progress that goes on after its request was answered with a task. Our own tokens are numbers."""
    return LASTING + encode(token).decode()


class Relay(Answers):
    """Stands in for a client's callbacks."""

    def __init__(self, link: Link) -> None:
        super().__init__(link.client.table, {})
        self._link = link
        self._arrived = asyncio.Event()
        self._held: set[asyncio.Task[Any]] = set()
        self.fallback = self._ask

    def capabilities(self, revision: Revision) -> Json:
        return client_capabilities(self._link.terms, revision, self.table.settings)

    def finish(self, method: Method[Any, Any], params: Json, returned: Any) -> Json:
        return self.table.result_to_wire(method, returned)  # with no defaults: the client has had its say

    async def notified(self, name: str, params: Json, session: ClientSession) -> None:
        link = self._link
        if name == TOOLS_CHANGED:
            link.tools.forget()
        if (row := self.table.find(name, session.revision, "server", "notification")) is not None:
            await link.tenant.ready.wait()
            try:
                await self._tell(name, to_wire(decode(row, params)))
            except MissingCapability as error:
                log.debug("Did not pass on %r: %s", name, error)

    async def _tell(self, method: str, params: Json) -> None:
        link = self._link
        standing = link.tenant.standing
        if method in CHANGES:  # a stateless client hears of them through its own streams
            if standing is not None and (listener := standing.session.listener) is not None:
                listener.deliver((method, params.get("uri")), params)
            return
        if method == PROGRESS:
            token = params["progressToken"]
            if not (standing and isinstance(token, str) and token.startswith(LASTING)):
                return
            params["progressToken"] = parse(token.removeprefix(LASTING).encode())
        for ctx in (*link.audience(), standing):
            if ctx is not None and not ctx.request.settled and (method != LOG or _wants(ctx, params["level"])):
                return await ctx.notify(method, params)

    async def _ask(self, method: str, decoded: Any) -> Json:
        link = self._link
        await link.tenant.ready.wait()
        carrier = await self._likeliest_carrier()
        # An old server may ask after its call has ended. Asking for the roots tells the client nothing.
        telling = link.tenant.crowd and method != ROOTS and self.table.row(method, "request").embedded
        link.muddled |= telling and carrier is None and link.used
        ctx = carrier or link.tenant.standing or await self._hold(method)
        question = _question(ctx, method, to_wire(decoded))
        if telling and not link.private:
            link.retired = True
            await asyncio.sleep(DOUBT)
            if ctx not in link.calls:
                raise McpError(INTERNAL_ERROR, "The call that could have carried this question ended without it")
        return await (ctx.put(question) if ctx.terms.revision.handshake else self.put(ctx, question))

    async def put(self, ctx: Context, question: Json) -> Json:
        """Ask a stateless client, by way of one of its calls."""
        link = self._link
        # An old server keeps answers, roots above all, and would use them for the next caller.
        link.retired = link.tenant.crowd
        carried = link.calls[ctx]
        asking = asyncio.create_task(ctx.put(question))
        carried.add(asking)
        try:
            await asyncio.wait([asking])
        finally:
            asking.cancel()
            carried.discard(asking)
        if asking.cancelled():
            raise McpError(INTERNAL_ERROR, "The call that carried this question to the client was given up")
        return asking.result()

    def _able(self) -> list[Context]:
        calls = self._link.audience(question=True)
        return [ctx for ctx in calls if ctx.terms.revision.handshake or ctx.route.method.asks]

    def _carrier(self, among: Sequence[Context] = ()) -> Context | None:
        return min(among or self._able(), key=lambda ctx: len(self._link.calls[ctx]), default=None)

    async def _likeliest_carrier(self) -> Context | None:
        """A stateless call that carries a question waits for its answer, so the quick ones get to end first."""
        able, deadline = self._able(), time.monotonic() + DOUBT
        while len(able) > 1 and self._link.tenant.standing is None and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
            able = [ctx for ctx in able if ctx in self._link.calls]
        return self._carrier(able)

    async def _hold(self, method: str) -> Context:
        """Old servers ask for the roots as they start, but a stateless client can be asked only during some calls."""
        link, task = self._link, asyncio.current_task()
        if method == ROOTS and task is not None and not (link.tenant.crowd and link.used):
            self._held.add(task)
            task.add_done_callback(self._held.discard)
            waiting: set[Context] = set()
            while waiting.isdisjoint(link.calls):
                waiting = set(link.calls)
                self._arrived.clear()
                await wait_for(self._arrived, HOLD)
                if (ctx := self._carrier()) is not None:
                    return ctx
        raise McpError(INTERNAL_ERROR, f"The client is stateless, and has no call in flight that can carry {method}")

    async def ask_held(self, ctx: Context) -> None:
        """Have held questions answered before this call is sent, since it may depend on them."""
        if self._held and self._carrier() is ctx:
            self._arrived.set()
            await asyncio.wait(self._held)


def _wants(ctx: Context, level: str) -> bool:
    """A session's level was passed upstream, and until it sets one, the upstream chooses."""
    wanted = ctx.terms.log_level
    return ctx.terms.revision.handshake or (wanted is not None and severity(level) >= severity(wanted))


def _question(ctx: Context, method: str, params: Json) -> Json:
    row = ctx.server.table.row(method, "request")
    if not ctx.terms.revision.handshake and not getattr(ctx.terms.revision.methods.get(method), "embedded", False):
        raise MethodNotFound(f"A {ctx.revision} client cannot be asked for {method[:200]}")
    for gate in row.gates:
        if gate.param in IGNORABLE and applies(gate, params) and not ctx.supports(gate.capability):
            del params[gate.param]
    try:
        return ctx.question(method, params)
    except MissingCapability as error:
        raise MethodNotFound(error.message) from None
