"""OAuth for clients and protected servers. Each name is imported on first use, as most need HTTP or JOSE code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .authorizer import Authorizer as Authorizer
    from .client import ClientAuth as ClientAuth
    from .errors import AuthError as AuthError
    from .grants import ClientCredentials as ClientCredentials
    from .grants import EnterpriseAuth as EnterpriseAuth
    from .grants import WorkloadIdentity as WorkloadIdentity
    from .jwt import JwtAuth as JwtAuth
    from .oauth import OAuth as OAuth
    from .oauth import browser_login as browser_login
    from .server import Refusal as Refusal
    from .server import ServerAuth as ServerAuth
    from .server import TokenAuth as TokenAuth
    from .server import server_auth as server_auth
    from .store import TokenFile as TokenFile
    from .store import TokenStore as TokenStore

_HOMES = {
    "AuthError": "errors",
    "Authorizer": "authorizer",
    "ClientAuth": "client",
    "ClientCredentials": "grants",
    "EnterpriseAuth": "grants",
    "JwtAuth": "jwt",
    "OAuth": "oauth",
    "Refusal": "server",
    "ServerAuth": "server",
    "TokenAuth": "server",
    "TokenFile": "store",
    "TokenStore": "store",
    "WorkloadIdentity": "grants",
    "browser_login": "oauth",
    "server_auth": "server",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
