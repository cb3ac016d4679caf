"""Neither a cursor nor a clash of keys tells a caller that something is hidden."""

import pytest

from mcpmint import Bridge, Client, Server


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
