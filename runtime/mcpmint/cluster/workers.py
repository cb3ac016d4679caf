"""Whether a server, as it is set up, can run as several processes behind one address."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mcpmint.protocol.tables import newest
from mcpmint.store.memory import MemoryBackend
from mcpmint_types.names import TASKS_GET

if TYPE_CHECKING:
    from mcpmint.server.app import Server


def why_one_worker(server: Server) -> str | None:
    """What several workers would lose, and how to keep it. None if nothing would be lost."""
    if isinstance(server.store.backend, MemoryBackend) and (state := _state(server)):
        return (
            f"each worker would keep to itself its {'; its '.join(state)}. "
            "Set MCPMINT_STORE (or store=) to a Redis or Valkey URL."
        )
    return None


def _state(server: Server) -> list[str]:
    state = []
    if handshake := newest(server.revisions, handshake=True):
        state.append(f"sessions (revision {handshake.name} has them)")
    if TASKS_GET in server.steps:
        state.append("tasks")
    if server.catalog.resources.used or server.catalog.templates.used:
        state.append("resource updates")
    if asking := _may_ask(server):
        state.append(f"calls that wait for an answer ({asking} may ask for one)")
    return state


def _may_ask(server: Server) -> str | None:
    """Something that gets a Context. Whether it really asks cannot be known before it runs."""
    catalog = server.catalog
    for shelf in (catalog.tools, catalog.prompts, catalog.resources, catalog.templates):
        for name, entry in shelf.entries.items():
            if entry.function.takes_context:
                return f"the {shelf.noun} {name!r}"
    if server.handlers:
        return f"the handler of {next(iter(server.handlers))!r}"
    if server.fallback is not None:
        return "the handler of unknown methods"
    return "a middleware" if server.middlewares else None
