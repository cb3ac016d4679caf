"""An extension's messages hold core types, and those are shaped for each revision as they are in core messages."""

import asyncio

import pytest

import mcpmint_types as types
from mcpmint import Client, Server
from mcpmint_types import LATEST, REVISIONS
from tests.models.packages import generate, import_folder
from tests.shaping.samples import assert_valid

SCHEMA = """
import type {
  CacheableResult, CallToolRequestParams, ContentBlock, Icon, Icons, JSONRPCNotification, JSONRPCRequest, Prompt,
  Resource, Result,
} from "./spec.types.js";
export const EXTENSION_ID = "com.example/things";

export interface Folder extends Icons { title: string; files: { [name: string]: Resource }; folders?: Folder[] }
export interface ListThingsRequest extends JSONRPCRequest { method: "things/list"; params: { like?: Resource } }
export interface ListThingsResult extends CacheableResult {
  things: Resource[];
  root?: Folder;
  mixed?: (string | Prompt | Resource | null)[];
  blocks?: ContentBlock[];
  badge?: Icon;
}
export interface RunThingParams extends CallToolRequestParams { task: string }
export interface RunThingRequest extends JSONRPCRequest { method: "things/run"; params: RunThingParams }
export interface RunThingResult extends Result { ttlMs: number }
export interface FoundNotification extends JSONRPCNotification {
  method: "notifications/things/found";
  params: { thing: Resource };
}
"""
LATER = 'export type LaterResult = CacheableResult & { resultType: "later" };'
LIST, RUN, FOUND = "things/list", "things/run", "notifications/things/found"
OLDEST = REVISIONS[0]
ICON = types.Icon(src="a:icon")
THING = types.Resource(uri="a:b", name="n", title="N", icons=[ICON])
BARE = {"uri": "a:b", "name": "n"}


def build(folder, text):
    (folder / "schema.ts").write_text(text)
    assert generate(folder / "schema.ts", folder / "things").exit_code == 0
    return import_folder(folder / "things")


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    return build(tmp_path_factory.mktemp("things"), SCHEMA)


def connect(things, revision, handlers):
    server = Server("s", extensions=[things.EXTENSION])
    for method, handler in handlers.items():
        server.on(method)(handler)
    return server, Client(server, revision=revision, extensions=[things.EXTENSION])


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_result_is_shaped_as_the_core_one_like_it(things, revision):
    handlers = {
        LIST: lambda params, ctx: things.ListThingsResult(things=[THING], ttl_ms=5),
        "resources/list": lambda params, ctx: types.ListResourcesResult(resources=[THING], ttl_ms=5),
    }
    async with connect(things, revision, handlers)[1] as client:
        ours, core = await client.send(LIST, {}), await client.send("resources/list", {})
    assert_valid(revision, "ListResourcesResult", core)
    assert ours.pop("things") == core.pop("resources")
    assert ours == core
    assert ("cacheScope" in ours) == (revision >= "2026-07-28")


async def test_core_types_are_found_at_any_depth(things):
    inner = things.Folder(title="inner", files={"f": THING}, icons=[ICON])
    result = things.ListThingsResult(
        things=[],
        root=things.Folder(title="outer", files={}, folders=[inner]),
        mixed=["a", None, THING, types.Prompt(name="p", title="P")],
        blocks=[types.AudioContent(data="AAAA", mime_type="audio/wav")],
        badge=ICON,
    )
    async with connect(things, OLDEST, {LIST: lambda params, ctx: result})[1] as client:
        wire = await client.send(LIST, {})
    assert wire["root"] == {"title": "outer", "files": {}, "folders": [{"title": "inner", "files": {"f": BARE}}]}
    assert wire["mixed"] == ["a", None, BARE, {"name": "p"}]
    assert wire["blocks"][0]["type"] == "text"
    assert wire["badge"] == {"src": "a:icon"}


@pytest.mark.parametrize(("revision", "expected"), [(OLDEST, BARE), (LATEST, THING.to_wire())])
async def test_params_are_shaped_in_both_directions(things, revision, expected):
    heard = asyncio.Queue()

    async def listing(params, ctx):
        heard.put_nowait(params.like)
        await ctx.notify(things.METHODS[FOUND], {"thing": THING})
        return things.ListThingsResult(things=[])

    async with connect(things, revision, {LIST: listing})[1] as client:
        client.on(things.METHODS[FOUND])(lambda params: heard.put_nowait(params.thing))
        await client.request(things.METHODS[LIST], things.ListThingsRequestParams(like=THING))
        assert [(await heard.get()).to_wire() for _ in range(2)] == [expected] * 2


async def test_an_announcement_is_shaped(things):
    heard = asyncio.Queue()
    server, client = connect(things, OLDEST, {})
    async with client:
        client.on(things.METHODS[FOUND])(heard.put_nowait)
        await client.ping()
        server.announce(FOUND, {"thing": THING})
        assert (await heard.get()).thing.to_wire() == BARE


@pytest.mark.parametrize("revision", [OLDEST, LATEST])
async def test_an_own_key_is_kept_though_the_core_has_one_of_that_name(things, revision):
    handlers = {RUN: lambda params, ctx: things.RunThingResult(ttl_ms=len(params.task))}
    async with connect(things, revision, handlers)[1] as client:
        assert (await client.request(things.METHODS[RUN], {"name": "n", "task": "wash"})).ttl_ms == 4


@pytest.mark.parametrize("method", [LIST, "tools/call"])
async def test_a_result_type_of_its_own_is_shaped(tmp_path, method):
    things = build(tmp_path, SCHEMA + LATER)
    async with connect(things, LATEST, {method: lambda params, ctx: things.LaterResult()})[1] as client:
        wire = await client.send(method, {"name": "t"})
    assert (wire["resultType"], wire["ttlMs"], wire["cacheScope"]) == ("later", 0, "private")
