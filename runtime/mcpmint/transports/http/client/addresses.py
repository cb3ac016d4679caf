"""Which addresses a request may go to. A name is checked as it resolves, so it cannot change before its use."""

from __future__ import annotations

import socket
from typing import TYPE_CHECKING

import aiohttp
from aiohttp.helpers import is_ip_address

from mcpmint.errors import TransportError
from mcpmint.utils.urls import Zone, zone_of

if TYPE_CHECKING:
    from aiohttp.abc import ResolveResult
    from yarl import URL

    from mcpmint.transports.http.client.settings import HttpSettings


class AddressGuard(aiohttp.ThreadedResolver):
    """Keeps unencrypted credentials off the public network, and redirects from leading further inside it."""

    def __init__(self, settings: HttpSettings) -> None:
        super().__init__()
        self._settings = settings
        self._own_host = settings.url.raw_host or ""
        self._own_zone: Zone | None = None
        """The outermost zone that the server's name has resolved to."""
        self.redirect_hosts: set[str] = set()

    def check_own_origin(self, proxy: URL | None) -> None:
        """Check a request to the server's own origin, in the two cases where its name is not resolved here."""
        if self._settings.private_only:
            if proxy is not None:
                raise self._unencrypted("through a proxy")
            if is_ip_address(self._own_host) and zone_of(self._own_host) == Zone.PUBLIC:
                raise self._unencrypted("to a public address")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = [(zone_of(result["host"]), result) for result in await super().resolve(host, port, family)]
        if host.rstrip(".") == self._own_host.rstrip("."):
            # A host on a private network often has a public IPv6 address too.
            if self._settings.private_only and not (results := [each for each in results if each[0] != Zone.PUBLIC]):
                raise self._unencrypted("to a public address")
            known = Zone.LOOPBACK if self._own_zone is None else self._own_zone
            self._own_zone = min(known, *(zone for zone, _ in results))
        elif host.rstrip(".") in self.redirect_hosts:
            innermost = zone_of(self._own_host) if self._own_zone is None else self._own_zone
            if any(zone > innermost for zone, _ in results):
                raise TransportError(f"The redirect to {host} is refused: it lies further inside the network")
        return [result for _, result in results]

    def _unencrypted(self, way: str) -> TransportError:
        return TransportError(
            f"Credentials for {self._settings.url.origin()} would go unencrypted {way}. Use https, or allow it with "
            "Http(url, allow_insecure_auth=True) (for the mcpmint command, --allow-insecure-auth)"
        )
