"""Where requests go and what each one carries, checked once. No message here quotes a value: it may be secret."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from ssl import SSLContext, create_default_context
from typing import TYPE_CHECKING

from yarl import URL

from mcpmint.protocol import headers as names
from mcpmint.protocol.header_params import HEADER_NAME
from mcpmint.utils.urls import is_http

if TYPE_CHECKING:
    from collections.abc import Mapping

    from mcpmint.auth import ClientAuth

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_TOKEN = re.compile(r"\ufeff?(?:[Bb]earer +)?([!-~]+)")
"""Tokens get copied with their scheme, and read from files."""
_CREDENTIAL = re.compile("auth|cookie|key|passw|secret|token", re.IGNORECASE)
"""Finds the names of headers and query parameters that carry credentials, such as X-Api-Key."""
_OWN_HEADERS = ("content-length", "transfer-encoding", names.SESSION, names.VERSION, names.LAST_EVENT_ID)


def http_url(text: str, base: URL | None = None) -> URL | None:
    """None unless it is an http or https URL. Escapes stay as they were written, since a signature may cover them."""
    try:
        url = URL(text)
        if text.isascii() and text.isprintable() and " " not in text:
            written = URL(text, encoded=True)
            url = URL.build(
                scheme=url.scheme,
                authority=url.raw_authority,
                path=written.raw_path if url.absolute or text[:1] not in "?#" else "",
                query_string=written.raw_query_string,
                encoded=True,
            )
        url = (url if base is None else base.join(url)).with_fragment(None)
        return url if is_http(url) else None
    except ValueError:
        return None


class HttpSettings:
    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        auth: str | ClientAuth | None,
        proxy: str | None,
        ssl: bool | SSLContext | str | os.PathLike[str],
        connect_timeout: float,
        allow_insecure_auth: bool,
    ) -> None:
        address = http_url(url.strip())
        if address is None:
            raise ValueError("The server's address is not a valid http or https URL")
        if proxy is not None and http_url(proxy) is None:
            raise ValueError("The proxy is not a valid http or https URL")
        self.url = address.with_user(None)
        self.proxy = proxy
        self.ssl = ssl if isinstance(ssl, bool | SSLContext) else create_default_context(cafile=os.fspath(ssl))
        self.connect_timeout = connect_timeout
        self.headers = {name.lower(): _checked(name, value) for name, value in headers.items()}
        """For the server's own origin only."""
        if isinstance(auth, str):
            if not (token := _TOKEN.fullmatch(auth.strip())):
                raise ValueError("A bearer token must be one word of visible ASCII characters")
            self.headers["authorization"] = f"Bearer {token[1]}"
        elif auth is not None and not hasattr(auth, "authorizer"):
            raise TypeError(f"auth must be a bearer token or a way to get one, such as OAuth(): {type(auth).__name__}")
        elif address.user or address.password:
            login = f"{address.user or ''}:{address.password or ''}"
            self.headers.setdefault("authorization", f"Basic {b64encode(login.encode()).decode()}")
        has_credentials = any(map(_CREDENTIAL.search, (*self.headers, *address.query)))
        self.private_only = has_credentials and address.scheme == "http" and not allow_insecure_auth
        """Whether requests carry unencrypted credentials, and so may go only to loopback and private addresses."""
        self.authorizer = (
            None if auth is None or isinstance(auth, str) else auth.authorizer(str(self.url), ssl=self.ssl, proxy=proxy)
        )


def _checked(name: str, value: str) -> str:
    if not HEADER_NAME.fullmatch(name):
        raise ValueError("A header's name may hold only letters, digits and marks such as '-'")
    if name.lower() in _OWN_HEADERS:
        raise ValueError(f"The header {name} is set by the transport")
    if not isinstance(value, str) or _CONTROL.search(value.strip()):
        raise ValueError(f"The value of the header {name} must be one line of text")
    return value.strip()
