"""A server's store, and its place among the replicas that share it."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcpmint.cluster.broadcast import ChangeBroadcaster
from mcpmint.cluster.replica import Replica
from mcpmint.server.replicas import Replicas
from mcpmint.store import Backend, Store
from mcpmint.store.urls import backend_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from mcpmint.cluster.relay import RetryRelay
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.jsonrpc.incoming import Incoming
    from mcpmint.protocol.subscriptions import Topic
    from mcpmint.server.core import ServerCore


class Cluster(Replicas):
    """If the store is this process's memory, the server is its only replica."""

    def __init__(self, server: ServerCore) -> None:
        self.store = server.store
        self.replica = Replica(self.store, server.limits)
        self.shared = self.store.shared
        self._server = server
        self._broadcaster: ChangeBroadcaster | None = None

    def start(self, deliver: Callable[[Topic, Json], None]) -> None:
        if self.shared:
            self._broadcaster = ChangeBroadcaster(self.replica, self._server.limits, deliver)

    async def flush(self) -> None:
        broadcaster, self._broadcaster = self._broadcaster, None
        if broadcaster is not None:
            await broadcaster.stop()

    async def leave(self) -> None:
        await self.replica.leave()

    # Change notifications

    def broadcast(self, topic: Topic, params: Json) -> None:
        if self._broadcaster is not None:
            self._broadcaster.send(topic, params)

    def follow_changes(self) -> None:
        if self._broadcaster is not None:
            self._broadcaster.follow()

    async def await_changes(self) -> None:
        if self._broadcaster is not None:
            await self._broadcaster.join()

    # Calls that wait for a retry

    async def publish_key(self, name: str, key: str, lifetime: float) -> None:
        if self.shared:
            await self.store.put(f"key:{name}", {"key": key}, lifetime)

    async def fetch_key(self, name: str) -> str | None:
        record = await self.store.get(f"key:{name}")
        return None if record is None else str(record["key"])

    @cached_property
    def _relay(self) -> RetryRelay:
        from mcpmint.cluster.relay import RetryRelay  # It loads cryptography.

        return RetryRelay(self._server, self.replica)

    async def accept_retries(self, find_parked: Callable[[str], Any]) -> str | None:
        return await self._relay.accept(find_parked) if self.shared else None

    async def forward_retry(self, retry: Incoming, owner: str, ticket: str, key: str) -> bool:
        if elsewhere := self.shared and owner != self.replica.id:
            await self._relay.forward(retry, owner, ticket, key)
        return elsewhere


def use_store(server: ServerCore, store: str | Backend) -> None:
    """Give a new server the store that its user named."""
    if (backend := backend_of(store, server.limits.store)) is not None:
        server.store = Store(server.name, backend)
        server.use_replicas(Cluster(server))


def cluster_of(server: ServerCore) -> Cluster:
    """The server's cluster. One that has no shared store gets it when HTTP or a task first needs to keep something."""
    if not isinstance(cluster := server.replicas, Cluster):
        server.use_replicas(cluster := Cluster(server))
    return cluster
