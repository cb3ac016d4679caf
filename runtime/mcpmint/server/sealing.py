"""State that passes through the client, which can neither read it, alter it, nor use it for another request."""

import base64
import contextlib
import hmac
import os
import time
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mcpmint.errors import InvalidParams
from mcpmint.wire import Json, encode, parse

FORMAT = "1."
NONCE = 12


class Sealer:
    """The first secret seals and all of them open, so that one can be replaced. With none, a random key is used."""

    def __init__(self, secrets: Sequence[str], hint: str = "") -> None:
        self._hint = hint
        keys = [hmac.digest(secret.encode(), b"mcpmint sealed state", "sha256") for secret in secrets]
        self._ciphers = [AESGCM(key) for key in keys or [os.urandom(32)]]

    def seal(self, content: Json, binding: bytes, lifetime: float) -> str:
        nonce = os.urandom(NONCE)
        sealed = self._ciphers[0].encrypt(nonce, encode({**content, "expires": time.time() + lifetime}), binding)
        return _spell(nonce + sealed)

    def open(self, token: str, binding: bytes) -> Json:
        for cipher in self._ciphers:
            with contextlib.suppress(InvalidTag, ValueError):
                raw = base64.urlsafe_b64decode(token.removeprefix(FORMAT))
                content: Json = parse(cipher.decrypt(raw[:NONCE], raw[NONCE:], binding))
                if _spell(raw) != token:  # base64 skips stray characters
                    break
                if content["expires"] < time.time():
                    raise InvalidParams("The requestState has expired; start the call again")
                return content
        raise InvalidParams(f"The requestState was not issued for this request{self._hint}")


def _spell(raw: bytes) -> str:
    return FORMAT + base64.urlsafe_b64encode(raw).decode()
