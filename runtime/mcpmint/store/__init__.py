"""Key-value backends for state that outlives a request."""

from mcpmint.store.backend import Backend, ReplicaLost, StoreError
from mcpmint.store.memory import MemoryBackend
from mcpmint.store.records import Store

__all__ = ["Backend", "MemoryBackend", "ReplicaLost", "Store", "StoreError"]
