"""URLs in OAuth: how they are built and compared, and which may be followed. Nothing here touches the network."""

from collections.abc import Iterable

from yarl import URL

from mcpmint.urls import Zone, same_origin, zone_of

from .errors import AuthError


def parse(text: str) -> URL:
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise AuthError(f"{text.partition('?')[0][:200]!r} is not an http or https URL")


def bare(url: URL) -> str:
    """Without the parts that may be secret: for messages, and for DPoP's `htu`."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


def canonical(text: str) -> str:
    """A server's URL as a resource indicator: lower-case host, no fragment, and no slash after a bare origin."""
    url = parse(text).with_user(None).with_fragment(None)
    return str(url.origin() if url.raw_path_qs == "/" else url)


def covers(resource: str, server: URL) -> bool:
    """Whether `resource` names the server or a path above it, so that a token for it is meant for this server."""
    url = parse(resource)
    return same_origin(url, server) and f"{server.raw_path}/".startswith(url.raw_path.rstrip("/") + "/")


def well_known(url: URL, name: str) -> str:
    """The well-known segment goes between the host and the path (RFC 8414, RFC 9728)."""
    return f"{url.origin()}/.well-known/{name}{url.raw_path.rstrip('/')}"


def require_secure(url: URL, address: str | None = None) -> None:
    if url.scheme != "https" and zone_of(address or url.raw_host or "") != Zone.LOOPBACK:
        raise AuthError(f"refusing {bare(url)}: authorization needs https, or http on loopback")


class Reach:
    """Decides where the metadata of one server, which the user chose, may lead."""

    def __init__(self, server: URL, trusted_hosts: Iterable[str] = ()) -> None:
        self._home = server.raw_host or ""
        self._zone = zone_of(self._home)
        self._trusted = {self._home, *(host.lower() for host in trusted_hosts)}

    def check(self, url: URL, address: str | None = None) -> None:
        """Raise unless `url` may be followed; `address` is one that its host resolved to."""
        require_secure(url, address)
        if url.raw_user or url.raw_password:
            raise AuthError(f"refusing {bare(url)}: it has a user name or password in it")
        host = url.raw_host or ""
        if host not in self._trusted and zone_of(address or host) > self._zone:
            raise AuthError(
                f"refusing {bare(url)}: {self._home} may not lead to a private address; "
                f"if it is meant to, add {host!r} to trusted_hosts (for the mcpmint command, MCPMINT_TRUSTED_HOSTS)"
            )

    def answered(self, url: URL, addresses: list[str]) -> None:
        """Learn the zone of an intranet server, once it has answered from one of `addresses`.

        A look-up alone would prove nothing: whoever owns a name can make it resolve to any address.
        """
        if url.raw_host == self._home and addresses:
            self._zone = min(Zone.LOOPBACK, *map(zone_of, addresses))
