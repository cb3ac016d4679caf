"""A next revision that only renames and adds is served at once, also where the runtime relies on what it touches."""

import json
import re
import sys

import pytest

from tests.codegen.project import NEXT, Project, write_next_revision
from tests.successors.revisions import ADDITIONS, edited

RENAMES = {"Implementation": "PeerInfo", "TextContent": "TextBlock", "ListToolsRequest": "EnumerateToolsRequest"}
RENAMES |= {"ListToolsResult": "EnumerateToolsResult", "ListToolsResultResponse": "EnumerateToolsResultResponse"}
EDITS = {
    "{ widgets: Widget[] }": "{ warnings?: string[]; widgets: Widget[] }",
    "type ClientRequest = ": "type ClientRequest = CloseRequest | ListRequest | ",
    "type ContentBlock = ": "type ContentBlock = ScentContent | ",
    "type LoggingLevel = ": 'type LoggingLevel = "whisper" | ',
    "interface SubscriptionFilter {": "interface SubscriptionFilter { widgetsListChanged?: boolean;",
    # Each of these would change what existing code means, if the newest revision had the last word.
    "RequestMetaObject extends MetaObject {": "RequestMetaObject extends MetaObject { hop?: string;",
    "InputResponseRequestParams { name: string;": 'InputResponseRequestParams { kind: "named"; name: string;',
    "interface Root {": 'interface Root { "com.example/name"?: string;',
    "annotations?: Annotations; size?": "annotations?: ResourceAnnotations; size?",
    "ref: PromptReference | ResourceTemplateReference; ": "",
    " context?: { arguments": " ref: PromptReference | ResourceTemplateReference; context?: { arguments",
}
ADDED = """
export interface ScentContent { type: "scent"; notes: string[] }
export interface CloseRequest extends JSONRPCRequest { method: "widgets/close"; params: RequestParams }
export interface ResourceAnnotations extends Annotations { etag?: string }
export interface R { name: string }
export interface ListRequest extends JSONRPCRequest { method: "parts/list"; params: { cursor: string; of?: R[] } }
export interface ListResult extends PaginatedResult { parts: R[] }
"""
PROGRAM = """
import asyncio, inspect, json
import mcpmint_types as types
from mcpmint import Client, Server
from mcpmint.server.context import severity

server = Server("works")
server.tool(lambda: types.ScentContent(notes=["oil"]), name="smell")
server.on("parts/list")(lambda params, ctx: {"parts": params.of})
server.on("widgets/list")(lambda params, ctx: {"warnings": ["worn"], "widgets": [{"name": "cog"}]})
server.on("widgets/close")(lambda params, ctx: {"closed": True})
server.on("prompts/list")(lambda params, ctx: {"prompts": [{"name": params.meta.hop or "dropped"}]})

async def main():
    async with Client(server, log_level="debug") as client, Client(server, revision=types.REVISIONS[-2]) as older:
        async with client.listen(widgets_list_changed=True) as changes:
            accepted = changes.accepted
        print(json.dumps({
            "spoken": [client.revision, client.server_info.name, [tool.name async for tool in client.iter_tools()]],
            "aliases": [types.PeerInfo is types.Implementation, types.TextBlock is types.TextContent],
            "exact": [hasattr(types.v2099_01_01, name) for name in ("TextBlock", "TextContent")],
            "unknown": type(types.CallToolResult(content=[{"type": "hum"}]).content[0]).__name__,
            "blocks": [(await each.call_tool("smell")).content[0].type for each in (client, older)],
            "levels": [severity(level) for level in ("whisper", "debug", "emergency")],
            "widgets": [widget.name async for widget in client.iter_widgets()],
            "closed": (await client.widgets_close()).closed,
            "accepted": accepted,
            "hop": (await older.list_prompts(meta={"hop": "one"})).prompts[0].name,
            "order": list(inspect.signature(client.complete).parameters)[:2],
            "name": types.Root(uri="file:///", name="top").name,
            "class": types.Resource(name="r", uri="a:", annotations=types.Annotations(priority=1)).annotations.priority,
            "parts": (await client.parts_list("start", of=[types.R_(name="pin")])).parts[0].name,
        }))

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    text = edited(EDITS, ADDED, ADDITIONS)
    project = Project(tmp_path_factory.mktemp("successor"))
    write_next_revision(project.spec, re.sub(r"\w+", lambda word: RENAMES.get(word[0], word[0]), text))
    project.regenerated = project.regen()
    assert project.regenerated.returncode == 0, project.regenerated.stderr
    return project


@pytest.fixture(scope="module")
def seen(project):
    return json.loads(project.python(PROGRAM))


def test_renamed_types_keep_their_merged_names_and_calls(seen):
    assert seen["spoken"] == [NEXT, "works", ["smell"]]
    assert (seen["aliases"], seen["exact"]) == ([True, True], [True, False])
    assert seen["unknown"] == "UnknownContent"


def test_a_tool_can_return_a_new_kind_of_block(seen):
    assert seen["blocks"] == ["scent", "text"]


def test_a_new_log_level_has_its_rank(seen):
    assert seen["levels"] == [0, 1, 8]


def test_pages_are_of_the_required_list(seen):
    assert seen["widgets"] == ["cog"]


def test_a_call_gives_way_to_a_method_of_the_client(seen):
    assert seen["closed"] is True


def test_a_cursor_may_be_required_and_names_give_way_to_pythons(seen):
    assert seen["parts"] == "pin"


def test_a_new_list_can_be_listened_to(seen):
    assert seen["accepted"] == {"widgetsListChanged": True}


def test_a_meta_key_that_gains_a_meaning_still_reaches_older_peers(seen):
    assert seen["hop"] == "one"


def test_arguments_keep_their_order_and_fields_their_names_and_classes(seen):
    assert (seen["order"], seen["name"], seen["class"]) == (["ref", "argument"], "top", 1)


def test_the_generated_code_passes_ruff(project):
    for command in (["check"], ["format", "--check"]):
        done = project.run(sys.executable, "-m", "ruff", *command, "generated")
        assert done.returncode == 0, done.stdout


def test_the_report_says_that_it_is_served(project):
    report = project.regenerated.stdout
    assert "It is served." in report and "held back" not in report and "stopped fitting" not in report
