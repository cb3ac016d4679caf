"""Who may reach the server: the Host and Origin checks that stop DNS rebinding and cross-site requests, and CORS."""

from __future__ import annotations

import ipaddress
import re
from functools import lru_cache
from typing import TYPE_CHECKING

from mcpmint.protocol.headers import SESSION
from mcpmint.transports.http.server.request import HttpRefusal

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mcpmint.transports.http.server.request import Headers, HttpRequest

ANY = "*"
_AUTHORITY = re.compile(r"(?P<name>(?:\*\.)?[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?")
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://(?P<authority>{_AUTHORITY.pattern})")
_EXPOSED = (b"access-control-expose-headers", f"{SESSION}, www-authenticate".encode())


class OriginPolicy:
    def __init__(self, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._hosts = {"localhost", *map(_host_setting, hosts)}
        self._origins = set(map(_origin_setting, origins))
        self._is_ours = lru_cache(maxsize=64)(self._names_this_server)

    def check(self, request: HttpRequest) -> None:
        """Raise HttpRefusal unless Host and Origin are allowed. A listed origin gets CORS headers."""
        host = request.headers.get("host", "")
        ours = self._is_ours(host)
        if not ours and ANY not in self._hosts:
            raise HttpRefusal(403, f"Host {host[:200]!r} is not allowed: add it to the server's allowed_hosts")
        origin = request.headers.get("origin")
        if origin is None:
            return
        parts = _ORIGIN.fullmatch(origin.lower())
        if parts and (ANY in self._origins or _listed(parts[0], self._origins)):
            request.extra_headers = ((b"access-control-allow-origin", origin.encode()), (b"vary", b"origin"), _EXPOSED)
        # A rebound page is of the same origin too, so that counts only under a name that is known to be ours.
        elif not (parts and ours and parts["authority"] == host.lower()):
            raise HttpRefusal(403, f"Origin {origin[:200]!r} is not allowed: add it to the server's allowed_origins")

    def _names_this_server(self, host: str) -> bool:
        if not (parts := _AUTHORITY.fullmatch(host.lower())):
            return False
        try:
            ipaddress.ip_address(parts["name"].strip("[]"))
        except ValueError:
            return _listed(parts["name"], self._hosts) or _listed(parts[0], self._hosts)
        return True  # only a name can be rebound


def preflight(request: HttpRequest, methods: bytes) -> Headers:
    """Any request header is allowed: those that mirror a tool's parameters cannot be listed."""
    asked = request.headers.get("access-control-request-headers", "")
    return (
        (b"allow", methods),
        (b"access-control-allow-methods", methods),
        (b"access-control-allow-headers", asked.encode("latin-1")),
        (b"access-control-max-age", b"600"),
    )


def _listed(value: str, allowed: set[str]) -> bool:
    """A `*.` stands for any subdomain."""
    wildcards = (entry.partition("*") for entry in allowed if "*." in entry)
    return value in allowed or any(value.startswith(start) and value.endswith(end) for start, _, end in wildcards)


def _host_setting(host: str) -> str:
    if host != ANY and not _AUTHORITY.fullmatch(host.lower()):
        raise ValueError(f"allowed_hosts takes names such as mcp.example.com, *.example.com or *; got {host!r}")
    return host.lower()


def _origin_setting(origin: str) -> str:
    plain = origin.lower().removesuffix("/")
    if plain != ANY and not _ORIGIN.fullmatch(plain):
        raise ValueError(f"allowed_origins takes origins such as https://app.example.com, or *; got {origin!r}")
    return plain.removesuffix(":443" if plain.startswith("https:") else ":80")  # browsers leave these out
