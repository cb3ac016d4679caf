"""A tool that runs as a task, where its caller can take one."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from mcpmint.errors import MethodNotFound
from mcpmint.extensions.tasks.dialects import CAPABILITY, is_core
from mcpmint.functions import FunctionTool

if TYPE_CHECKING:
    from collections.abc import Callable

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context

MAX_SECONDS = 10 * 365 * 24 * 3600


class TaskTool(FunctionTool):
    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        task: Literal[True, "required"],
        task_ttl: float = 3600.0,
        task_poll: float = 1.0,
        task_start: Literal["auto", "manual"] = "auto",
        **options: Any,
    ) -> None:
        if task is not True and task != "required":
            raise ValueError(f'task is True, False or "required", not {task!r}')
        if task_start not in ("auto", "manual"):
            raise ValueError(f'task_start is "auto" or "manual", not {task_start!r}')
        if not (0.001 <= task_ttl <= MAX_SECONDS and 0.001 <= task_poll < math.inf):
            raise ValueError("task_ttl and task_poll are in seconds, from a millisecond to ten years")
        super().__init__(fn, **options)
        self.required = task == "required"
        self.ttl, self.poll = task_ttl, task_poll
        self._manual = task_start == "manual"

    @cached_property
    def listing(self) -> Json:
        return {**super().listing, "execution": {"taskSupport": "required" if self.required else "optional"}}

    async def call(self, arguments: Json, ctx: Context) -> Json:
        if ctx.task is None and self._wanted(ctx):
            ctx.starter = partial(ctx.server.tasks.start, ctx, self)
            # A client that asks for a task expects it at once.
            if not self._manual or is_core(ctx.terms.revision):
                await ctx.start_task()
        try:
            return await super().call(arguments, ctx)
        finally:
            ctx.starter = None
            if ctx.task is not None:
                ctx.shape = lambda result, _: result  # it is shaped for whoever fetches it

    def _wanted(self, ctx: Context) -> bool:
        """Whether this call is to be a task. Raises if it must be and cannot."""
        revision = ctx.terms.revision
        if revision.result_types:
            if self.required:
                ctx.require(CAPABILITY)
            return ctx.supports(CAPABILITY)
        asked = is_core(revision) and ctx.params.task is not None
        if self.required and not asked:
            advice = "call it with the param `task`" if is_core(revision) else f"revision {revision.name} has none"
            raise MethodNotFound(f"The tool {self.name} runs only as a task: {advice}")
        return asked
