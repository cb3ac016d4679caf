import asyncio
import json
import sys
from pathlib import Path

import pytest

from mcpmint import CacheHint, Client, Recorder, Server
from mcpmint_types import REVISIONS
from tests.diff.browser import CHROMIUM, Browser
from tests.replicas.support import eventually
from tests.tasks import frames

UI, MIME_TYPE = "io.modelcontextprotocol/ui", "text/html;profile=mcp-app"
HOST = [(UI, {"mimeTypes": [MIME_TYPE]})]
POLICY = {"csp": {"connectDomains": ["https://example.com"]}}
EXAMPLE = [sys.executable, str(Path(__file__).parents[2] / "examples/dice_app.py")]


@pytest.fixture
def server():
    server = Server("s", cache=CacheHint(60, "public"))
    server.recorder = Recorder()
    server.tool(lambda: "12:00", name="clock", ui="ui://clock", meta={"com.example/key": 1})
    server.tool(lambda: "tick", name="tick", visibility=["app"])
    server.resource("ui://clock", meta={"ui": POLICY})(lambda: "<p>")
    server.resource("ui://pages/{name}")(lambda name: name)
    server.resource("notes://a")(lambda: "a")
    yield server
    frames.check(server.recorder)


@pytest.mark.parametrize("name", REVISIONS[2:])
async def test_a_host_gets_the_page_and_its_policy(server, name):
    async with Client(server, revision=name, extensions=HOST) as host:
        assert host.extension(UI) == {}
        assert [tool["_meta"] for tool in (await host.send("tools/list"))["tools"]] == [
            {"com.example/key": 1, "ui": {"resourceUri": "ui://clock"}},
            {"ui": {"visibility": ["app"]}},
        ]
        page = {"uri": "ui://clock", "mimeType": MIME_TYPE, "_meta": {"ui": POLICY}}
        assert (await host.send("resources/list"))["resources"][0] == {**page, "name": "ui://clock"}
        assert (await host.send("resources/read", {"uri": "ui://clock"}))["contents"] == [{**page, "text": "<p>"}]
        assert (await host.read_resource("ui://pages/b")).contents[0].mime_type == MIME_TYPE
        assert (await host.read_resource("notes://a")).contents[0].mime_type == "text/plain"


@pytest.mark.parametrize("extensions", [[], [(UI, {"mimeTypes": ["text/other"]})], [(UI, {"mimeTypes": 5})]])
async def test_any_other_client_sees_a_plain_server(server, era, extensions):
    async with Client(server, revision=era, extensions=extensions) as client:
        listed = await client.send("tools/list")
        assert [(tool["name"], tool["_meta"]) for tool in listed["tools"]] == [("clock", {"com.example/key": 1})]
        assert listed.get("cacheScope", "private") == "private"
        assert [resource.uri for resource in (await client.list_resources()).resources] == ["notes://a"]
        assert (await client.list_resource_templates()).resource_templates == []
        assert (await client.call_tool("clock")).content[0].text == "12:00"
    async with Client(server, revision=era, extensions=HOST) as host:
        assert (await host.list_tools()).tools[0].meta["ui"]


@pytest.mark.parametrize("name", REVISIONS[:2])
async def test_a_revision_whose_tools_have_no_meta_has_no_apps(server, name):
    async with Client(server, revision=name, extensions=HOST) as host:
        assert [tool.name for tool in (await host.list_tools()).tools] == ["clock"]


async def test_a_page_that_is_missing_is_reported_once(server, caplog):
    server.tool(lambda: "", name="lost", ui="ui://lost", task=True)
    async with Client(server, extensions=HOST) as host:
        for _ in range(2):
            await host.list_tools(cache=False)
    assert caplog.messages == ["The tool lost names the page ui://lost, but no resource has that URI"]


@pytest.mark.parametrize("options", [{"ui": "https://example.com"}, {"visibility": []}, {"visibility": ["user"]}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Server("s").tool(lambda: "", name="t", **options)


async def test_the_example_without_a_page(era):
    async with Client(EXAMPLE, revision=era) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["roll"]
        throw = json.loads((await client.call_tool("roll", {"count": 3})).content[0].text)
    assert len(throw["dice"]) == 3 and sum(throw["dice"]) == throw["total"]


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
async def test_the_examples_page_in_a_browser_with_this_test_as_its_host(tmp_path):
    browser = await asyncio.to_thread(Browser, tmp_path)

    def run(script):
        reply = browser.send("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def tell(message):
        run(f"frame.contentWindow.postMessage({json.dumps({'jsonrpc': '2.0', **message})}, '*')")

    async def hear(method):
        return await eventually(lambda: run(f"inbox.find(message => message.method === '{method}')"))

    async def shows(dice):
        page = "frame.contentDocument.body.innerText"
        await eventually(lambda: run(page).split(".")[0].split() == ["".join(map(str, dice)), "Total:", str(sum(dice))])

    try:
        async with Client(EXAMPLE, extensions=HOST) as host:
            uri = (await host.list_tools()).tools[0].meta["ui"]["resourceUri"]
            html = (await host.read_resource(uri)).contents[0].text
            run("var inbox = []; addEventListener('message', event => inbox.push(event.data))")
            run(f"var frame = document.createElement('iframe'); frame.srcdoc = {json.dumps(html)}")
            run("document.body.append(frame)")
            tell({"id": (await hear("ui/initialize"))["id"], "result": {}})
            await hear("ui/notifications/initialized")
            result = await host.send("tools/call", {"name": "roll", "arguments": {"count": 3}})
            tell({"method": "ui/notifications/tool-result", "params": result})
            await shows(dice := result["structuredContent"]["dice"])

            run("frame.contentDocument.querySelector('button').click()")
            call = await hear("tools/call")
            again = await host.send("tools/call", call["params"])
            tell({"id": call["id"], "result": again})
            await shows([*again["structuredContent"]["dice"], *dice[1:]])
    finally:
        browser.close()
