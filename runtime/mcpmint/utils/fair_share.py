"""Limits on counts that all callers share, and that no one of them can use up."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from mcpmint.utils.principal import within_share

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from mcpmint.utils.principal import Caller

T = TypeVar("T")


class FairShareLimiter:
    """A count that callers share. A principal may take more while it holds less than is free: half, if alone."""

    def __init__(self, limit: int) -> None:
        self._free = limit
        self.held: dict[Caller, int] = {}

    def has_room(self, caller: Caller) -> bool:
        return within_share(caller, self.held.get(caller, 0), self._free)

    def take(self, caller: Caller, amount: int = 1) -> None:
        self._free -= amount
        if held := self.held.pop(caller, 0) + amount:
            self.held[caller] = held

    def give_back(self, caller: Caller, amount: int = 1) -> None:
        self.take(caller, -amount)


def to_evict(
    by_caller: Mapping[Caller, Mapping[str, T]], newcomer: Caller, evictable: Callable[[T], bool] | None = None
) -> T | None:
    """The first evictable item of the caller that holds the most. No one evicts a caller that holds fewer."""
    own = len(by_caller.get(newcomer, ()))
    for theirs in sorted(by_caller.values(), key=len, reverse=True):
        if len(theirs) >= own and (item := next(filter(evictable, theirs.values()), None)) is not None:
            return item
    return None
