"""Neither a cursor nor a clash of keys tells a caller that something is hidden."""

import pytest

from mcpmint import Bridge, Client, Extension, RemoteError, Server
from tests.bridge.support import NEW, OLD, text


def with_tools(names, **options):
    server = Server("tools", **options)
    for name in names:
        server.tool(lambda: 1, name=name)
    return server


def own(names):
    return (server := with_tools(names, page_size=2)), server


def mounted(names):
    outer = Server("outer", page_size=2)
    outer.mount(inner := with_tools(names))
    return outer, inner


def remote(names):
    outer, inner = Server("outer", page_size=2), with_tools(names)
    outer.mount(lambda: Client(inner))
    return outer, inner


def bridged(names):
    return Bridge(inner := with_tools(names, page_size=2)), inner


def filtered(server):
    server.filter(lambda component, ctx: "secret" not in component.name)
    return server


async def pages(server):
    async with Client(server) as client:
        found = [await client.send("tools/list")]
        while "nextCursor" in found[-1]:
            found.append(await client.send("tools/list", {"cursor": found[-1]["nextCursor"]}))
    return found


@pytest.mark.parametrize("make", [own, mounted, remote, bridged])
async def test_pages_are_the_same_as_if_the_hidden_did_not_exist(make):
    names = ["a_secret", "a", "b_secret", "b_secret2", "b", "c", "d_secret", "d", "e", "f_secret"]
    hiding, lacking = make(names)[0], make("abcde")[0]
    assert await pages(filtered(hiding)) == await pages(filtered(lacking))


@pytest.mark.parametrize("make", [own, mounted, remote])
@pytest.mark.parametrize(("removed", "added"), [("a", ""), ("abc", ""), ("b", "b"), ("", "0z")])
async def test_what_stays_in_a_changing_list_is_given_once(make, removed, added):
    outer, inner = make(["a", "secret", *"bcde"])
    async with Client(filtered(outer)) as client:
        names = []
        async for tool in client.iter_tools():
            names.append(tool.name)
            if names == ["a", "b"]:
                for name in removed:
                    inner.remove_tool(name)
                for name in added:
                    inner.tool(lambda: 1, name=name)
    assert [name for name in names if name in "abcde"] == [*"ab", *(name for name in "cde" if name not in removed)]


async def test_a_cursor_is_good_on_a_replica_that_shares_nothing():
    one, other = filtered(own(["secret", *"abcd"])[0]), filtered(own("dcba")[0])
    async with Client(one) as here, Client(other) as there:
        rest = await there.list_tools(cursor=(await here.list_tools()).next_cursor)
    assert [tool.name for tool in rest.tools] == ["c", "d"]


@pytest.mark.parametrize("cursor", ["2", "after:", "after:b", "after:" + "9" * 5000])
async def test_a_cursor_that_is_no_position_is_refused(cursor):
    async with Client(own("abc")[0]) as client:
        with pytest.raises(RemoteError, match="Invalid cursor"):
            await client.list_tools(cursor=cursor)


def upstream(name):
    server = Server(name)
    server.tool(lambda: name, name="who", description=name)
    server.resource("x://who", name="who")(lambda: name)
    server.resource("x://who/{part}", name="parts")(lambda part: name)
    return lambda: Client(server)


def hide(server, names):
    server.filter(lambda component, ctx: component.tags.isdisjoint(names))


@pytest.fixture(params=["gateway", "outer", "both"])
def clashing(request):
    """Makes a gateway of three upstreams with the same keys, and hides some in it or in a server around it."""

    def make(*hidden):
        gateway, outer = Server("gateway"), Server("outer")
        for name in ("one", "two", "three"):
            gateway.mount(upstream(name), tags=name)
        if request.param == "gateway":
            hide(gateway, hidden)
            return gateway
        if request.param == "both":
            hide(gateway, hidden[:1])
        outer.mount(gateway)
        hide(outer, hidden[1:] if request.param == "both" else hidden)
        return outer

    return make


@pytest.mark.parametrize("era", [OLD, NEW])
@pytest.mark.parametrize(("seen", "hidden"), [("one", ["two", "three"]), ("three", ["one", "two"])])
async def test_a_hidden_component_clashes_with_nothing(clashing, era, seen, hidden):
    async with Client(clashing(*hidden), revision=era) as client:
        assert text(await client.call_tool("who")) == seen
        assert [tool.description async for tool in client.iter_tools()] == [seen]
        for uri in ("x://who", "x://who/a"):
            assert (await client.read_resource(uri)).contents[0].text == seen


class Redaction(Extension):
    def list_filter(self, kind, ctx):
        return lambda listing: None if listing["description"] == "two" else listing


async def redact(ctx, call_next):
    result = await call_next(ctx)
    for tool in result.get("tools", ()):
        tool["description"] = "redacted"
    return result


@pytest.mark.parametrize("is_middleware", [False, True])
async def test_no_side_of_a_clash_is_listed_past_the_mounted_server_s_own_code(is_middleware):
    gateway, outer = Server("gateway", extensions=[] if is_middleware else [Redaction()]), Server("outer")
    for name in ("one", "two"):
        gateway.mount(upstream(name), tags=name)
    if is_middleware:
        gateway.middleware(redact)
    outer.mount(gateway)
    hide(outer, ["one"])
    async with Client(outer) as client:
        assert (await client.list_tools()).tools == []
        assert text(await client.call_tool("who")) == "two"


async def test_a_clash_names_only_upstreams_that_the_caller_sees(clashing):
    async with Client(clashing("two")) as client:
        with pytest.raises(RemoteError, match=r"in both the upstream of mount 1.* and the upstream of mount 3"):
            await client.call_tool("who")


async def test_a_clash_of_hidden_components_is_an_unknown_key(clashing):
    async with Client(clashing("one", "two", "three")) as client:
        assert (await client.list_tools()).tools == []
        with pytest.raises(RemoteError, match="Unknown tool"):
            await client.call_tool("who")
