"""Who is calling a protected server."""

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

Caller: TypeAlias = Hashable
"""Whom a shared limit counts something against. Only a principal is named by a string, which is its key."""

ANONYMOUS_WEIGHT = 15
"""An anonymous caller may hold this many times what is free, since it may be a proxy for many users."""


@dataclass(frozen=True)
class Principal:
    """The verified holder of an access token. It does not carry the token, which must never be passed on.

    Args:
        subject: The user's or the service's id at the issuer.
        issuer: The authorization server that issued the token.
        client_id: The application that the token was issued to.
        scopes: What the token allows.
        claims: All that the token says.
        expires_at: When the token expires, in seconds since the epoch.
    """

    subject: str
    issuer: str | None = None
    client_id: str | None = None
    scopes: frozenset[str] = frozenset()
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    expires_at: float | None = None
    """When the token stops being valid, in seconds since the epoch."""

    def __post_init__(self) -> None:
        # Callers without a name would all share one key, and so each other's sessions.
        if not isinstance(self.subject, str) or not self.subject:
            raise ValueError("a principal's subject must be a non-empty string")
        # OAuth writes scopes as one string; a set of its letters would be a silent mistake.
        scopes = self.scopes.split() if isinstance(self.scopes, str) else self.scopes
        object.__setattr__(self, "scopes", frozenset(scopes))

    @cached_property
    def key(self) -> str:
        """What sessions and state are bound to: one user of one application, across refreshes and scope changes."""
        return json.dumps([self.issuer, self.subject, self.client_id])


def caller_of(principal: Principal | None, address: str | None, connection: Hashable = None) -> Caller:
    """The principal, or else the IP address, or else the connection. This is for fairness, and proves nothing."""
    if principal is not None:
        return principal.key
    return connection if address is None else (address,)


def within_share(caller: Caller, held: int, free: int) -> bool:
    """Whether a caller may take more of a shared limit. A principal that is alone gets half of it."""
    return held < free * (1 if isinstance(caller, str) else ANONYMOUS_WEIGHT)
