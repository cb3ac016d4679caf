"""What a client remembers about one server. These records are what a token store holds."""

import time
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class Registration(Record):
    """The client's identity at one authorization server, under the names of RFC 7591."""

    client_id: str | None
    client_secret: str | None = Field(default=None, repr=False)
    client_secret_expires_at: float | None = None
    token_endpoint_auth_method: str | None = None
    redirect_uris: list[str] | None = None

    @property
    def expired(self) -> bool:
        return 0 < (self.client_secret_expires_at or 0) <= time.time()


class Login(Record):
    format: Literal[1] = 1
    issuer: str
    resource: str
    client_id: str | None
    registration: Registration | None = None
    """Set if the client registered itself. Credentials that the user supplied are never stored."""
    reuse_registration: bool = True
    scopes: list[str]
    """As requested, or else as granted by default. A step-up adds to these."""
    access_token: str = Field(repr=False)
    token_type: Literal["Bearer", "DPoP"]
    refresh_token: str | None = Field(default=None, repr=False)
    renew_at: float | None = None
    proof_key: dict[str, Any] | None = Field(default=None, repr=False)
