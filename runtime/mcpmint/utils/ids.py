"""Unguessable ids that show whether this server issued them.

Without a shared store, a session, a task or a parked call is known only to the worker that began it. When a request
for one reaches another worker, its id lets that worker name the cause.
"""

import hashlib
import logging
import os

log = logging.getLogger("mcpmint")

SIGNATURE, CHECKSUM = 8, 4
"""Hex digits at the end of an id: a signature that only its issuer can make, then a checksum that anyone can."""
NOT_OURS = "another worker issued it, or this server before a restart. Workers need a shared store: set MCPMINT_STORE"


class IdIssuer:
    def __init__(self) -> None:
        self._key = os.urandom(16)
        self._logged: set[str] = set()

    def new(self, digits: int) -> str:
        return _checked(self._signed(os.urandom((digits - SIGNATURE - CHECKSUM) // 2).hex()))

    def explain_unknown(self, kind: str, unknown: str) -> str | None:
        """Why a server with no shared store does not know an id. None if it is its own, or no server's at all."""
        signed = unknown[:-CHECKSUM]
        if not unknown.isascii() or _checked(signed) != unknown or self._signed(signed[:-SIGNATURE]) == signed:
            return None
        if kind not in self._logged:
            self._logged.add(kind)
            log.warning("Process %d got a request for a %s that it does not know: %s", os.getpid(), kind, NOT_OURS)
        return NOT_OURS

    def _signed(self, text: str) -> str:
        key = self._key + os.getpid().to_bytes(8)  # Forked workers have the same `_key`.
        return text + hashlib.blake2s(text.encode(), digest_size=SIGNATURE // 2, key=key).hexdigest()


def _checked(text: str) -> str:
    return text + hashlib.blake2s(text.encode(), digest_size=CHECKSUM // 2).hexdigest()
