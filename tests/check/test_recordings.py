"""Real traffic: this project's own, and the official SDK's."""

import asyncio
import json
import stat
import sys

import pytest
from pydantic import BaseModel

import mcpmint
from mcpmint import Audio, Client, Context, Recorder, RemoteError, Server, ToolError
from mcpmint_types import REVISIONS, ElicitResult, revision


class Confirm(BaseModel):
    sure: bool = True


def shop(**options):
    server = Server("shop", title="Shop", page_size=2, **options)
    started = asyncio.Event()

    @server.tool(title="Numbers")
    async def numbers(ctx: Context) -> list[int]:
        await ctx.progress(1, 2, "half")
        return [1, 2]

    @server.tool
    def sound() -> Audio:
        return Audio(b"RIFF", "audio/wav")

    @server.tool
    async def ask(ctx: Context) -> str:
        return (await ctx.elicit("Sure?", Confirm)).action

    @server.tool
    def fail() -> str:
        raise ToolError("no")

    @server.tool
    async def hang() -> str:
        started.set()
        await asyncio.Event().wait()

    @server.resource("note://{id}")
    def note(id: str) -> str | None:
        return "text" if id == "1" else None

    @server.prompt
    def greet(name: str) -> str:
        return name

    return server, started


async def accept(params):
    return ElicitResult(action="accept", content={})


async def exercise(server, started, **options):
    client = Client(server, on_elicit=accept, **options)
    client.recorder, server.recorder = Recorder(), Recorder()
    async with client:
        for tool in [tool async for tool in client.iter_tools() if tool.name != "hang"]:
            try:
                await client.call_tool(tool.name, on_progress=lambda params: None)
            except RemoteError:
                assert tool.name == "ask"
        await client.read_resource("note://1")
        with pytest.raises(RemoteError):
            await client.read_resource("note://2")
        await client.get_prompt("greet", {"name": "n"})
        async with client.listen(tools_list_changed=True) as changes:
            server.tool(lambda: "", name="late")
            await anext(changes)
        hanging = asyncio.create_task(client.call_tool("hang"))
        await started.wait()
        hanging.cancel()
        await asyncio.wait([hanging])
        await client.ping()
    return [mcpmint.check(recorder.lines) for recorder in (client.recorder, server.recorder)], client.recorder.lines


@pytest.mark.parametrize("name", REVISIONS)
@pytest.mark.parametrize("limited", ["client", "server"])
async def test_our_own_traffic_has_no_finding(name, limited):
    server, started = shop(revisions=name if limited == "server" else None)
    reports, lines = await exercise(server, started, revision=name if limited == "client" else None)
    bare = mcpmint.check(json.loads(line)["message"] for line in lines)
    for report in (*reports, bare):
        assert (report.findings, report.revisions) == ([], [name])
        assert report.messages > 25
    assert ("subscriptions/listen" in {row.method for row in bare.traffic}) != revision(name).handshake


@pytest.mark.parametrize("name", REVISIONS[-2:])
@pytest.mark.parametrize("is_bare", [False, True])
async def test_no_part_of_good_traffic_has_a_fault(name, is_bare):
    records = [json.loads(line) for line in (await exercise(*shop(), revision=name))[1]]
    sides = [[record for record in records if record["direction"].startswith(side)] for side in ("client", "server")]
    for part in (*sides, *(records[start:] for start in range(len(records)))):
        report = mcpmint.check([record["message"] if is_bare else record for record in part], revision=name)
        assert {finding.rule for finding in report.findings} <= {"unchecked"}, part[0]


OFFICIAL = """
from mcp.server.mcpserver import Audio, MCPServer
server = MCPServer("official")

@server.tool()
def sound() -> Audio:
    return Audio(data=b"RIFF", format="wav")

server.run()
"""


async def test_the_official_sdk_sends_audio_to_a_revision_that_has_none(tmp_path):
    pytest.importorskip("mcp")
    client = Client([sys.executable, "-c", OFFICIAL], revision="2024-11-05")
    with Recorder(tmp_path / "talk.jsonl") as client.recorder:
        async with client:
            await client.call_tool("sound")
    (fault,) = [f for f in mcpmint.check(tmp_path / "talk.jsonl").findings if f.severity == "fault"]
    assert (fault.rule, fault.path, fault.sender) == ("other-revision", "result.content[0].type", "server")
    assert fault.reason.endswith('not "audio": that belongs to 2025-03-26 and later, not to 2024-11-05')


async def test_a_file_is_private_and_runs_add_to_it(tmp_path):
    path = tmp_path / "talk.jsonl"
    path.touch(0o644)
    for _ in range(2):
        client = Client(shop()[0], revision="2025-06-18")
        with Recorder(path) as client.recorder:
            async with client:
                await client.list_tools()
    assert sys.platform == "win32" or stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(json.loads(path.read_text().split("\n")[0])) == ["format", "time", "connection", "direction", "message"]
    report = mcpmint.check(path)
    assert (report.connections, report.messages, report.findings) == (2, 10, [])


@pytest.mark.parametrize("line", [b"hello\n", b'{"jsonrpc":"2.0","method":"caf\xe9"}\n'])
async def test_output_that_is_not_json_is_recorded(line):
    code = f"import os; os.write(1, {line!r}); import mcpmint; mcpmint.Server('s').run()"
    client = Client([sys.executable, "-c", code])
    client.recorder = Recorder()
    async with client:
        pass
    assert [(f.rule, f.sender) for f in mcpmint.check(client.recorder.lines).findings] == [("not-json", "server")]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
async def test_a_full_disk_costs_only_the_recording(caplog):
    client = Client(shop()[0])
    with Recorder("/dev/full") as client.recorder:
        async with client:
            assert (await client.list_tools()).tools
    assert caplog.text.count("Stopped recording") == 1
