"""The interface of a storage backend. Keys are text, values are bytes, and times are in seconds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from mcpmint.errors import McpError
from mcpmint_types import INTERNAL_ERROR


class StoreError(McpError):
    """The store did not answer, so the operation may or may not have taken effect. Its text is fit for a client."""

    def __init__(self, message: str = "The server's store is unavailable; try again later") -> None:
        super().__init__(INTERNAL_ERROR, message)


class ReplicaLost(McpError):
    """The replica that was to answer has stopped."""

    def __init__(self) -> None:
        super().__init__(INTERNAL_ERROR, "The replica that held this call has stopped; the call is not run again")


class Backend(ABC):
    """The base class of storage backends. Give an instance to `Server(store=)`.

    Each operation is atomic, is tried once, and returns or raises StoreError within a bounded time. A key holds a
    value, a log or a set, and everything expires. A `ttl` is in seconds.

    `get` returns a key's value or None, `put` sets it, and `members` lists a set's unexpired members in any order.
    """

    @abstractmethod
    async def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    async def put(self, key: str, value: bytes, ttl: float) -> None: ...

    @abstractmethod
    async def swap(self, key: str, old: bytes, new: bytes, ttl: float | None) -> bool:
        """Write `new` only if the value is still `old`. With no `ttl`, the expiry stays as it is."""

    @abstractmethod
    async def touch(self, key: str, ttl: float) -> bool:
        """Give a value or a log a new expiry. False if there is none."""

    @abstractmethod
    async def delete(self, key: str) -> bool:
        """Remove a value or a log. False if there was none."""

    @abstractmethod
    async def append(self, key: str, entry: bytes, ttl: float, keep: int) -> int:
        """Add to a log and return the entry's number, from 1. Older entries go while it holds over `keep` bytes."""

    @abstractmethod
    async def read(self, key: str, after: int) -> list[tuple[int, bytes]]:
        """The entries of a log whose number is above `after`, in order."""

    @abstractmethod
    async def enlist(self, key: str, member: str, ttl: float) -> int:
        """Put a member in a set for `ttl`, and return the size of the set. With a `ttl` of 0 it is taken out."""

    @abstractmethod
    async def members(self, key: str) -> list[str]: ...

    @abstractmethod
    async def publish(self, messages: Sequence[tuple[str, bytes]]) -> list[bool]:
        """Send each message to its channel, in order and at most once. For each: whether anyone was listening."""

    @abstractmethod
    async def listen(
        self, channels: Sequence[str], ready: Callable[[], None], receive: Callable[[bytes], None]
    ) -> None:
        """Call `ready` once subscribed, then `receive` with each message, until cancelled or a StoreError."""

    @abstractmethod
    async def close(self) -> None:
        """Release connections. The next operation opens them again."""
