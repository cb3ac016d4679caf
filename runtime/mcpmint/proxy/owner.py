"""Whose an upstream connection is. An upstream keeps state, asks and logs per connection, and names no call."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcpmint.proxy.subscriptions import ProxiedStream
    from mcpmint.proxy.upstream import UpstreamConnection
    from mcpmint.server.context import Context


class OwnerKind(Enum):
    CONNECTION = auto()
    """A client on stdio or in memory."""
    SESSION = auto()
    """An HTTP session."""
    USER = auto()
    """The stateless HTTP calls of one principal, or of everyone if the bridge is `shared`."""
    CALL = auto()
    """One stateless HTTP call, if the bridge is to `isolate` them."""
    ANYONE = auto()
    """Anonymous stateless HTTP calls to a stateless upstream, where ids keep them apart."""


class Owner:
    """Whom an upstream connection belongs to. An owner has at most one, and gets all that comes over it.

    The exception is `OwnerKind.ANYONE`. A log message names no call, so a call that wants logs borrows a connection.
    """

    def __init__(self, kind: OwnerKind) -> None:
        self.kind = kind
        self.connections: list[UpstreamConnection] = []
        self.turns: defaultdict[bool, asyncio.Lock] = defaultdict(asyncio.Lock)
        """The queues for a link, by whether it must be exclusive. Only the first in each looks for one."""
        self.watches: set[ProxiedStream] = set()
        self.standing: Context | None = None
        """Speaks to a session outside any call."""
        self.ready = asyncio.Event()
        """Clear while a session's handshake is under way."""
        self.ready.set()

    @property
    def is_anyone(self) -> bool:
        return self.kind is OwnerKind.ANYONE

    @property
    def is_stateless(self) -> bool:
        """Whether it has no connection or session whose end would close its links."""
        return self.kind not in (OwnerKind.CONNECTION, OwnerKind.SESSION)
