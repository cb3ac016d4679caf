"""Back-pressure on a connection whose requests find no room in the memory budget."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from mcpmint.budget import BUDGET, poll

if TYPE_CHECKING:
    from mcpmint.budget import Hold
    from mcpmint.channel import Channel
    from mcpmint.peer import Peer


class Intake:
    """A request without room has been read already, so it runs, and reading pauses until there is room for another.

    Answers and cancellations come in the same way, and the handlers may be waiting for them. So reading goes on when
    one is awaited, or after `Limits.stall`, and further requests without room are then refused.
    """

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._overdrawn: Hold | None = None
        self._pause: asyncio.Task[None] | None = None

    def overdraw(self, hold: Hold, size: int, channel: Channel) -> None:
        """Count the request if it may run. Otherwise its hold stays empty."""
        if self._pause is None or self._pause.done():
            if (self._overdrawn is not None and self._overdrawn.size) or not self._peer.pause_input(channel):
                return
            self._overdrawn = hold
            hold.resize(size)
            self._pause = asyncio.create_task(self._wait(hold, size))
            self._pause.add_done_callback(lambda _: self._peer.resume_input(channel))
        else:
            hold.resize(size)  # it came in the same read as the one that paused the connection

    async def _wait(self, hold: Hold, size: int) -> None:
        peer = self._peer

        def has_room() -> bool:
            return BUDGET.has_room("request", hold.caller, size)

        await poll(lambda: has_room() or peer.pending, peer.limits.stall)
        if has_room():
            self._overdrawn = None

    def close(self) -> None:
        if self._pause is not None:
            self._pause.cancel()
