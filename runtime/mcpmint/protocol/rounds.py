"""One round of questions in the stateless era, for both roles."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Coroutine

    from mcpmint.jsonrpc.codec import Json

IDLE_ROUND = 0.1
"""Seconds to pause after a round that asks nothing: the other side only wants to be called again."""


async def gather_answers(asks: dict[str, Coroutine[Any, Any, Json]]) -> Json:
    """The answers of one round, by key. If one fails, the others are cancelled."""
    if not asks:
        await asyncio.sleep(IDLE_ROUND)
    tasks = {key: asyncio.create_task(ask) for key, ask in asks.items()}
    try:
        return dict(zip(tasks, await asyncio.gather(*tasks.values()), strict=True))
    finally:
        for task in tasks.values():
            task.cancel()
