"""Reads the `WWW-Authenticate` header (RFC 9110, section 11.6.1)."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

# A scheme, or a parameter with a quoted or bare value. Servers do send URLs and scopes unquoted.
_PART = re.compile(r'(,\s*+)?([^\s,="]++)(?:\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"?|([^\s,]*+)))?')
_ESCAPE = re.compile(r"\\(.)")


@dataclass(frozen=True)
class Challenge:
    error: str | None = None
    scopes: tuple[str, ...] = ()
    resource_metadata: str | None = None
    dpop_only: bool = False


def read_challenge(headers: Mapping[str, str]) -> Challenge:
    """The Bearer and DPoP challenges as one; those of other schemes are ignored."""
    schemes: set[str] = set()
    params: dict[str, str] = {}
    scheme = ""
    for header in (value for name, value in headers.items() if name.lower() == "www-authenticate"):
        for part in _PART.finditer(f",{header}"):
            comma, name, quoted, plain = part.groups()
            if quoted is not None or plain is not None:
                if scheme in ("bearer", "dpop"):
                    params.setdefault(name.lower(), plain if quoted is None else _ESCAPE.sub(r"\1", quoted))
            elif comma:  # any other word is the rest of an unquoted value
                scheme = name.lower()
                schemes.add(scheme)
    return Challenge(
        error=params.get("error"),
        scopes=tuple(params.get("scope", "").split()),
        resource_metadata=params.get("resource_metadata"),
        dpop_only="dpop" in schemes and "bearer" not in schemes,
    )
