"""State that outlives a request, and the messages between a server's replicas."""

from mcpmint.store.backend import Backend, ReplicaLost, StoreError
from mcpmint.store.memory import MemoryBackend
from mcpmint.store.records import Store
from mcpmint.store.replica import Replica

__all__ = ["Backend", "MemoryBackend", "Replica", "ReplicaLost", "Store", "StoreError"]
