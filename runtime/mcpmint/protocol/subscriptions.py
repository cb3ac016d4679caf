"""The filters of `subscriptions/listen`, and the notification that each one asks for."""

from typing import NamedTuple, TypeAlias

from mcpmint_types import METHODS
from mcpmint_types.names import SUBSCRIPTIONS_LISTEN

Topic: TypeAlias = tuple[str, str | None]
"""A notification's method, and the thing it is about (a URI, say) if listeners choose by that."""


class SubscriptionField(NamedTuple):
    method: str
    capability: str


# A filter and its notification are tied by the capability that they share.
_ANNOUNCED = {row.capability: row.name for row in METHODS.values() if row.kind == "notification"}
FILTERS = {
    gate.param.partition(".")[2]: SubscriptionField(_ANNOUNCED[gate.capability], gate.capability)
    for gate in METHODS[SUBSCRIPTIONS_LISTEN].gates
    if gate.capability in _ANNOUNCED
}
