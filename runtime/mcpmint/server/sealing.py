"""State that passes through the client, which can neither read it, alter it, nor use it for another request."""

from __future__ import annotations

import base64
import contextlib
import hmac
import os
import re
import time
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mcpmint.errors import InvalidParams
from mcpmint.jsonrpc.codec import Json, encode, parse

if TYPE_CHECKING:
    from collections.abc import Sequence

    from mcpmint.server.core import ServerCore


FORMAT = "1."
NONCE = 12
NAMED = re.compile(r"([^~]*)~([0-9a-f]{24})")
"""Matches a sealed state followed by the name under which the store holds its key."""


class Sealer:
    """Encrypts state with the first secret and decrypts it with any of them, so that secrets can be rotated."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self._ciphers = [AESGCM(hmac.digest(secret.encode(), b"mcpmint sealed state", "sha256")) for secret in secrets]

    def seal(self, content: Json, binding: bytes, lifetime: float) -> str:
        nonce = os.urandom(NONCE)
        sealed = self._ciphers[0].encrypt(nonce, encode({**content, "expires": time.time() + lifetime}), binding)
        return _encode_token(nonce + sealed)

    def open(self, token: str, binding: bytes) -> Json:
        if re.match(r"[0-9]+\.", token) and not token.startswith(FORMAT):
            raise InvalidParams("The requestState is in a format that this version cannot read; start the call again")
        for cipher in self._ciphers:
            with contextlib.suppress(InvalidTag, ValueError):
                raw = base64.urlsafe_b64decode(token.removeprefix(FORMAT))
                content: Json = parse(cipher.decrypt(raw[:NONCE], raw[NONCE:], binding))
                if _encode_token(raw) != token:  # base64 skips stray characters
                    break
                if content["expires"] < time.time():
                    raise InvalidParams("The requestState has expired; start the call again")
                return content
        raise InvalidParams("The requestState was not issued for this request")


class Keyring:
    """A server's secrets. Without any, each process makes a key, which other replicas fetch from the store."""

    def __init__(self, server: ServerCore, secrets: Sequence[str]) -> None:
        self._limits, self._ids = server.limits, server.ids
        self._replicas = server.replicas
        self._named = not secrets
        self._name, self._key = server.ids.new(24), os.urandom(32).hex()
        self._sealer = Sealer(secrets or [self._key])

    async def share(self) -> None:
        """Publish this process's key for other replicas.

        Call it before each `seal`, since the store may have lost the key.
        """
        if self._named:
            # A parked call may ask again, round after round, with no further write.
            lifetime = self._limits.question * (self._limits.rounds + 1)
            await self._replicas.publish_key(self._name, self._key, lifetime)

    def seal(self, content: Json, binding: bytes) -> str:
        token = self._sealer.seal(content, binding, self._limits.question)
        return f"{token}~{self._name}" if self._named else token

    async def open(self, token: str, binding: bytes) -> Json:
        if not self._named or not (named := NAMED.fullmatch(token)):
            return self._sealer.open(token, binding)
        token, name = named.groups()
        if name == self._name:
            return self._sealer.open(token, binding)
        if not self._replicas.shared:
            cause = self._ids.explain_unknown("requestState", name) or "it was not issued for this request"
            raise InvalidParams(f"The requestState cannot be opened: {cause}")
        if (key := await self._replicas.fetch_key(name)) is None:
            raise InvalidParams("The key of this requestState is not in the server's store; start the call again")
        return Sealer([key]).open(token, binding)


def _encode_token(raw: bytes) -> str:
    return FORMAT + base64.urlsafe_b64encode(raw).decode()
