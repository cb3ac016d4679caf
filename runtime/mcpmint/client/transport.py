"""The interface that a client needs from a transport."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from mcpmint.jsonrpc.channel import Channel

if TYPE_CHECKING:
    from collections.abc import Sequence

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.jsonrpc.peer import Peer


class Agreement(NamedTuple):
    """The outcome of negotiation: the revision, and what the server said of itself. All of it is plain JSON."""

    revision: str
    capabilities: Json
    server_info: Json | None
    instructions: str | None


class Transport(Channel):
    """A client's connection to a server. It can be opened again after it was closed or lost."""

    mirrors_arguments = False
    """Whether it repeats some of a tool's arguments in headers, and so needs the tool directory to be right."""
    probe_timeout: float | None = None
    """Seconds of silence after which the probe suspects an old server; None where every server answers something."""
    identity: object = None
    """Changes with the credentials, so that cached private results are not reused under others."""
    extensions: Sequence[str] = ()
    """The ids of the extensions that the client declares because of this transport."""

    @abstractmethod
    async def open(self, peer: Peer) -> None:
        """Connect. From then on call `peer.feed` with each frame, and `peer.close` if the connection is lost."""

    def resume(self, revisions: list[str]) -> Agreement | None:
        """Called after `open`.

        Returns the agreement of an earlier session in one of these revisions, if there is one.
        """
        return None

    async def ready(self) -> None:
        """Called after negotiation, to finish whatever must come before the first call."""
        return

    @abstractmethod
    async def close(self) -> None:
        """Release everything. Harmless when not open."""
