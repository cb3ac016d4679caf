"""Holds a tool's structured result to the `outputSchema` in its listing."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from typing import TYPE_CHECKING

from mcpmint.client.call import max_timeout_of
from mcpmint.client.paging import tool_pages
from mcpmint.errors import CALL_FAILURES, ProtocolError
from mcpmint.json_schema import SchemaChecker, UnsupportedSchema, UnusableSchema
from mcpmint.jsonrpc.codec import count_values
from mcpmint.utils.concurrency import LockPerLoop
from mcpmint.utils.deadline import TooCostly, within
from mcpmint_types.names import RESULT_COMPLETE, TOOLS_CALL, TOOLS_LIST

if TYPE_CHECKING:
    from mcpmint.client.app import Client
    from mcpmint.client.call import Call, Send
    from mcpmint.jsonrpc.codec import Json

log = logging.getLogger("mcpmint")

MAX_WAIT = 5.0
"""Seconds for which a result is held back while the tools are listed."""
RETRY_AFTER = 60.0
"""Seconds after a failed listing in which there is no other."""
MAX_TOOLS = 100_000
MAX_WORK = 100_000_000
"""The most that a schema's subschemas times a result's values may be. A server can make each apply to each."""


class OutputCheck:
    """A client middleware. It learns schemas from the lists that pass, and lists the tools itself if it lacks one.

    It lists only once it has a result, so a server that cannot list its tools never keeps one from running. A result
    whose schema cannot be had, or cannot be applied, is passed on with a warning, since the tool's work is done.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._checkers: dict[str, SchemaChecker | None] = {}
        self._version: object = None
        self._listing = LockPerLoop()
        self._retry_at = -math.inf

    async def __call__(self, call: Call, call_next: Send) -> Json:
        if not self._client.check_output or call.method not in (TOOLS_CALL, TOOLS_LIST):
            return await call_next(call)
        version, began = self._current_version(), time.monotonic()
        result = await call_next(call)
        # If the tools changed meanwhile, a list may be out of date, and a result may follow an earlier schema.
        unchanged = version == self._current_version()
        if call.method == TOOLS_CALL:
            await self.check(call, result, time.monotonic() - began, may_list=unchanged or version is None)
        elif unchanged:
            self._learn(result)
        return result

    async def check(self, call: Call, result: Json, spent: float = 0.0, *, may_list: bool = True) -> None:
        """Raises ProtocolError if the result does not fit. `spent` is the time that the call has taken."""
        is_task = "task" in result and not result.get("content")
        if result.get("isError") is True or result.get("resultType") not in (None, RESULT_COMPLETE) or is_task:
            return
        name = call.params["name"]
        if may_list:
            self._forget_if_outdated()
        if name in self._checkers and not self._fault(name, result):
            return
        if may_list:
            # A misfit may come from an old schema: a stateless server tells of a change only those who listen.
            await self._list(call, spent)
        if fault := self._fault(name, result):
            raise ProtocolError(f"The tool {name} ran, but {fault}")

    def _current_version(self) -> object:
        """What the schemas hold for: one connection, until its server says that the tools changed."""
        session = self._client.session
        return None if session is None or session.closed is not None else (session, session.tool_changes)

    def _forget_if_outdated(self) -> None:
        if (version := self._current_version()) != self._version or len(self._checkers) > MAX_TOOLS:
            self._checkers, self._version = {}, version

    def _learn(self, page: Json) -> set[str]:
        """Returns the names on the page, which is not yet validated."""
        self._forget_if_outdated()
        tools = page.get("tools")
        schemas = {
            tool["name"]: tool.get("outputSchema")
            for tool in (tools if type(tools) is list else ())
            if type(tool) is dict and type(tool.get("name")) is str
        }
        for name, schema in schemas.items():
            if (known := self._checkers.get(name)) is None or known.schema != schema:
                self._checkers[name] = SchemaChecker(schema) if type(schema) is dict else None
        return set(schemas)

    async def _list(self, call: Call, spent: float) -> None:
        """Reads pages up to the one with the call's tool. Calls that wait together share one listing."""
        client, name = self._client, call.params["name"]
        if self._current_version() is None or not client.supports("tools"):
            return
        was_known = name in self._checkers
        timeout, total = call.options.get("timeout", client.timeout), max_timeout_of(client, call.options)
        try:
            async with asyncio.timeout(min(MAX_WAIT, timeout or math.inf, (total or math.inf) - spent)):
                async with self._listing.here():
                    if time.monotonic() < self._retry_at or (name in self._checkers and not was_known):
                        return
                    async for page in tool_pages(call, client.exchange):
                        if name in self._learn(page):
                            return
                    self._checkers[name] = None
        except (*CALL_FAILURES, TimeoutError) as error:
            self._retry_at = time.monotonic() + RETRY_AFTER
            log.warning("The tools could not be listed, so results of %.200r are not checked: %.300r", name, error)

    def _fault(self, name: str, result: Json) -> str | None:
        if (checker := self._checkers.get(name)) is None:
            return None
        if "structuredContent" not in result:
            return "its result lacks the structuredContent that its outputSchema promises"
        value, limits = result["structuredContent"], self._client.limits
        try:
            most_values = MAX_WORK // checker.subschemas
            if most_values < limits.message_values and count_values(value) > most_values:
                raise TooCostly("both are too large")
            problems = within(limits.validation, checker.problems, value)
        except UnsupportedSchema as error:  # The spec wants these refused.
            return f"its outputSchema cannot be used: {error}"
        except (UnusableSchema, TooCostly) as error:
            if isinstance(error, UnusableSchema):
                self._checkers[name] = None
            log.warning("A result of the tool %.200r is not checked against its outputSchema: %s", name, error)
            return None
        return problems and f"its result does not fit its outputSchema: {problems}"
