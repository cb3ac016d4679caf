"""A method of a revision that did not exist when the runtime was written, straight after `make regen`."""

import json

from tests.codegen.project import NEXT
from tests.runtime.wires import NEW, OLD, program

PROGRAM = """
    import asyncio, json, os, sys
    from mcpmint import Client, McpError, Server, Stdio
    from mcpmint_types import ListWidgetsResult, Widget

    server = Server("works")
    server.tool(lambda: "turned", name="turn")

    @server.on("widgets/list")
    async def widgets(params, ctx):
        if params.cursor is None:
            return ListWidgetsResult(widgets=[Widget(name="cog", tooth_count=12)], next_cursor="2")
        return {"widgets": [{"name": "gear", "weight": 0.5}]}

    @server.on("gadgets/nudge")
    def nudge(params, ctx):
        pass

    async def attempt(call):
        try:
            return (await call).to_wire()
        except McpError as error:
            return error.code

    async def visit(target, revision=None):
        async with Client(target, revision=revision) as client:
            return {
                "revision": client.revision,
                "capability": client.supports("widgets"),
                "page": await attempt(client.list_widgets()),
                "nudged": await attempt(client.nudge()),
                "all": client.supports("widgets") and [[w.name, w.tooth_count] async for w in client.iter_widgets()],
                "tool": client.supports("tools") and (await client.call_tool("turn")).content[0].text,
            }

    async def main():
        child = Stdio([sys.executable, __file__], env={"PYTHONPATH": os.environ["PYTHONPATH"]})
        visits = [visit(server), visit(child), visit(Server("empty")), *(visit(server, name) for name in sys.argv[1:])]
        visits.append(visit(Server("behind", revisions=sys.argv[1:])))
        print(json.dumps([await each for each in visits]))

    asyncio.run(main()) if sys.argv[1:] else server.run()
"""


def test_it_is_served_and_called_with_no_handwritten_change(next_project, tmp_path):
    done = next_project.run(*program(tmp_path, PROGRAM, NEW, OLD))
    assert done.returncode == 0, done.stderr
    memory, stdio, empty, *older, behind = json.loads(done.stdout)

    assert memory == stdio
    assert (stdio["revision"], stdio["capability"], stdio["tool"]) == (NEXT, True, "turned")
    assert stdio["all"] == [["cog", 12], ["gear", None]] and stdio["nudged"]["resultType"] == "complete"
    page = stdio["page"]
    assert (page["widgets"], page["ttlMs"], page["cacheScope"]) == ([{"name": "cog", "toothCount": 12}], 0, "private")

    assert (empty["revision"], empty["capability"], empty["page"]) == (NEXT, False, -32601)
    assert [(old["capability"], old["page"], old["tool"]) for old in older] == [(False, -32601, "turned")] * 2
    assert behind["revision"] == NEW
