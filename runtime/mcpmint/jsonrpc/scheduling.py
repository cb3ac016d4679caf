"""Running the handlers of incoming messages: one reply for each request, order, limits and back-pressure."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from collections import OrderedDict, deque
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from mcpmint.errors import InvalidRequest, McpError, public_error
from mcpmint.jsonrpc.channel import Channel
from mcpmint.jsonrpc.codec import Json, RequestId, encode
from mcpmint.utils.budget import BUDGET, Allocation, over_budget, poll
from mcpmint.utils.principal import Caller, caller_of
from mcpmint_types import INTERNAL_ERROR, JSONRPC_VERSION

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterator

    from mcpmint.jsonrpc.codec import RequestId
    from mcpmint.jsonrpc.peer import Peer
    from mcpmint.limits import Limits

log = logging.getLogger("mcpmint")


ERROR_BYTES = 1024
"""A reply up to this size needs no room in the memory budget, since an error in its place would save nothing."""


class Incoming:
    """A request, or a notification (`id` is None). Invariant: once `settled`, nothing more is sent for it."""

    __slots__ = (
        "allocation",
        "channel",
        "context",
        "dialect",
        "handle",
        "id",
        "method",
        "params",
        "peer",
        "settled",
        "task",
    )

    def __init__(
        self,
        peer: Peer,
        channel: Channel,
        request_id: RequestId | None,
        method: str,
        params: Json,
        handle: Callable[[Incoming], Awaitable[Json | None]],
        allocation: Allocation | None = None,
    ) -> None:
        self.allocation = (
            allocation.share()
            if allocation
            else Allocation("request", caller_of(channel.principal, channel.address, peer))
        )
        """Released when the handler ends, or when the message is settled with no handler started."""
        self.peer = peer
        self.channel = channel
        self.id = request_id
        self.method = method
        self.params = params
        self.handle = handle
        self.dialect = peer.dialect
        self.context = copy_context()
        self.task: asyncio.Task[Any] | None = None
        self.settled = False

    @property
    def caller(self) -> Caller:
        return self.allocation.caller

    def start(self) -> asyncio.Task[None]:
        """Run the handler in a task of its own: libraries key sessions and transactions on `current_task()`."""
        self.task = asyncio.get_running_loop().create_task(self._run(), context=self.context)
        self.task.add_done_callback(self._never_ran, context=self.context)
        return self.task

    def _never_ran(self, task: asyncio.Task[None]) -> None:
        """The task was cancelled before its first step, so the `finally` of `_run` was never entered."""
        if not self.settled:
            self.fail(asyncio.CancelledError())
        self._end()

    def _end(self) -> None:
        self.allocation.release()
        self.peer.scheduler.release(self)

    async def _run(self) -> None:
        try:
            if (task := self.task) is None:
                # An eager task factory starts us inside `start`, while the message is still being received.
                await asyncio.sleep(0)
                task = self.task
            assert task is not None
            task.remove_done_callback(self._never_ran)
            if not self.settled:
                if type(self.channel) is Batch and self.id is not None:
                    await self.channel.take_turn(self.peer.limits.message_bytes)
                if self.channel.congested and self.id is not None:
                    await self.channel.drain()  # or the answers to all that was already read would pile up
                result = await self.handle(self)
                if result is not None and (size := self._try_reply(result)):
                    has_room = await BUDGET.wait_for_reply(self.caller, size, self.peer.limits.transfer)
                    self.reply(result) if has_room else self._refuse_reply(size)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            # A cancellation that the caller did not ask for is a failure like any other: the caller still waits.
            if not (self.settled and isinstance(error, asyncio.CancelledError)):
                self.fail(error)
        finally:
            self._end()

    def reply(self, result: Json) -> None:
        if size := self._try_reply(result):
            self._refuse_reply(size)

    def _try_reply(self, result: Json) -> int | None:
        """Settle the request, or return the size of a reply that has no room in the memory budget."""
        if self.dialect.rewrites:
            result = self.dialect.write(self.method, "result", result)
        message = {"jsonrpc": JSONRPC_VERSION, "id": self.id, "result": result}
        try:
            frame = encode(message)
        except ValueError as error:
            self.fail(error)
            return None
        if len(frame) > ERROR_BYTES and not self.settled and not BUDGET.has_room("output", self.caller, len(frame)):
            return len(frame)
        if self._settle():
            self.channel.send(message, frame)
        return None

    def _refuse_reply(self, size: int) -> None:
        refusal = over_budget(f"the result of {size} bytes could not be sent. The request did run")
        log.warning("%s: %s", self.method, refusal.message)
        self.fail(refusal)

    def fail(self, error: BaseException) -> None:
        public = public_error(error, self.method)
        if self.id is None:
            if public is error:
                log.warning("Ignored %s: %s", self.method, error)
            if self.task is None:
                self._settle()
        elif self._settle():
            self.peer.send_error(public, self.channel, self.id, self.dialect)

    def cancel(self) -> None:
        if self._settle() and self.id is not None:
            self.channel.unanswered(self.id)
        if self.task is not None:
            self.task.cancel()

    def _settle(self) -> bool:
        if self.settled:
            return False
        self.settled = True
        if self.id is not None:
            del self.peer.running[self.id]
        if self.task is None:
            # It may stay in the queue, and be started later only to end at once.
            self.allocation.release()
            self.params, self.allocation = {}, Allocation("request", self.caller)
        return True


class Batch(Channel):
    """Gathers the replies to a batch into one array. Anything else that its handlers send goes out at once."""

    def __init__(self, channel: Channel, caller: Caller) -> None:
        self.principal, self.headers, self.address = channel.principal, channel.headers, channel.address
        self._channel = channel
        self._messages: list[Json] = []
        self._frames: list[bytes] = []
        self._caller = caller
        self._allocations: list[Allocation] = []
        self._owed = 1  # held until the whole batch has been read
        self._bytes = 0
        self._turn = asyncio.Lock()

    async def take_turn(self, max_bytes: int) -> None:
        """Lets one request start in each turn of the loop, so that other callers do not wait for the whole batch."""
        async with self._turn:
            await asyncio.sleep(0)
        if self._bytes > max_bytes:
            raise InvalidRequest(f"The batch's replies are over {max_bytes} bytes (Limits.message_bytes); not run")

    @property
    def congested(self) -> bool:  # type: ignore[override]
        return self._channel.congested

    async def drain(self) -> None:
        await self._channel.drain()

    def expect(self) -> None:
        self._owed += 1

    def send(self, message: Json, frame: bytes) -> None:
        if "method" in message:
            return self._channel.send(message, frame)
        self._messages.append(message)
        self._frames.append(frame)
        self._bytes += len(frame)
        self._allocations.append(Allocation("output", self._caller, len(frame)))
        self.mark_done()

    def unanswered(self, request_id: RequestId) -> None:
        self.mark_done()
        if not self._owed and not self._messages:
            self._channel.unanswered(request_id)

    def mark_done(self) -> None:
        self._owed -= 1
        if not self._owed and self._messages:
            for allocation in self._allocations:
                allocation.release()
            self._channel.send(self._messages, b"[" + b",".join(self._frames) + b"]")


class Scheduler:
    """Runs one peer's handlers, and queues those over the limit.

    A full queue pauses reading. But answers and cancellations arrive on the same connection, and handlers may be
    waiting for them. So reading resumes when an answer is awaited or no handler ends for `Limits.stall`, and requests
    that overflow the queue are then refused. If every handler is still waiting for an answer at that point, the queued
    requests are refused too, since the other side's answers may depend on them.
    """

    __slots__ = (
        "_ended",
        "_first",
        "_limits",
        "_notifications",
        "_paused",
        "_places",
        "_queue",
        "_shedding",
        "_timer",
        "active",
    )

    def __init__(self, limits: Limits, notifications: NotificationQueue | None = None) -> None:
        self.active: set[Incoming] = set()
        self._limits = limits
        self._notifications = notifications
        self._places = limits.in_flight
        self._first: Incoming | None = None
        self._queue: deque[Incoming] | None = None
        self._paused: Incoming | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._ended = False
        self._shedding = False

    def admit(self, incoming: Incoming) -> None:
        if incoming.id is None and self._first is None and self._notifications is not None:
            return self._notifications.put(incoming)  # It takes no slot, or it could deadlock with a later message.
        if len(self.active) < self._places:
            self.active.add(incoming)
            incoming.start()
            return
        if self._queue is None:
            self._queue = deque()
        if len(self._queue) >= self._limits.queued and self._paused is None:
            if self._shedding or incoming.peer.pending or not incoming.peer.pause_input(incoming.channel):
                return _reject_overflow(incoming)
            self._paused = incoming
        self._queue.append(incoming)
        if self._timer is None:
            self._watch()

    def run_alone(self, incoming: Incoming) -> None:
        """Start nothing else until this job has ended: what is piped in behind it depends on it."""
        if incoming in self.active:
            self._first, self._places = incoming, 0

    def release(self, incoming: Incoming) -> None:
        """Free the job's slot, because it has ended or will wait for long under a limit of its own."""
        self.active.discard(incoming)
        if incoming is self._first:
            self._first, self._places = None, self._limits.in_flight
        while self._queue and len(self.active) < self._places:
            self._ended, self._shedding = True, False
            self.admit(self._queue.popleft())
            if len(self._queue) <= self._limits.queued // 2:
                self.resume_reading()

    def resume_reading(self) -> None:
        if self._paused is not None:
            paused, self._paused = self._paused, None
            paused.peer.resume_input(paused.channel)

    def clear(self) -> None:
        queue, self._queue = self._queue, None
        for incoming in queue or ():
            incoming.cancel()
        if self._timer is not None:
            self._timer.cancel()
        self.resume_reading()

    def _watch(self) -> None:
        self._ended = False
        self._timer = asyncio.get_running_loop().call_later(self._limits.stall, self._check)

    def _check(self) -> None:
        self._timer = None
        if not self._queue:
            return
        # A reader that is merely slow is no stall: the handlers go on when it does.
        if not self._ended and not self._queue[0].channel.congested:
            self._shedding = True
            self.resume_reading()
            if len(self._queue[0].peer.pending) >= len(self.active):
                while self._queue:
                    _reject_overflow(self._queue.popleft())
        self._watch()


