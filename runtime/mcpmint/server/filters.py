"""The user's filters, which decide what each caller sees."""

from __future__ import annotations

import inspect
import logging
from typing import TYPE_CHECKING

from mcpmint.server.keys import Ambiguous, as_one

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import TypeAlias

    from mcpmint.server.context import Context
    from mcpmint.server.provider import Component

    Filter: TypeAlias = Callable[[Component, Context], bool | Awaitable[bool]]

log = logging.getLogger("mcpmint")


class Hidden(Exception):
    """A filter hides the component that a request names. No middleware or further provider may answer for it."""


class Filters:
    def __init__(self) -> None:
        self.functions: list[Filter] = []
        self.in_use = False
        """Whether this server has a filter, or one that is mounted in it has."""
        self._failed: set[tuple[int, type]] = set()

    def add(self, function: Filter) -> None:
        self.functions.append(function)
        self.in_use = True

    async def visible(self, component: Component, ctx: Context) -> Component | None:
        """The component as this caller sees it, or None if it is hidden."""
        if not isinstance(component, Ambiguous):
            return component if await self._allow(component, ctx) else None
        rivals = [each for each in component.rivals if await self._allow(each, ctx)]
        return as_one(component.kind, rivals) if rivals else None

    async def _allow(self, component: Component, ctx: Context) -> bool:
        """A filter that fails hides the component, since an error would show that it exists."""
        for function in self.functions:
            try:
                verdict = function(component, ctx)
                if verdict is not True and not (await verdict if inspect.isawaitable(verdict) else verdict):
                    return False
            except Exception as error:
                # It may fail for each of a thousand components.
                level = logging.DEBUG if (id(function), type(error)) in self._failed else logging.ERROR
                self._failed.add((id(function), type(error)))
                log.log(level, "A filter failed, so %.200r is hidden", component.key, exc_info=True)
                return False
        return True
