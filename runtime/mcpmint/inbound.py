"""Messages being handled: each request's single answer, batches, and the bound on how many run at once."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from mcpmint.budget import BUDGET, Hold, no_room
from mcpmint.channel import Channel
from mcpmint.errors import InvalidRequest, McpError
from mcpmint.principal import Caller, caller_of
from mcpmint.shaping import to_wire_form
from mcpmint.wire import Json, RequestId, encode
from mcpmint_types import INTERNAL_ERROR, JSONRPC_VERSION

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcpmint.limits import Limits
    from mcpmint.notifications import Notifications
    from mcpmint.peer import Peer
    from mcpmint_types import Revision

log = logging.getLogger("mcpmint")

ERROR_BYTES = 1024
"""A reply up to this size needs no room in the memory budget, since an error in its place would save nothing."""


def public_error(error: BaseException, method: str) -> McpError:
    """What the other side may know of a handler's failure. The rest goes to the log."""
    if isinstance(error, McpError) and error.public:
        return error
    log.error("The handler of %s failed", method, exc_info=error)
    return McpError(INTERNAL_ERROR, "Internal error")


class Incoming:
    """A request, or a notification (`id` is None). Invariant: once `settled`, nothing more is sent for it."""

    __slots__ = (
        "channel",
        "context",
        "handle",
        "hold",
        "id",
        "method",
        "params",
        "peer",
        "revision",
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
        hold: Hold | None = None,
    ) -> None:
        self.hold = hold.share() if hold else Hold("request", caller_of(channel.principal, channel.address, peer))
        """Released when the handler ends, or when the message is settled with no handler started."""
        self.peer = peer
        self.channel = channel
        self.id = request_id
        self.method = method
        self.params = params
        self.handle = handle
        self.revision: Revision | None = peer.revision
        self.context = copy_context()
        self.task: asyncio.Task[Any] | None = None
        self.settled = False

    @property
    def caller(self) -> Caller:
        return self.hold.caller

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
        self.hold.release()
        self.peer.jobs.release(self)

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
        result = to_wire_form(self.revision, self.method, "result", result)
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
        refusal = no_room(f"the result of {size} bytes could not be sent. The request did run")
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
            self.peer.send_error(public, self.channel, self.id, self.revision)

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
            self.hold.release()
            self.params, self.hold = {}, Hold("request", self.caller)
        return True


class Batch(Channel):
    """Gathers the replies to a batch into one array. Anything else that its handlers send goes out at once."""

    def __init__(self, channel: Channel, caller: Caller) -> None:
        self.principal, self.headers, self.address = channel.principal, channel.headers, channel.address
        self._channel = channel
        self._messages: list[Json] = []
        self._frames: list[bytes] = []
        self._caller = caller
        self._holds: list[Hold] = []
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
        self._holds.append(Hold("output", self._caller, len(frame)))
        self.count_off()

    def unanswered(self, request_id: RequestId) -> None:
        self.count_off()
        if not self._owed and not self._messages:
            self._channel.unanswered(request_id)

    def count_off(self) -> None:
        self._owed -= 1
        if not self._owed and self._messages:
            for hold in self._holds:
                hold.release()
            self._channel.send(self._messages, b"[" + b",".join(self._frames) + b"]")


class Jobs:
    """The handlers that run for one peer, and those that wait their turn.

    A full queue pauses reading. But answers and cancellations come in the same way as requests, and the handlers may
    be waiting for them: so when one does, or none ends for a while, reading goes on and the overflow is refused.
    And the other side's answers may hang on requests in the queue: so if all the handlers stay waiting, it is refused.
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

    def __init__(self, limits: Limits, notifications: Notifications | None = None) -> None:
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
            return self._notifications.put(incoming)  # it takes no place, or its handler could wait for one behind it
        if len(self.active) < self._places:
            self.active.add(incoming)
            incoming.start()
            return
        if self._queue is None:
            self._queue = deque()
        if len(self._queue) >= self._limits.queued and self._paused is None:
            if self._shedding or incoming.peer.pending or not incoming.peer.pause_input(incoming.channel):
                return _turn_away(incoming)
            self._paused = incoming
        self._queue.append(incoming)
        if self._timer is None:
            self._watch()

    def hold_for(self, incoming: Incoming) -> None:
        """Start nothing else until this job has ended: what is piped in behind it depends on it."""
        if incoming in self.active:
            self._first, self._places = incoming, 0

    def release(self, incoming: Incoming) -> None:
        """Give up the job's place: it has ended, or it waits for long under a bound of its own."""
        self.active.discard(incoming)
        if incoming is self._first:
            self._first, self._places = None, self._limits.in_flight
        while self._queue and len(self.active) < self._places:
            self._ended, self._shedding = True, False
            self.admit(self._queue.popleft())
            if len(self._queue) <= self._limits.queued // 2:
                self.read_on()

    def read_on(self) -> None:
        if self._paused is not None:
            paused, self._paused = self._paused, None
            paused.peer.resume_input(paused.channel)

    def clear(self) -> None:
        queue, self._queue = self._queue, None
        for incoming in queue or ():
            incoming.cancel()
        if self._timer is not None:
            self._timer.cancel()
        self.read_on()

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
            self.read_on()
            if len(self._queue[0].peer.pending) >= len(self.active):
                while self._queue:
                    _turn_away(self._queue.popleft())
        self._watch()


def _turn_away(incoming: Incoming) -> None:
    incoming.fail(McpError(INTERNAL_ERROR, "Too many requests in flight; this one did not run"))