def _reject_overflow(incoming: Incoming) -> None:
    incoming.fail(McpError(INTERNAL_ERROR, "Too many requests in flight; this one did not run"))


OVERHEAD = 256
"""Bytes counted for a waiting notification on top of its own size, so that tiny ones are bounded too."""
TOO_FAR_BEHIND = "A callback made this call, but its answer is behind more unhandled notifications than can be kept"

_handling: ContextVar[Incoming | None] = ContextVar("mcpmint notification", default=None)


class NotificationLane:
    """Notifications that are handled one at a time: the progress of one call, or all the others.

    Each gets its task on arrival and waits for the lock. So handlers that never wait run in the order of arrival
    across lanes, and ahead of any result that came after them.
    """

    __slots__ = ("ended", "last", "lock", "started", "unstarted")

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.started = 0
        self.unstarted: deque[Incoming] = deque()
        self.last: Incoming | None = None
        self.ended = asyncio.Event()


class NotificationQueue:
    """The notifications that have arrived and are not yet handled. None is ever dropped to make room.

    Reading pauses at `in_flight` of them or at `output_bytes`. But a handler may be waiting for the answer to a call,
    which comes in behind the rest. So while a call that began during a backlog is open, reading goes on for
    `message_bytes` more. Past that it pauses anyway, and the handlers' own calls fail rather than wait for ever.
    """

    __slots__ = (
        "_any_ended",
        "_bytes",
        "_calls",
        "_lanes",
        "_limits",
        "_own_calls",
        "_paused",
        "backlog",
        "paused_until",
    )

    def __init__(self, limits: Limits) -> None:
        self.backlog: OrderedDict[Incoming, int] = OrderedDict()
        """The waiting notifications with their sizes, oldest first."""
        self.paused_until = -math.inf
        """The loop's time when a handler last ended while reading was paused."""
        self._limits = limits
        self._lanes: dict[RequestId | None, NotificationLane] = {}
        self._bytes = 0
        self._calls = 0
        self._own_calls: list[RequestId] = []
        self._paused: Incoming | None = None
        self._any_ended = asyncio.Event()

    @property
    def full(self) -> bool:
        limits = self._limits
        if not self.backlog:
            return False
        if self._calls:
            return self._bytes >= limits.output_bytes + limits.message_bytes
        return len(self.backlog) >= limits.in_flight or self._bytes >= limits.output_bytes

    @property
    def in_handler(self) -> bool:
        """Whether the current task is one of these handlers, or was started by one that still runs."""
        return _handling.get() in self.backlog

    def put(self, incoming: Incoming, call: RequestId | None = None) -> None:
        """Take a notification; `call` is the request whose progress it reports."""
        lane = self._lanes.get(call) or self._lanes.setdefault(call, NotificationLane())
        lane.last = incoming
        # The first is not measured: nearly always it is the only one, and `message_bytes` bounds it.
        size = self.backlog[incoming] = OVERHEAD + (len(repr(incoming.params)) if self.backlog else 0)
        self._bytes += size
        incoming.handle = partial(self._in_turn, lane, incoming.handle)
        if lane.started < self._limits.in_flight:
            self._start(incoming, call)
        else:
            lane.unstarted.append(incoming)
        self._regulate()

    def _start(self, incoming: Incoming, call: RequestId | None) -> None:
        self._lanes[call].started += 1
        incoming.start().add_done_callback(partial(self._ended, incoming, call))

    async def _in_turn(
        self, lane: NotificationLane, handle: Callable[[Incoming], Awaitable[Any]], incoming: Incoming
    ) -> None:
        async with lane.lock:
            _handling.set(incoming)
            try:
                await handle(incoming)
            finally:
                _handling.set(None)  # the context belongs to `incoming`, so this would be a reference cycle

    def _ended(self, incoming: Incoming, call: RequestId | None, task: asyncio.Task[None]) -> None:
        lane = self._lanes[call]
        lane.started -= 1
        lane.ended.set()
        self._any_ended.set()
        self._bytes -= self.backlog.pop(incoming)
        if lane.unstarted:
            self._start(lane.unstarted.popleft(), call)
        elif not lane.started:
            del self._lanes[call]
        if self._paused is not None:
            self.paused_until = task.get_loop().time()
            self._regulate()

    def _regulate(self) -> None:
        if not self.full:
            if (paused := self._paused) is not None:
                self._paused = None
                paused.peer.resume_input(paused.channel)
            return
        newest = next(reversed(self.backlog))
        if self._paused is None and newest.peer.pause_input(newest.channel):
            self._paused = newest
        for request_id in self._own_calls:
            newest.peer.fail(request_id, McpError(INTERNAL_ERROR, TOO_FAR_BEHIND))

    @contextlib.contextmanager
    def keep_reading(self, request_id: RequestId) -> Iterator[None]:
        """Wrap a call that begins during a backlog: a handler may be waiting for it."""
        own = self.in_handler
        self._calls += 1
        try:
            self._regulate()
            self._any_ended.set()  # The limit on the backlog has risen.
            if own and self.full:
                raise McpError(INTERNAL_ERROR, TOO_FAR_BEHIND)
            if own:
                self._own_calls.append(request_id)
            yield
        finally:
            self._calls -= 1
            if request_id in self._own_calls:
                self._own_calls.remove(request_id)

    async def room(self) -> None:
        """Wait until another may be put. This is the back-pressure of a transport that cannot pause."""
        while self.full:
            await self._next_end()

    async def progress_handled(self, call: RequestId) -> None:
        """Wait until the progress that has arrived for this call has been handled."""
        if (lane := self._lanes.get(call)) is not None:
            last = lane.last
            while last in self.backlog:
                lane.ended.clear()
                await lane.ended.wait()

    async def finish(self) -> None:
        """Wait until all that has arrived so far is handled. Give up when no handler ends for `drain` seconds."""
        left = list(reversed(self.backlog))
        with contextlib.suppress(TimeoutError):
            while left:
                if left[-1] not in self.backlog:
                    left.pop()
                    continue
                async with asyncio.timeout(self._limits.drain):
                    await self._next_end()

    async def _next_end(self) -> None:
        self._any_ended.clear()
        await self._any_ended.wait()

    def cancel(self) -> list[asyncio.Task[Any]]:
        """Cancel the handlers, and drop what is still waiting. Returns the handlers' tasks."""
        current = _handling.get()
        if dropped := sum(
            not (each.settled or each is current or (each.task and each.task.done())) for each in self.backlog
        ):
            log.warning("%d notifications were not fully handled when the connection closed", dropped)
        for lane in self._lanes.values():
            while lane.unstarted:
                self._bytes -= self.backlog.pop(incoming := lane.unstarted.pop())
                incoming.cancel()
        for incoming in self.backlog:
            incoming.cancel()
        return [incoming.task for incoming in self.backlog if incoming.task is not None]


