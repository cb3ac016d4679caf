"""A session written down, so that another client or process can go on with it."""

from __future__ import annotations

from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from mcpmint.client.session import Agreement
from mcpmint.errors import TransportError, explain
from mcpmint.transports.http_client.settings import http_url

if TYPE_CHECKING:
    from collections.abc import Mapping

    from yarl import URL

    from mcpmint.transports.http_client.link import Link


class Saved(BaseModel, strict=True):
    format: Literal[1]
    server: str
    """A digest of the URL, which may itself be secret."""
    session_id: Annotated[str, Field(pattern=r"^[ -~]+$")] | None
    issuer: str
    has_stream: bool
    last_event_id: str
    revision: str
    capabilities: dict[str, Any]
    server_info: dict[str, Any] | None
    instructions: str | None

    @classmethod
    def of(cls, link: Link) -> Saved:
        if link.endpoint is not None:
            raise TransportError("A session of the HTTP+SSE transport ends with its stream, so it cannot be saved")
        return cls(
            format=1,
            server=_digest(link.settings.url),
            session_id=link.session_id,
            issuer=str(link.issuer.origin()),
            has_stream=link.listener.offered,
            last_event_id=link.listener.parser.last_id,
            **link.peer.client.agreement._asdict(),
        )

    @classmethod
    def read(cls, value: Mapping[str, Any], url: URL) -> Saved:
        try:
            saved = cls.model_validate(value)
        except ValidationError as error:
            raise ValueError(f"This is not a saved session that this version can read: {explain(error)}") from None
        if saved.server != _digest(url):
            raise ValueError("The session was saved for another URL")
        return saved

    @property
    def agreement(self) -> Agreement:
        return Agreement(self.revision, self.capabilities, self.server_info, self.instructions)

    def restore(self, link: Link) -> None:
        link.session_id, link.issuer = self.session_id, http_url(self.issuer) or link.issuer
        link.listener.offered, link.listener.parser.last_id = self.has_stream, self.last_event_id


def _digest(url: URL) -> str:
    return sha256(str(url).encode()).hexdigest()
