"""One end of a JSON-RPC connection, for either role: ids, pending requests, progress and cancellation."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from abc import ABC, abstractmethod
from contextvars import Context
from typing import TYPE_CHECKING, Any

from mcpmint.errors import (
    ConnectionClosed,
    InvalidParams,
    InvalidRequest,
    McpError,
    ProtocolError,
    RemoteError,
    RequestTimeout,
    TooManyValues,
    public_error,
)
from mcpmint.jsonrpc.backpressure import MemoryBackpressure
from mcpmint.jsonrpc.batch import Batch
from mcpmint.jsonrpc.codec import (
    Json,
    RequestId,
    encode,
    encode_strictly,
    is_request_id,
    notification,
    parse,
    with_meta,
)
from mcpmint.jsonrpc.dialect import PLAIN, Dialect
from mcpmint.jsonrpc.incoming import Incoming
from mcpmint.jsonrpc.notifications import NotificationQueue
from mcpmint.jsonrpc.pending import UNTIMED_SECONDS, PendingRequest
from mcpmint.jsonrpc.recovery import EDGE_BYTES, as_number, is_valid_json, mended_response, recover_id
from mcpmint.jsonrpc.scheduling import Scheduler
from mcpmint.utils.budget import BYTES_PER_BYTE, Allocation, over_budget, parsed_size
from mcpmint.utils.concurrency import at_most
from mcpmint.utils.deadline import sharing_time
from mcpmint.utils.principal import caller_of
from mcpmint_types import JSONRPC_VERSION
from mcpmint_types.names import INITIALIZE, NOTIFICATIONS_CANCELLED, NOTIFICATIONS_PROGRESS

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Awaitable, Callable

    from mcpmint.jsonrpc.channel import Channel, Tap
    from mcpmint.jsonrpc.codec import Json, RequestId
    from mcpmint.limits import Limits

log = logging.getLogger("mcpmint")


SHORT_FRAME = 1024
NO_BACKLOG = contextlib.nullcontext()


class Peer(ABC):
    """One end of a JSON-RPC connection.

    Invariant: `running` holds the other side's ids and `pending` ours, so the two never collide.
    """

    __slots__ = (
        "_backpressure",
        "_closing",
        "_last_id",
        "_pauses",
        "_timers_due",
        "channel",
        "closed",
        "dialect",
        "left_running",
        "limits",
        "loop",
        "notifications",
        "pending",
        "running",
        "scheduler",
        "tap",
    )

    is_lenient = False
    """Whether a malformed envelope is read if its meaning is certain. Only a client does so."""

    def __init__(
        self, channel: Channel, limits: Limits, tap: Tap | None = None, scheduler: Scheduler | None = None
    ) -> None:
        self.channel = channel if tap is None else tap.wrap(channel)
        """Where messages go that belong to no request."""
        self.limits = limits
        self.dialect = PLAIN
        self.running: dict[RequestId, Incoming] = {}
        self.pending: dict[RequestId, PendingRequest] = {}
        self.notifications = NotificationQueue(limits)
        self.scheduler = scheduler or Scheduler(limits, self.notifications)
        self.loop = self.scheduler.loop
        self.closed: Exception | None = None
        self.tap = tap
        self.left_running = False
        """Whether the other side may still be at work on a call that this side stopped waiting for."""
        self._last_id = 0
        self._pauses = 0
        self._timers_due = False
        self._backpressure: MemoryBackpressure | None = None
        self._closing: asyncio.Task[None] | None = None

    @abstractmethod
    def handle(self, incoming: Incoming) -> Awaitable[Json | None]:
        """Serve a request or a notification. None for a request means that it is answered from elsewhere."""

    # What comes in

    def pause_input(self, channel: Channel) -> bool:
        """Stop reading until each pause has had its `resume_input`. False if this channel cannot."""
        paused = channel.pause_input(True)
        self._pauses += paused
        return paused

    def resume_input(self, channel: Channel) -> None:
        self._pauses -= 1
        if not self._pauses:
            channel.pause_input(False)

    def feed(self, frame: bytes, channel: Channel) -> None:
        try:
            message = parse(frame, self.limits.message_values)
        except McpError as error:
            if self.tap is not None:
                self.tap.received_unreadable(frame)
                channel = self.tap.wrap(channel)
            return self._unparsed(frame, error, channel)
        # Counting is a sixth of a call's cost. `in_flight` already bounds the short requests that start at once.
        is_short = len(frame) <= SHORT_FRAME and type(message) is dict
        if is_short and channel.is_local and len(self.running) < self.limits.in_flight:
            return self.receive(message, channel, None, frame)
        self.feed_parsed(frame, message, channel)

    def feed_parsed(self, frame: bytes, message: Any, channel: Channel) -> None:
        """Find a message room in the memory budget, and `receive` it."""
        if type(message) is dict and "method" not in message:
            return self.receive(message, channel, None, frame)
        size = parsed_size(frame, message, self.limits.message_values)
        allocation = Allocation("request", caller_of(channel.principal, channel.address, self))
        try:
            # Notifications cannot be refused, and have back-pressure of their own.
            if not allocation.resize(size, if_room=type(message) is not dict or "id" in message):
                self._backpressure = self._backpressure or MemoryBackpressure(self)
                self._backpressure.overdraw(allocation, size, channel)
            self.receive(message, channel, allocation, frame)
        finally:
            allocation.release()

    def _unparsed(self, frame: bytes, error: McpError, channel: Channel) -> None:
        request_id, is_response = recover_id(frame[:EDGE_BYTES], frame[-EDGE_BYTES:])
        if is_response and self._awaits(request_id):
            return self.fail(self.own_id(request_id), ProtocolError(f"The answer cannot be read. {error}"))
        # JSON-RPC gives no id to the answer to text that is not JSON.
        self.refuse(
            error,
            channel,
            None
            if is_response or request_id is None or not (isinstance(error, TooManyValues) or is_valid_json(frame))
            else request_id,
        )

    def oversize(self, head: bytes, tail: bytes, channel: Channel) -> None:
        """For transports: a frame was over the limit, and only its two ends were kept."""
        problem = f"The message is over the limit of {self.limits.message_bytes} bytes (Limits.message_bytes)"
        request_id, is_response = recover_id(head, tail)
        if is_response and request_id is not None:
            self.fail(self.own_id(request_id), ProtocolError(problem))
        else:
            self.refuse(InvalidRequest(problem), channel, request_id)

    def receive(
        self, message: Any, channel: Channel, allocation: Allocation | None = None, frame: bytes | None = None
    ) -> None:
        """Handle a parsed message.

        `allocation` is its share of the memory budget; if that is empty, requests are refused.
        """
        if self.closed is not None:
            return
        if self.tap is not None and type(channel) is not Batch:
            self.tap.received(message, frame)
            channel = self.tap.wrap(channel)
        if type(message) is not dict:
            if type(message) is list and type(channel) is not Batch:
                return self._receive_batch(message, channel, allocation)
            return self.refuse(InvalidRequest("A message must be a JSON object"), channel)
        if "method" not in message and ("result" in message or "error" in message or self._awaits(message.get("id"))):
            return self._receive_response(message)

        request_id, method, params = message.get("id"), message.get("method"), message.get("params")
        if type(request_id) is not int and "id" in message and not is_request_id(request_id):
            return self.refuse(InvalidRequest("An id must be a string or an integer"), channel)
        if type(method) is not str or message.get("jsonrpc") != JSONRPC_VERSION:
            problem = f'A request needs "jsonrpc": "{JSONRPC_VERSION}" and a string "method"'
            return self.refuse(InvalidRequest(problem), channel, request_id)
        if params is None or (self.is_lenient and params == []):
            params = {}
        if self.dialect.rewrites:
            params = self.dialect.read(method, "params", params)
        if request_id is None:
            return self._receive_notification(method, params, channel, allocation)
        if type(params) is not dict:
            return self.refuse(InvalidParams("params must be an object"), channel, request_id)
        if request_id in self.running:
            return self.refuse(InvalidRequest("This id belongs to a request in flight"), channel, request_id)
        if allocation is not None and not allocation.size:
            return self.refuse(over_budget("this request did not run. Try again later"), channel, request_id)
        if type(channel) is Batch:
            if method == INITIALIZE:
                return self.refuse(InvalidRequest("initialize cannot be part of a batch"), channel, request_id)
            channel.expect()
        incoming = self.running[request_id] = Incoming(
            self, channel, request_id, method, params, self.handle, allocation, len(frame or b"") * BYTES_PER_BYTE
        )
        self.scheduler.admit(incoming)
        if method == INITIALIZE:
            self.scheduler.run_alone(incoming)

    def own_id(self, echoed: Any) -> Any:
        """The id or progress token that this side sent, given the other side's echo of it."""
        return as_number(echoed) if self.is_lenient and type(echoed) is str else echoed

    def _awaits(self, request_id: Any) -> bool:
        return is_request_id(request_id) and self.own_id(request_id) in self.pending

    def refuse(self, error: McpError, channel: Channel, request_id: RequestId | None = None) -> None:
        """Answer a message that never became a request."""
        if type(channel) is Batch:
            channel.expect()
        self.send_error(error, channel, request_id, self.dialect)

    def _receive_batch(self, messages: list[Any], channel: Channel, allocation: Allocation | None) -> None:
        if self.dialect is PLAIN and self.running:
            # Piped in right behind `initialize`, whose answer says whether there are batches.
            return self.scheduler.admit(
                Incoming(self, channel, None, "batch", {"batch": messages}, self._unpack_later, allocation)
            )
        self._unpack(messages, channel, allocation)

    async def _unpack_later(self, incoming: Incoming) -> None:
        self._unpack(incoming.params["batch"], incoming.channel, incoming.allocation)

    def _unpack(self, messages: list[Any], channel: Channel, allocation: Allocation | None) -> None:
        if not (self.dialect.batches or (self.is_lenient and len(messages) == 1)):
            return self.refuse(InvalidRequest("This connection's revision has no batches"), channel)
        if not 0 < len(messages) <= self.limits.queued:
            return self.refuse(InvalidRequest(f"A batch holds 1 to {self.limits.queued} messages"), channel)
        batch = Batch(channel, caller_of(channel.principal, channel.address, self))
        with sharing_time():
            for message in messages:
                self.receive(message, batch, allocation)
        batch.mark_done()

    def _receive_notification(self, method: str, params: Any, channel: Channel, allocation: Allocation | None) -> None:
        if type(params) is not dict:
            return log.warning("Ignored %r: its params are not an object", method)
        if method == NOTIFICATIONS_CANCELLED and is_request_id(params.get("requestId")):
            log.debug("Request %r was cancelled: %r", params["requestId"], params.get("reason"))
            return self.cancelled(params["requestId"])
        if method == NOTIFICATIONS_PROGRESS and is_request_id(token := self.own_id(params.get("progressToken"))):
            pending = self.pending.get(token)
            if pending is not None and pending.on_progress is not None:
                pending.restart_clock()
                return self.notifications.put(
                    Incoming(self, channel, None, method, params, pending.report_progress, allocation), token
                )
        self.scheduler.admit(Incoming(self, channel, None, method, params, self.handle, allocation))

    def cancelled(self, request_id: RequestId) -> None:
        incoming = self.running.get(request_id)
        if incoming is not None and incoming.method != INITIALIZE:
            incoming.cancel()

    def _receive_response(self, message: Json) -> None:
        request_id, result, error = self.own_id(message.get("id")), message.get("result"), message.get("error")
        pending = self.pending.get(request_id) if is_request_id(request_id) else None
        if pending is None or pending.future.done():
            level = logging.WARNING if request_id is None else logging.DEBUG
            log.log(level, "Ignored a response to no pending request: id %r, error %.200r", request_id, error)
            if type(result) is dict:
                self.unclaimed(result)
        elif error is None and type(result) is dict:
            pending.future.set_result(self.dialect.read(pending.method, "result", result))
        elif type(error) is dict and type(error.get("code")) is int:
            error = self.dialect.read(pending.method, "error", error)
            pending.fail(RemoteError(error["code"], str(error.get("message", "")), error.get("data")))
        elif self.is_lenient and (mended := mended_response(message)):
            self._receive_response(mended)
        else:
            pending.fail(ProtocolError("The response has neither a result object nor an error with a code"))

    # What goes out

    def send_error(self, error: McpError, channel: Channel, request_id: RequestId | None, dialect: Dialect) -> None:
        message = {"jsonrpc": JSONRPC_VERSION, "id": request_id, "error": dialect.write_error(error)}
        if request_id is None and dialect.anonymous_errors:
            del message["id"]
        try:
            frame = encode(message)
        except ValueError as problem:
            return self.send_error(public_error(problem, "an error response"), channel, request_id, dialect)
        channel.note_error(error)
        channel.send(message, frame)

    def notify(
        self, method: str, params: Json | None = None, channel: Channel | None = None, dialect: Dialect | None = None
    ) -> None:
        """Send a notification. Give `channel` and `dialect` if it belongs to a request that has its own."""
        message = notification(method, params and (dialect or self.dialect).write(method, "params", params))
        (channel or self.channel).send(message, encode(message))

    def skip_ids(self, count: int) -> None:
        self._last_id += count

    def new_id(self) -> RequestId:
        self._last_id += 1
        return self._last_id

    async def call(
        self,
        method: str,
        params: Json,
        *,
        timeout: float | None,
        max_timeout: float | None = None,
        on_progress: Callable[[Any], object] | None = None,
        channel: Channel | None = None,
        request_id: RequestId | None = None,
        cancellable: bool = True,
    ) -> Json:
        """Send a request and wait for its result. A timeout or a cancelled caller cancels the remote handler."""
        if request_id is None:
            request_id = self.new_id()
        channel = channel or self.channel
        with self.notifications.keep_reading(request_id) if self.notifications.backlog else NO_BACKLOG:
            if channel.congested:
                try:
                    async with asyncio.timeout(max_timeout if timeout is None else timeout):
                        await channel.drain()
                except TimeoutError:
                    raise RequestTimeout(f"{method} was not sent: the other side is not reading") from None
            if self.closed is not None:
                raise self.closed.with_traceback(None)
            if on_progress is not None:
                params = with_meta(params, {"progressToken": request_id})
            message: Json = {"jsonrpc": JSONRPC_VERSION, "id": request_id, "method": method}
            if params:
                message["params"] = self.dialect.write(method, "params", params)
            frame = encode_strictly(message)
            pending = self.pending[request_id] = PendingRequest(self, method, timeout, max_timeout, on_progress)
            self.scheduler.resume_reading()
            try:
                channel.send(message, frame)
                if on_progress is not None:
                    with contextlib.suppress(RemoteError, ConnectionClosed):  # raised again below
                        await pending.future
                    await pending.progress_handled(request_id)
                return await pending.future
            except (asyncio.CancelledError, RequestTimeout) as error:
                if cancellable and self.closed is None and not pending.answered:
                    self.left_running = True
                    reason = "timed out" if isinstance(error, RequestTimeout) else "cancelled by the caller"
                    self.notify(NOTIFICATIONS_CANCELLED, {"requestId": request_id, "reason": reason}, channel)
                elif pending.answered:
                    self.unclaimed(pending.future.result())
                raise
            finally:
                pending.stop_clock()
                del self.pending[request_id]

    def set_timers_soon(self) -> None:
        if not self._timers_due:
            self._timers_due = True
            self.loop.call_later(UNTIMED_SECONDS, self._set_timers, context=Context())

    def _set_timers(self) -> None:
        self._timers_due = False
        for pending in self.pending.values():
            pending.set_timer()

    @contextlib.asynccontextmanager
    async def progress_token(self, method: str, on_progress: Callable[[Any], object]) -> AsyncIterator[RequestId]:
        """Yield a token whose progress is reported throughout the block, for work that outlasts its request."""
        token = self.new_id()
        pending = self.pending[token] = PendingRequest(self, method, None, None, on_progress)
        pending.future.cancel()  # No answer is awaited.
        try:
            yield token
            await pending.progress_handled(token)
        finally:
            del self.pending[token]

    def unclaimed(self, result: Json) -> None:
        """Called with a result that arrived just as, or after, its caller gave up."""
        return

    def answer_owed_until(self, since: float) -> float:
        """The last moment at which this side owed an answer that a call begun at `since` may have needed."""
        return -math.inf

    def fail(self, request_id: RequestId, error: Exception) -> None:
        """For transports: this call's answer will not come."""
        if (pending := self.pending.get(request_id)) is not None:
            pending.fail(error)

    # The end

    def close(self, reason: Exception | None = None) -> list[asyncio.Task[Any]]:
        """Fail every pending call and cancel every request's handler, at once. Returns the handlers' tasks.

        Notifications that have arrived are still handled, unless `notifications.cancel` is called.
        """
        if self.closed is not None:
            return []
        self.closed = reason or ConnectionClosed("The connection was closed")
        self.scheduler.clear()
        if self._backpressure is not None:
            self._backpressure.close()
        handlers = {*self.running.values(), *self.scheduler.active}
        for incoming in handlers:
            if not incoming.settled:  # a second cancellation would cut its clean-up short
                incoming.cancel()
        for pending in self.pending.values():
            pending.fail(self.closed)
        if self.notifications.backlog:
            self._closing = asyncio.create_task(self._finish_notifications())
        return [incoming.task for incoming in handlers if incoming.task is not None]

    async def _finish_notifications(self) -> None:
        await self.notifications.finish()
        self.notifications.cancel()

    def abort(self) -> list[asyncio.Task[Any]]:
        """Close, and cancel the handlers of notifications too. Returns the tasks that have yet to end."""
        return [*self.close(), *self.notifications.cancel(), *filter(None, [self._closing])]

    async def aclose(self) -> None:
        """Close. Notifications get time to be handled, and then all cancelled handlers get time to clean up."""
        tasks = self.close()
        try:
            async with at_most(self.limits.drain):
                await self.notifications.finish()
        finally:
            tasks += self.abort()
        if others := set(tasks) - {asyncio.current_task()}:
            for task in (await asyncio.wait(others, timeout=self.limits.drain))[1]:
                task.cancel()
