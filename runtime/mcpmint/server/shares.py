"""A bound that all callers share, and that no one of them can use up."""

from collections import Counter


class Shares:
    """A principal gets more only while it holds less than is still free: half of the whole, if it is alone.

    Callers without a principal cannot be told apart, so only the whole bounds them.
    """

    def __init__(self, limit: int) -> None:
        self._free = limit
        self.held: Counter[str | None] = Counter()

    def has_room(self, principal: str | None) -> bool:
        return self.held[principal] < self._free

    def take(self, principal: str | None, amount: int = 1) -> None:
        self._free -= amount
        if principal is not None:
            self.held[principal] += amount
            if not self.held[principal]:
                del self.held[principal]

    def give_back(self, principal: str | None, amount: int = 1) -> None:
        self.take(principal, -amount)
