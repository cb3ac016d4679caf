"""Checks on the URL of an outgoing HTTP request: its origin, its network zone, and its proxy."""

import socket
import urllib.request
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from yarl import URL

REDIRECTS = (301, 302, 303, 307, 308)
MAX_HEADER = 65536
"""The largest header that is read, in bytes. Cookies and content security policies outgrow aiohttp's 8 KiB."""

_NAT64 = IPv6Network("64:ff9b::/96")


class Zone(IntEnum):
    """How private an address is. A server may direct the client to its own zone or a more public one only."""

    PUBLIC = 0
    PRIVATE = 1
    LOOPBACK = 2
    LINK_LOCAL = 3


def zone_of(host: str) -> Zone:
    """The zone of an address. A name counts as public until it is resolved."""
    host = host.lower().rstrip(".")
    address = _address(host)
    if address is None:
        return Zone.LOOPBACK if host.rpartition(".")[2] == "localhost" else Zone.PUBLIC
    if address.is_loopback or address.is_unspecified:
        return Zone.LOOPBACK
    if address.is_link_local:
        return Zone.LINK_LOCAL
    special = address.is_multicast or address.is_reserved or (address.version == 6 and address.is_site_local)
    return Zone.PUBLIC if address.is_global and not special else Zone.PRIVATE


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        # inet_aton also reads the octal, hexadecimal and short spellings, as resolvers and browsers do.
        address = ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return None
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_http(url: URL) -> bool:
    """Raises ValueError for a host name that no resolver would take, such as one with two dots in a row."""
    return url.scheme in ("http", "https") and bool(url.host and url.port and (url.raw_host or "").encode("idna"))


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.raw_host, one.port) == (other.scheme, other.raw_host, other.port)


def proxy_from_environment(url: URL) -> str | None:
    """Return the environment's proxy for a URL, or None.

    aiohttp's `trust_env` would look it up for each request, and would also send passwords from .netrc.
    """
    if zone_of(url.raw_host or "") == Zone.LOOPBACK or urllib.request.proxy_bypass(url.host_port_subcomponent or ""):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"
