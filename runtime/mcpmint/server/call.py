"""One call as the server and its extensions see it. Handlers see it through a `Context`."""

from __future__ import annotations

import asyncio
import contextlib
import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from mcpmint.errors import ConnectionClosed, MissingCapability, RemoteError
from mcpmint.functions.threads import in_worker
from mcpmint.jsonrpc.codec import Json, meta_of, with_meta
from mcpmint.jsonrpc.incoming import Incoming
from mcpmint.protocol.capabilities import has, missing, needed_extension, owner_of, prepare
from mcpmint.protocol.subscriptions import merge_filters
from mcpmint.protocol.tables import is_unasked, params_to_wire, precheck, to_wire
from mcpmint.server.responder import Responder
from mcpmint.shaping import Shaper, tool_shaper
from mcpmint_types import METHODS, Method, Revision
from mcpmint_types.names import NOTIFICATIONS_PROGRESS

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterator

    from mcpmint.server.session import ServerSession
    from mcpmint.server.subscriptions import Listener
    from mcpmint.server.terms import Terms
    from mcpmint.store import Store


class Route:
    """How one method is served in one revision. The `Router` makes it once, so that no call has to test its era."""

    def __init__(
        self,
        method: Method[Any, Any],
        revision: Revision,
        handler: Callable[[Any], Awaitable[Json]],
        shape: Shaper,
        ask: Callable[[ServerCall, Json], Awaitable[Json]],
        is_plain: bool = False,
    ) -> None:
        self.is_plain = is_plain
        """Whether the built-in handler serves it, with no middleware or extension around that."""
        self.method = method
        self.precheck = precheck(method, revision)
        self.handler = handler
        """Takes the `Context`, and gives JSON that is valid for the merged result type."""
        self.shape = shape
        self.ask = ask
        """Puts a question to the client while the request is open."""


class Feed(NamedTuple):
    """One source of the changes on a listen stream."""

    accepted: Json
    """The part of the client's filter that it honours."""
    attach: Callable[[Listener], object]


