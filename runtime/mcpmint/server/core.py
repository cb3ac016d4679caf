"""The state that all parts of one server share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import mcpmint_types
from mcpmint.functions.threads import SyncCalls
from mcpmint.protocol.tables import MethodTable
from mcpmint.server.replicas import Replicas
from mcpmint.server.subscriptions import SubscriptionManager
from mcpmint.shaping import shape_type
from mcpmint.utils.ids import IdIssuer
from mcpmint_types import META_SERVER_INFO, Revision

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcpmint.jsonrpc.channel import Channel, TapSource
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.jsonrpc.incoming import Incoming
    from mcpmint.limits import Limits
    from mcpmint.server.session import ServerSession
    from mcpmint.server.subscriptions import ChangeGate
    from mcpmint.server.terms import Terms
    from mcpmint.store import Store

T = TypeVar("T")


class ServerCore(ABC):
    """The part of a server that sessions, calls and extensions use. `Dispatcher` implements the abstract methods."""

    def __init__(self, identity: Json, revisions: list[str], limits: Limits) -> None:
        self.name: str = identity["name"]
        self.revisions = revisions
        """The revisions that are served, newest first."""
        self.limits = limits
        self.table = MethodTable()
        self.ids = IdIssuer()
        self.sync_calls = SyncCalls()
        self.replicas = Replicas()
        self.subscriptions = SubscriptionManager(limits, self.table.methods)
        self.state: Any = None
        """What the lifespan yielded."""
        self.auth: Any = None
        """What checks the token of each HTTP request. Only the HTTP transport looks inside it."""
        self.recorder: TapSource | None = None
        self.info = identity
        """The server's `Implementation`."""
        self._server_info_metas: dict[Revision, Json] = {}

    @abstractmethod
    def dispatch(self, session: ServerSession, incoming: Incoming) -> Awaitable[Json | None]:
        """Serve one message. None for a request means that its reply was deferred."""

    @abstractmethod
    def declared(self, revision: Revision) -> Json:
        """The server's capabilities in a revision, before shaping."""

    @abstractmethod
    def refresh(self) -> None:
        """Work out capabilities and routes again, because what the server can do has changed."""

    @property
    @abstractmethod
    def is_filtered(self) -> bool:
        """Whether this server has a filter, or one that is mounted in it has."""

    @abstractmethod
    def shared(self, extension: Callable[[Any], T]) -> T:
        """The server's one instance of a `SharedExtension`, which is added when it is first needed."""

    @abstractmethod
    def context_for(self, session: ServerSession, channel: Channel, terms: Terms, method: str) -> Any:
        """A `Context` for work on a caller's behalf that no request of theirs asked for, such as a listing."""

    @abstractmethod
    def find(self, call: Any, kind: Any, key: str) -> Awaitable[Any]:
        """The implementation of `ServerCall.find`."""

    @abstractmethod
    def change_filter(self, context_for: Callable[[str], Any]) -> ChangeGate: ...

    @cached_property
    def store(self) -> Store:
        """The server's store. Unless one was given, it is this process's memory, and is loaded on first use."""
        from mcpmint.store import Store

        return Store(self.name)

    def use_replicas(self, replicas: Replicas) -> None:
        self.replicas = replicas

    def identify(self, identity: Json) -> None:
        """Present the server under another `Implementation`, as a proxy does."""
        self.info, self._server_info_metas = mcpmint_types.Implementation.model_validate(identity).to_wire(), {}

    def server_info_meta(self, revision: Revision) -> Json:
        """The `_meta` entries that name the server in a result."""
        if (server_info_meta := self._server_info_metas.get(revision)) is None:
            server_info_meta = self._server_info_metas[revision] = {
                META_SERVER_INFO: shape_type(revision, "Implementation", self.info)
            }
        return server_info_meta

    def explain_unknown(self, kind: str, unknown_id: str) -> str | None:
        """Why an id is not known here, if the reason is that workers lack a shared store."""
        return None if self.replicas.shared else self.ids.explain_unknown(kind, unknown_id)
