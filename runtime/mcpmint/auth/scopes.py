"""Lists of scopes."""

from collections.abc import Iterable, Mapping


def scope_list(*groups: str | Iterable[str]) -> list[str]:
    """The union, in order. A string is split at spaces, as OAuth writes scopes."""
    return list(dict.fromkeys(s for group in groups for s in (group.split() if isinstance(group, str) else group)))


def with_implied(scopes: Iterable[str], implies: Mapping[str, list[str]]) -> frozenset[str]:
    """The scopes and all that follow from them, however many steps away."""
    found = set(scopes)
    pending = list(found)
    while pending:
        new = set(implies.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return frozenset(found)
