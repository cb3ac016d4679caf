"""`Client(check_output=True)`: a tool's structured result is held to the `outputSchema` in its listing."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from mcpmint.client.paging import listing_for
from mcpmint.errors import ProtocolError
from mcpmint.json_schema import SchemaChecker, UnusableSchema

if TYPE_CHECKING:
    from mcpmint.client.call import Call, Send
    from mcpmint.wire import Json


class OutputCheck:
    """A client middleware. It lists the tools by itself: before the first call, and when its list seems out of date."""

    def __init__(self) -> None:
        self._checkers: dict[str, SchemaChecker | None] = {}
        self._listed_at: object = None

    async def __call__(self, call: Call, call_next: Send) -> Json:
        if call.method != "tools/call":
            return await call_next(call)
        client, name = call.client, call.params["name"]
        session = await client.connected()
        if name not in self._checkers or self._listed_at != (session, session.tool_changes):
            await self._list(call, name)
        checker = self._checkers[name]
        result = await call_next(call)
        if _fault(checker, result):
            await self._list(call, name)  # a stateless server tells of a change only those who listen
            if fault := _fault(self._checkers[name], result):
                raise ProtocolError(f"The tool {name} ran, but {fault}")
        return result

    async def _list(self, call: Call, wanted: str) -> None:
        session = await call.client.connected()
        listed_at = session, session.tool_changes
        schemas = {}
        async with listing_for(call):
            with contextlib.suppress(ProtocolError):  # the tool may be on one of the pages that came
                async for tool in call.client.iter_tools(cache=False):
                    schemas[tool.name] = tool.to_wire().get("outputSchema")
        checkers = {name: SchemaChecker(schema) for name, schema in schemas.items() if schema is not None}
        self._checkers = {name: checkers.get(name) for name in (*schemas, wanted)}
        self._listed_at = listed_at


def _fault(checker: SchemaChecker | None, result: Json) -> str | None:
    unfinished = result.get("resultType") not in (None, "complete") or ("task" in result and not result.get("content"))
    if checker is None or unfinished or result.get("isError") is True:
        return None
    if "structuredContent" not in result:
        return "its result lacks the structuredContent that its outputSchema promises"
    try:
        problems = checker.problems(result["structuredContent"])
    except UnusableSchema as error:
        return f"its outputSchema cannot be used: {error}"
    return problems and f"its result does not fit its outputSchema: {problems}"