class ServerCall:
    """One run of a handler, which may outlive the request that began it. Extensions reach it as `ctx.call`."""

    deferred: Responder | None = None
    """The responder that has taken the request's place, if any."""
    scopes: frozenset[str] = frozenset()
    """The scopes that the call has needed: those of its component, and of the mounts that lead to it."""
    output_schema: Json | None = None
    """The schema by which results are shaped. The first that is set stays, since the client named its tool."""
    _start_task: Callable[[], Awaitable[None]] | None = None
    _progress = -math.inf
    _feeds: tuple[Feed, ...] = ()

    def __init__(self, session: ServerSession, request: Incoming, terms: Terms, route: Route) -> None:
        self.session = session
        self.request = request
        """The request that the call answers now. After a question, this is the retry."""
        self.terms = terms
        self.route = route

    @property
    def is_local(self) -> bool:
        """Whether the caller is the program's own user, as on stdio and in memory."""
        return self.request.channel.is_local

    @property
    def store(self) -> Store:
        """The store of the outermost server, which its replicas share."""
        return self.session.server.store

    async def find(self, kind: Literal["tool", "prompt", "resource", "template"], key: str) -> Any:
        """Return the `Component` that this caller would get for a name or a URI, or None if it is unknown or hidden.

        Raises InsufficientScope if the caller lacks one of its scopes.
        """
        return await self.session.server.find(self, kind, key)

    def aside(self, method: str) -> Any:
        """A `Context` for a request that the server makes on this caller's behalf, such as a listing."""
        return self.session.server.context_for(self.session, self.request.channel, self.terms, method)

    # Listen streams

    def add_feed(self, feed: Feed) -> None:
        """Give the stream that this request is about to open a further source of changes."""
        self._feeds += (feed,)

    async def stream_changes(self, ended: asyncio.Event, feed: Feed) -> Json:
        """Serve this listen request until `ended` is set."""
        server, feeds = self.session.server, (feed, *self._feeds)
        accepted: Json = {}
        for each in feeds:
            merge_filters(accepted, each.accepted)
        return await server.subscriptions.stream(
            self.request,
            self.terms.revision,
            server.change_filter(self.aside),
            accepted,
            lambda listener: [each.attach(listener) for each in feeds],
            ended,
        )

    # Where the outcome goes

    @property
    def responder(self) -> Responder:
        return self.deferred or RequestResponder(self)

    def defer(self, responder: Responder) -> None:
        """Send the handler's further questions and notifications, and its outcome, to `responder`."""
        previous, self.deferred = self.deferred, responder
        if previous is not None:
            previous.release()

    def reply_early(self, result: Json) -> None:
        """Answer the request while the handler goes on. The end of the request or connection no longer cancels it."""
        request = self.request
        request.reply(self.shape(result))
        request.task = None
        request.peer.scheduler.release(request)

    def resume_with(self, retry: ServerCall, handler: asyncio.Task[Any] | None) -> None:
        """Answer the request of `retry` from now on. Cancelling that request cancels `handler`."""
        self.session, self.request, self.terms = retry.session, retry.request, retry.terms
        if handler is not None:
            retry.request.task = handler

    def outside_request(self) -> ServerCall:
        """A call that belongs to no request, for speaking to this call's session at any later time."""
        session = self.session
        unasked = Incoming(session, session.channel, None, self.request.method, {}, session.handle)
        return ServerCall(session, unasked, self.terms, self.route)

    @contextlib.contextmanager
    def may_start_task(self, start: Callable[[], Awaitable[None]]) -> Iterator[None]:
        """Inside this block, the first `ctx.start_task()` awaits `start`."""
        self._start_task = start
        try:
            yield
        finally:
            self._start_task = None

    async def start_task(self) -> None:
        start, self._start_task = self._start_task, None
        if start is not None:
            await start()

    # Results

    def validate(self, result: Any) -> Json:
        """Turn what a user's code returned into JSON that is valid for the merged type, or raise."""
        table, method = self.session.server.table, self.route.method
        wire = table.result_to_wire(method, result)
        if is_unasked(method, self.request.params, wire.get("resultType")):
            raise ValueError(f"This {method.name} request did not ask for a {wire['resultType']!r} result")
        if capability := table.result_needs.get(wire.get("resultType", "")):
            self.require(capability)
        return wire

    def shape(self, result: Json) -> Json:
        """Shape a valid result for this client's revision."""
        revision, schema = self.terms.revision, self.output_schema
        shaped = (self.route.shape if schema is None else tool_shaper(revision, schema))(result, None)
        return (
            with_meta(shaped, self.session.server.server_info_meta(revision)) if revision.result_server_info else shaped
        )

    def add_server_info(self, result: Json) -> Json:
        """Add the server's info to a result's `_meta`, in a revision that has it there."""
        revision = self.terms.revision
        return (
            with_meta(result, self.session.server.server_info_meta(revision)) if revision.result_server_info else result
        )

    # Messages to the client

    def supports(self, capability: str) -> bool:
        return has(self.terms.capabilities, capability, self.terms.revision)

    def require(self, capability: str) -> None:
        if not self.supports(capability):
            raise missing(self.request.method, capability, "client", self.terms.revision)

    async def report_progress(self, params: Any) -> None:
        """Send the params of a progress notification under this call's token, if the value has risen."""
        token, params = meta_of(self.request.params).get("progressToken"), to_wire(params)
        if (token is not None or self.deferred is not None) and params["progress"] > self._progress:
            self._progress = params["progress"]
            if self.deferred is not None:
                step = {key: params[key] for key in ("progress", "total", "message") if params.get(key) is not None}
                self.deferred.set_status(step.get("message"), step)
            if token is not None:
                await self.notify(NOTIFICATIONS_PROGRESS, {**params, "progressToken": token})

    async def notify(self, method: str, params: Any) -> None:
        row = self._row(method, "notification")
        wire = params_to_wire(row, params)
        if not (capability := needed_extension(row, "client")) or self.supports(capability):
            await self.responder.notify(row.name, self._prepare(row, wire))

    def question(self, method: str, params: Json) -> Json:
        """Build a request that this client can answer, in the form that `inputRequests` holds it."""
        return {"method": method, "params": self._prepare(self._row(method, "request"), params)}

    async def ask(self, question: Json) -> Json:
        """Put a `question` to the client, and return its answer as it came."""
        try:
            return await self.responder.ask(question)
        except RemoteError as refusal:
            raise refusal.forwarded() from None  # The refusal is this client's own, so the call may end with it.

    def _row(self, name: str, kind: Literal["request", "notification"]) -> Method[Any, Any]:
        server, revision = self.session.server, self.terms.revision
        if in_worker() and server.subscriptions.loop is not asyncio.get_running_loop():
            raise RuntimeError("In a sync function, run ctx's async methods with from_thread(), not in a new loop")
        if (row := server.table.find(name, revision, "server", kind)) is not None:
            return row
        # A client that reads the missing capability from the error must be able to declare it.
        if name in METHODS and (capability := METHODS[name].capability) and not revision.request_terms:
            raise missing(name, capability, "client", revision)
        raise MissingCapability(f"Revision {revision.name} has no server {kind} {name}", "client", {})

    def _prepare(self, row: Method[Any, Any], params: Json) -> Json:
        revision = self.terms.revision
        ours = owner_of(row, "server") == "server"
        declared = self.session.server.declared(revision) if ours else self.terms.capabilities
        return prepare(row, params, "server", declared, revision)


class RequestResponder(Responder):
    """The responder of a plain call: everything travels with the open request."""

    answers_a_request = True

    def __init__(self, call: ServerCall) -> None:
        self.call = call

    async def ask(self, question: Json) -> Json:
        call = self.call
        if call.request.settled:
            raise ConnectionClosed(f"{call.request.method} has ended, so it can ask nothing more")
        return await call.route.ask(call, question)

    async def notify(self, method: str, params: Json) -> None:
        request = self.call.request
        if not request.settled:
            request.peer.notify(method, params, request.channel, request.dialect)
            if request.channel.congested:
                await request.channel.drain()

    def finish(self, outcome: Json | BaseException) -> None:
        self.send(self.shaped(outcome))

    def shaped(self, outcome: Json | BaseException) -> Json | BaseException:
        """The outcome as the client gets it. A result that its revision cannot carry becomes an error."""
        try:
            return outcome if isinstance(outcome, BaseException) else self.call.shape(outcome)
        except Exception as error:
            return error

    def send(self, outcome: Json | BaseException) -> None:
        request = self.call.request
        if not request.settled or isinstance(outcome, Exception):  # A failure is logged even if nobody waits.
            request.fail(outcome) if isinstance(outcome, BaseException) else request.reply(outcome)


def ask_by_request(call: ServerCall, question: Json) -> Awaitable[Json]:
    """Send the question as a request of the server's, in a revision that has those."""
    return call.session.ask(question, call.request.channel, call.session.limits.question)