class MemoryBackpressure:
    """Pauses reading when a request exceeds the memory budget.

    That request has been read already, so it runs, and reading resumes when there is room for another. Handlers may be
    waiting for answers or cancellations on the same connection. So reading also resumes when an answer is awaited, or
    after `Limits.stall`, and further requests without room are then refused.
    """

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._overdrawn: Allocation | None = None
        self._pause: asyncio.Task[None] | None = None

    def overdraw(self, allocation: Allocation, size: int, channel: Channel) -> None:
        """Count the request if it may run. Otherwise its allocation stays empty."""
        if self._pause is None or self._pause.done():
            if (self._overdrawn is not None and self._overdrawn.size) or not self._peer.pause_input(channel):
                return
            self._overdrawn = allocation
            allocation.resize(size)
            self._pause = asyncio.create_task(self._wait(allocation, size))
            self._pause.add_done_callback(lambda _: self._peer.resume_input(channel))
        else:
            allocation.resize(size)  # it came in the same read as the one that paused the connection

    async def _wait(self, allocation: Allocation, size: int) -> None:
        peer = self._peer

        def has_room() -> bool:
            return BUDGET.has_room("request", allocation.caller, size)

        await poll(lambda: has_room() or peer.pending, peer.limits.stall)
        if has_room():
            self._overdrawn = None

    def close(self) -> None:
        if self._pause is not None:
            self._pause.cancel()
