"""Runs a function's dependencies before it, and closes them after it."""

import contextvars
import inspect
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from types import AsyncGeneratorType
from typing import Any, TypeVar

from mcpmint.functions.signatures import Signature
from mcpmint.functions.threads import CurrentThread, ReservedThread, as_async

T = TypeVar("T")

Thread = ReservedThread | CurrentThread
Overrides = Mapping[Callable[..., Any], Callable[..., Any]]


_ENDED = object()
_manager_of = contextmanager(lambda generator: generator)
_async_manager_of = asynccontextmanager(lambda generator: generator)


class Step:
    """One function of a plan. `needs` has its parameters that dependencies fill, each with the index of that step."""

    def __init__(self, fn: Callable[..., Any], signature: Signature, needs: tuple[tuple[str, int], ...]) -> None:
        self.signature = signature
        self.needs = needs
        self.call = signature.by_keywords(fn)
        self.context_names = signature.context_names
        self.is_sync = not signature.is_async
        self.yields = signature.yields
        self.keeps_thread = False
        """Whether the thread is needed after this step: for a later one, or to close an earlier one."""


class Injector:
    """Calls one function with its dependencies.

    All that is sync in one call shares one thread. So a dependency may give an object that is tied to its thread, and
    closing one never waits for a free thread, while others hold all threads to wait for what it would release.
    """

    def __init__(self, fn: Callable[..., Any], signature: Signature, overrides: Overrides) -> None:
        self._fn = fn
        self._signature = signature
        self._overrides = overrides
        self._planned_for: Overrides | None = None
        self._steps: list[Step] = []
        self._is_all_sync = False
        self._run_in_worker = as_async(self._run_here)

    def plan(self) -> list[Step]:
        """Each dependency once, after those that it needs, and last the function itself. Raises TypeError."""
        if self._planned_for != self._overrides:
            self._steps, self._planned_for = _plan(self._fn, self._signature, self._overrides), dict(self._overrides)
            self._is_all_sync = all(step.is_sync for step in self._steps)
        return self._steps

    def run(self, arguments: dict[str, Any], ctx: Any, to_result: Callable[[Any], T]) -> Awaitable[T]:
        steps = self._steps if self._planned_for == self._overrides else self.plan()
        # Each trip to a thread and back costs as much as a call, so a plan that needs no loop makes just one.
        run = self._run_in_worker if self._is_all_sync else self._run
        return run(steps, arguments, ctx, to_result)

    def _run_here(self, steps: list[Step], arguments: dict[str, Any], ctx: Any, to_result: Callable[[Any], T]) -> Any:
        try:
            self._run(steps, arguments, ctx, to_result, CurrentThread()).send(None)
        except StopIteration as finished:
            return finished.value

    async def _run(
        self,
        steps: list[Step],
        arguments: dict[str, Any],
        ctx: Any,
        to_result: Callable[[Any], T],
        thread: Thread | None = None,
    ) -> T:
        """The result is made while the dependencies are open, since the value may still read from them.

        Async generators are driven by hand unless the call fails: `asynccontextmanager` costs a twentieth of a call.
        """
        values: list[Any] = []
        opened: list[Any] = []
        try:
            for step in steps:
                given = arguments if step is steps[-1] else {}
                for name, index in step.needs:
                    given[name] = values[index]
                for name in step.context_names:
                    given[name] = ctx
                if step.is_sync:
                    thread = thread or ReservedThread()
                    if step.yields:  # None of a generator's code runs yet, so the call needs no thread.
                        opened.append(_InThread(step.call(**given), thread))
                        value = await opened[-1].enter()
                    else:
                        value = await thread.call(partial(step.call, **given), keep=step.keeps_thread)
                elif step.yields:
                    made = step.call(**given)
                    value = await (anext(made, _ENDED) if type(made) is AsyncGeneratorType else made.__aenter__())
                    if value is _ENDED:
                        raise RuntimeError("generator didn't yield")
                    opened.append(made)
                else:
                    value = await step.call(**given)
                values.append(value)
            result = to_result(values[-1])
            while opened:
                if type(made := opened.pop()) is not AsyncGeneratorType:
                    await made.__aexit__(None, None, None)
                    continue
                async for _ in made:
                    await made.aclose()
                    raise RuntimeError("generator didn't stop")
            return result
        except BaseException as error:
            await _close_after(error, opened)
            raise
        finally:
            if thread is not None:
                thread.release()


def _plan(fn: Callable[..., Any], root: Signature, overrides: Overrides) -> list[Step]:
    steps: list[Step] = []
    indexes: dict[Hashable, int | None] = {}  # None marks a dependency whose own are being added.

    def add(fn: Callable[..., Any], signature: Signature) -> int:
        needs = tuple((name, index_of(function, signature)) for name, function in signature.dependencies.items())
        steps.append(Step(fn, signature, needs))
        return len(steps) - 1

    def index_of(function: Callable[..., Any], needed_by: Signature) -> int:
        key: Any = function if isinstance(function, Hashable) else id(function)
        if key not in indexes:
            chosen = overrides.get(key, function)
            indexes[key], signature = None, Signature(chosen, needed_by)
            if unfilled := [parameter.name for parameter in signature.parameters.values() if parameter.required]:
                raise TypeError(
                    f"the parameter {unfilled[0]!r} of the dependency {signature.name} needs a default, "
                    "a Depends or the type Context"
                )
            indexes[key] = add(chosen, signature)
        if (index := indexes[key]) is None:
            raise TypeError(f"the dependency {Signature(function).name} depends on itself")
        return index

    add(fn, root)
    steps[-1].yields = False  # Only a dependency is entered.
    in_thread = [step for step in steps if step.is_sync]
    for step in in_thread:
        step.keeps_thread = step is not in_thread[-1] or any(each.yields for each in in_thread)
    return steps


class _InThread:
    """A sync generator or context manager, entered and left in the call's thread."""

    def __init__(self, made: Any, thread: Thread) -> None:
        self._manager = _manager_of(made) if inspect.isgenerator(made) else made
        self._thread = thread
        self._context = contextvars.copy_context()
        self._is_entered = False
        """The thread sets this, since a call that is cancelled during `enter` cannot tell whether it ran."""

    def enter(self) -> Awaitable[Any]:
        return self._thread.call(self._enter, keep=True)

    def __aexit__(self, *error: Any) -> Awaitable[None]:
        return self._thread.clean_up(partial(self._exit, *error))

    def _enter(self) -> Any:
        value = self._context.run(self._manager.__enter__)
        self._is_entered = True
        return value

    def _exit(self, *error: Any) -> None:
        if self._is_entered:
            self._context.run(self._manager.__exit__, *error)


async def _close_after(error: BaseException, opened: list[Any]) -> None:
    """Give the error to each open dependency, last first. Catching it does not end it, since the call has no result."""
    while opened:
        made = opened.pop()
        try:
            manager = _async_manager_of(made) if type(made) is AsyncGeneratorType else made
            await manager.__aexit__(type(error), error, error.__traceback__)
        except BaseException as later:
            await _close_after(later, opened)
            raise
