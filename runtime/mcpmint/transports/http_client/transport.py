"""`Http`: the transport that users name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from mcpmint.channel import Transport
from mcpmint.errors import ConnectionClosed
from mcpmint.transports.http_client.link import Link
from mcpmint.transports.http_client.mirroring import Mirroring
from mcpmint.transports.http_client.settings import Settings

if TYPE_CHECKING:
    import os
    from collections.abc import Mapping
    from ssl import SSLContext

    from mcpmint.auth import ClientAuth
    from mcpmint.client.session import Agreement, ClientSession
    from mcpmint.peer import Peer
    from mcpmint.transports.http_client.saved import Saved


class Http(Transport):
    """A server at a URL. The era and the HTTP transport are found by asking it.

    `headers` and `auth` (a bearer token, or a way to get one) go to the URL's own origin only. `proxy` replaces the
    environment's. `ssl` is a context, the path of a CA file, or False to check no certificate. `session` is what `save`
    gave. With `listen=False`, no stream is held open for a handshake server's own messages. Credentials go
    over plain http to a public address, or through a proxy, only with `allow_insecure_auth`.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        auth: str | ClientAuth | None = None,
        proxy: str | None = None,
        ssl: bool | SSLContext | str | os.PathLike[str] = True,
        session: Mapping[str, Any] | None = None,
        listen: bool = True,
        connect_timeout: float = 10.0,
        allow_insecure_auth: bool = False,
    ) -> None:
        self._settings = Settings(url, headers or {}, auth, proxy, ssl, connect_timeout, allow_insecure_auth)
        self._listen = listen
        self._mirroring = Mirroring()
        self._link: Link | None = None
        self._saved: Saved | None = None
        self.middleware = (self._mirroring.middleware,)
        if auth is not None and not isinstance(auth, str):
            self.extensions = auth.extensions
        if session is not None:
            from mcpmint.transports.http_client import saved

            self._saved = saved.Saved.read(session, self._settings.url)

    @property
    def identity(self) -> object:  # type: ignore[override]
        authorizer = self._settings.authorizer
        return authorizer and authorizer.generation

    @property
    def session_id(self) -> str | None:
        return None if self._link is None else self._link.session_id

    def save(self) -> dict[str, Any]:
        """The connection as JSON, for `Http(url, session=...)`. From now on, closing leaves its session alive."""
        from mcpmint.transports.http_client.saved import Saved

        if self._link is None or self._link.peer is not self._link.peer.client.session:
            raise ConnectionClosed("The client is not connected, so there is no session to save")
        saved = Saved.of(self._link)
        self._link.keep_session = True
        return saved.model_dump()

    async def open(self, peer: Peer) -> None:
        self._link = Link(self._settings, self._mirroring, cast("ClientSession", peer), self._listen)

    def resume(self, revisions: list[str]) -> Agreement | None:
        saved, self._saved = self._saved, None
        if saved is None or self._link is None or saved.revision not in revisions:
            return None
        saved.restore(self._link)
        return saved.agreement

    async def ready(self) -> None:
        if self._link is not None:
            await self._link.ready()

    def send(self, message: Any, frame: bytes) -> None:
        if self._link is not None:
            self._link.send(message, frame)

    async def drain(self) -> None:
        if self._link is not None:
            await self._link.drain()

    async def close(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            await link.close()
