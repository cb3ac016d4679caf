"""The official SDK's client, on each of its HTTP transports."""

import pytest
from fastapi import FastAPI
from mcp import Client
from mcp.client.sse import sse_client
from mcp.types import ElicitResult

import mcpmint
from tests.http.serving import SESSIONS, STATELESS, hosted, serving
from tests.http.shop import shop


@pytest.mark.parametrize(
    ("old", "mode", "revision"),
    [(False, "auto", STATELESS), (False, "legacy", SESSIONS), (True, "auto", None), (True, "legacy", SESSIONS)],
)
async def test_calls_progress_questions_and_mirrors(old, mode, revision):
    progress = []

    async def answer(context, params):
        return ElicitResult(action="accept", content={})

    async def report(done, total, message):
        progress.append(done)

    async with serving(shop()) as wire:
        target = sse_client(wire.url.replace("/mcp", "/sse")) if old else wire.url
        async with Client(target, mode=mode, elicitation_callback=answer) as client:
            assert revision in (None, client.protocol_version)
            assert "query" in [tool.name for tool in (await client.list_tools()).tools]
            assert (await client.call_tool("query", {"region": "世界", "rows": 2})).content[0].text == "世界 2"
            assert (await client.call_tool("confirm")).content[0].text == "accept"
            await client.call_tool("count", {"to": 2}, progress_callback=report)
    assert progress == [0, 1]


@pytest.mark.parametrize(("mount", "path"), [("/mcp", "/mcp"), ("/", "/mcp"), ("/v1", "/v1/mcp")])
async def test_both_clients_reach_a_mounted_app_even_through_starlettes_redirect(mount, path):
    api, app = FastAPI(), shop().http_app()
    api.mount(mount, app)
    async with hosted(api) as origin, app.lifespan():
        url = origin + path
        theirs = [Client(url), Client(url, mode="legacy"), Client(sse_client(url), mode="legacy")]
        for client in (*theirs, *(mcpmint.Client(url, revision=name) for name in (None, SESSIONS, "2024-11-05"))):
            async with client:
                assert (await client.call_tool("echo", {})).content[0].text == "hi"
