"""Remote servers that are mounted in one: what is carried, who owns a connection, and upstreams that fail."""

import asyncio
import contextlib
import json
import logging

import pytest
from click.testing import CliRunner

from mcpmint import Bridge, Client, Http, Principal, RemoteError, Server, Stdio, load_config
from mcpmint.cli import main
from mcpmint.proxy import pool, remote_mount
from mcpmint_types import PromptReference, ResourceLink
from tests.bridge.support import BRIDGE, ERAS, NEW, OLD, drained, notifications, person, program, text
from tests.bridge.test_tasks import workshop
from tests.bridge.upstreams import shop
from tests.http.serving import serving
from tests.mounts.test_local import billing, names, suggestions

eras = pytest.mark.parametrize(("theirs", "ours"), ERAS)


def gateway(timeout=10, auth=None, **upstreams):
    """Each upstream is reached by a connection, though it is in this process."""
    server = Server("gateway", auth=auth)
    for prefix, target in upstreams.items():
        server.mount(
            (lambda t=target: Client(t)) if isinstance(target, Server) else target, prefix=prefix, timeout=timeout
        )
    return server


async def prefixes(client):
    return list(dict.fromkeys(name.partition("_")[0] for name in await names(client)))


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(remote_mount, "FIRST_RETRY", 0.01)
    monkeypatch.setattr("mcpmint.proxy.feeds.FIRST_RETRY", 0.01)


@eras
async def test_components_questions_logs_progress_and_errors_are_carried(theirs, ours):
    logs, steps = [], []
    server = gateway(shop=shop(theirs), pay=billing(revisions=theirs))
    async with person(server, ours, on_log=lambda log: logs.append(log.data), log_level="warning") as client:
        assert text(await client.call_tool("pay_refund", {"order": 7})) == "refund 7 in ledger"
        assert await prefixes(client) == ["shop", "pay"]
        assert (await client.get_prompt("pay_remind", {"tone": "firm"})).messages[0].content.text == "Be firm"
        assert await suggestions(client, PromptReference(name="pay_remind"), "tone", "k") == ["kind"]
        assert (await client.read_resource("shop://stock")).contents[0].text == "12"
        assert (await client.read_resource("invoice://2026/paid")).contents[0].text == "paid in 2026"
        assert text(await client.call_tool("shop_interview")) == "accept Ada says hi file:///Ada"
        assert text(await client.call_tool("shop_two_steps")) == "first file:///Ada"
        await client.call_tool("shop_chatter", {"text": "hi"}, on_progress=steps.append)
        number = (await client.call_tool("shop_either", {"number": True})).structured_content
        assert number == (3 if theirs == ours == NEW else {"result": 3})
        with pytest.raises(RemoteError, match="Out of stock") as failure:
            await client.call_tool("shop_fail", {"code": 7})
        assert (failure.value.code, failure.value.data) == (7, {"left": 0})
    assert (logs, [step.progress for step in steps]) == (["warning hi"], [1, 2])


@eras
async def test_changes_and_cancellation_are_carried(theirs, ours):
    upstream = shop(theirs)
    async with (
        Client(gateway(shop=upstream, pay=billing()), revision=ours) as client,
        client.listen(tools_list_changed=True, resource_subscriptions=["shop://stock"]) as changes,
    ):
        before = await names(client)
        await client.call_tool("shop_restock")
        heard = {(await anext(changes)).method for _ in range(2)}
        assert heard == {"notifications/tools/list_changed", "notifications/resources/updated"}
        [added] = set(await names(client)) - set(before)
        assert text(await client.call_tool(added, {"text": "new"})) == "new"
        pausing = asyncio.create_task(client.call_tool("shop_pause"))
        await upstream.seen.waiting.get()
        pausing.cancel()
        await asyncio.wait_for(upstream.seen.cancelled.wait(), 5)


@eras
async def test_tasks_go_to_the_upstream_that_has_them(theirs, ours):
    server = gateway(a=workshop(theirs), b=workshop(theirs))
    server.tool(lambda: "mine", name="own", task=True)
    async with person(server, ours) as client:
        assert text(await client.call_tool("a_sand")) == ("task" if theirs == ours else "plain")
        assert text(await client.call_tool("b_engrave")) == "engraved Ada"
        assert text(await client.call_tool("own")) == "mine"
        with pytest.raises(RemoteError, match="Task not found"):
            await client.get_task("none")
        if theirs == ours == OLD:
            assert len((await client.list_tasks()).tasks) == 3


@eras
async def test_an_unknown_method_goes_only_to_a_sole_upstream(theirs, ours):
    async with Client(gateway(shop=shop(theirs, extensions="com.example/x")), revision=ours) as client:
        assert (await client.send("example/count", {"items": [1]}))["count"] == 1
        assert client.extension("com.example/x") == {}
    async with Client(gateway(shop=shop(theirs), pay=billing()), revision=ours) as client:
        with pytest.raises(RemoteError, match="Method not found"):
            await client.send("example/count", {"items": [1]})


async def test_an_unlisted_uri_goes_only_to_the_upstream_that_linked_it():
    files, other, asked = Server("files"), billing(), []
    files.tool(lambda: ResourceLink(uri="blob://1?signature=s", name="one"), name="make")
    files.on("resources/read")(lambda params, ctx: {"contents": [{"uri": params.uri, "text": "found"}]})
    other.middleware(lambda ctx, call_next: asked.append(ctx.method) or call_next(ctx))
    async with Client(gateway(other=other, files=files)) as client:
        with pytest.raises(RemoteError, match="not found"):
            await client.read_resource("blob://1?signature=s")
        link = (await client.call_tool("files_make")).content[0]
        assert (await client.read_resource(link.uri)).contents[0].text == "found"
    assert "resources/read" not in asked
    async with Client(gateway(files=files)) as client:
        assert (await client.read_resource("blob://2")).contents[0].text == "found"


async def test_a_clash_of_upstreams_names_both_and_runs_neither(caplog):
    async with Client(gateway(one=billing(), two=billing())) as client:
        assert len((await client.list_resources()).resources) == 1
        for uri in ("invoice://all", "invoice://2026/paid"):
            with pytest.raises(RemoteError, match="is in both the upstream 'one' and the upstream 'two'"):
                await client.read_resource(uri)
        assert text(await client.call_tool("two_refund", {"order": 1})) == "refund 1 in ledger"
    assert "'invoice://all' is in both the upstream 'one' and the upstream 'two'" in caplog.text


@pytest.mark.parametrize("ours", [OLD, NEW])
async def test_a_mounted_server_brings_its_own_upstreams(ours):
    upstream, outer = shop(OLD), Server("outer")
    outer.mount(gateway(shop=upstream, work=workshop(ours)), prefix="team")
    outer.mount(Bridge(billing()), prefix="pay")
    async with person(outer, ours) as client, client.listen(resource_subscriptions=["shop://stock"]) as changes:
        assert text(await client.call_tool("team_shop_greet")) == ": hello Ada"
        assert text(await client.call_tool("team_work_sand")) == "task"
        assert text(await client.call_tool("pay_refund", {"order": 1})) == "refund 1 in ledger"
        upstream.resource_updated("shop://stock")
        assert (await anext(changes)).params.uri == "shop://stock"


async def test_lists_are_fetched_side_by_side():
    barrier, upstreams = asyncio.Barrier(3), {name: billing() for name in "abc"}

    async def meet(ctx, call_next):
        if ctx.method == "tools/list":
            await barrier.wait()
        return await call_next(ctx)

    for upstream in upstreams.values():
        upstream.middleware(meet)
    async with Client(gateway(**upstreams)) as client:
        assert await prefixes(client) == ["a", "b", "c"]


@pytest.mark.parametrize("ours", [OLD, NEW])
async def test_a_slow_upstream_costs_only_its_entries_and_is_announced_when_it_answers(ours, caplog):
    slow, go = billing(), asyncio.Event()

    @slow.middleware
    async def stall(ctx, call_next):
        if ctx.method == "tools/list":
            await go.wait()
        return await call_next(ctx)

    async with (
        Client(gateway(timeout=0.2, slow=slow, shop=shop()), revision=ours) as client,
        client.listen(tools_list_changed=True) as changes,
    ):
        assert await prefixes(client) == ["shop"]
        assert text(await client.call_tool("shop_echo", {"text": "hi"})) == "hi"
        assert "The upstream 'slow' is left out for now: it did not answer within 0.2 s" in caplog.text
        go.set()
        await anext(changes)
        assert await prefixes(client) == ["slow", "shop"]


@pytest.mark.parametrize("ours", [OLD, NEW])
async def test_a_dead_upstream_is_logged_once_and_comes_back_by_itself(ours, caplog):
    upstream, is_up, logs = shop(NEW), [], []
    server = gateway(pay=billing(), shop=lambda: Client(upstream if is_up else ["/no/such/program"]))
    async with (
        Client(server, revision=ours, on_log=lambda log: logs.append(log.data), log_level="warning") as client,
        client.listen(tools_list_changed=True) as changes,
    ):
        assert await prefixes(client) == await prefixes(client) == ["pay"]
        assert sum("'shop' is left out" in record.message for record in caplog.records) == 1
        is_up.append(True)
        await anext(changes)
        assert await prefixes(client) == ["pay", "shop"]
        await client.call_tool("shop_chatter", {"text": "hi"})
        assert logs == ["warning hi"]
        upstream.tool(lambda: 1, name="late")
        while "shop_late" not in await names(client):
            await anext(changes)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


async def test_anonymous_http_callers_open_a_session_if_any_upstream_needs_one():
    async with serving(gateway(new=shop(NEW))) as wire, Client(wire.url) as client:
        assert client.revision == NEW
    async with serving(gateway(new=shop(NEW), old=billing(revisions=OLD))) as wire, Client(wire.url) as client:
        assert (client.revision, await prefixes(client)) == (OLD, ["new", "old"])


async def test_an_upstream_whose_auth_would_be_bypassed_is_left_out(caplog):
    server = gateway(pay=billing(auth={}.get), shop=shop())
    async with serving(server) as wire, Client(wire.url) as client:
        assert await prefixes(client) == ["shop"]
        with pytest.raises(RemoteError, match="Unknown tool"):
            await client.call_tool("pay_refund", {"order": 1})
    assert "has auth or scopes" in caplog.text
    async with serving(Bridge(server)) as wire:
        with pytest.raises(Exception, match="has auth or scopes"):
            await Client(wire.url).connect()


def test_a_target_that_cannot_be_used_is_refused_at_once():
    with pytest.raises(TypeError, match="a function that makes a Client"):
        Server("s").mount(Client(billing()))
    with pytest.raises(ValueError, match="A URL starts with"):
        Server("s").mount("files-server")


@pytest.mark.parametrize("ours", [OLD, NEW])
async def test_two_principals_over_three_upstreams_of_both_eras_and_transports(ours, monkeypatch):
    monkeypatch.setenv("MCPMINT_TOKEN", "token-env")
    tokens = {"token-a": Principal("alice", scopes="finance"), "token-b": Principal("bob")}
    async with contextlib.AsyncExitStack() as stack:
        doomed = await stack.enter_async_context(contextlib.AsyncExitStack())
        new = await stack.enter_async_context(serving(shop(NEW)))
        old = await doomed.enter_async_context(serving(shop(OLD)))
        server = Server("company", auth=tokens.get)
        server.mount(Stdio(program(OLD), env={"SHOP_KEY": "key-child"}), prefix="child")
        server.mount(Http(new.url, auth="key-new"), prefix="new")
        server.mount(old.url, prefix="old", tags="finance", headers={"x-key": "key-old"})
        server.filter(lambda component, ctx: component.tags <= ctx.principal.scopes)
        wire = await stack.enter_async_context(serving(server))
        alice, bob = [
            person(wire.url, ours, name, auth=token) for name, token in (("Alice", "token-a"), ("Bob", "token-b"))
        ]
        bobs_news = notifications(bob)
        for client in (alice, bob):
            await stack.enter_async_context(client)

        assert (await prefixes(alice), await prefixes(bob)) == (["child", "new", "old"], ["child", "new"])
        with pytest.raises(RemoteError, match="Unknown tool"):
            await bob.call_tool("old_echo", {"text": "hi"})

        calls = [(client, prefix) for prefix in ("child", "new") for client in (alice, bob)] + [(alice, "old")]
        greetings = await asyncio.gather(*(c.call_tool(f"{prefix}_greet", {"who": prefix}) for c, prefix in calls))
        assert [text(result) for result in greetings] == [
            f"{prefix}: hello {'Alice' if client is alice else 'Bob'}" for client, prefix in calls
        ]
        assert (len(alice.asked), sorted(bob.asked)) == (3, ["Name? child", "Name? new"])

        await alice.call_tool("child_restock")
        await alice.call_tool("child_chatter", {"text": "private"})
        assert len(set(await names(alice)) - set(await names(bob))) == len(await names(bob)) // 2 + 1
        assert drained(bobs_news) == []

        seen = {prefix: (await alice.call_tool(f"{prefix}_whoami")).structured_content for _, prefix in calls}
        for prefix, told in seen.items():
            assert "token-" not in str(told)
            assert [other for other in seen if f"key-{other}" in str(told)] == [prefix]
        bobs_child = (await bob.call_tool("child_whoami")).structured_content["pid"]
        assert bobs_child != seen["child"]["pid"]

        await doomed.aclose()
        with pytest.raises(RemoteError, match="The upstream 'child' did not answer"):
            await alice.call_tool("child_crash")
        assert text(await alice.call_tool("new_echo", {"text": "still"})) == "still"
        assert (await bob.call_tool("child_whoami")).structured_content["pid"] == bobs_child
        assert await prefixes(alice) == ["child", "new"]
        assert (await alice.call_tool("child_whoami")).structured_content["pid"] != seen["child"]["pid"]


@pytest.mark.parametrize("make", [lambda inner: Bridge(inner), lambda inner: gateway(shop=inner)])
async def test_a_proxy_behind_a_proxy_is_not_shared_by_anonymous_callers(make):
    for theirs in (OLD, NEW):
        async with serving(gateway(near=make(shop(theirs)))) as wire, Client(wire.url) as client:
            assert client.revision == theirs


def host_file(folder, **more):
    def entry(era, **keys):
        command, *args = program(era)
        return {"command": command, "args": args, **keys}

    servers = {
        "old shop": entry(OLD, env={"SHOP_KEY": "${OLD_KEY}"}),
        "new": entry(NEW, includeTools=["whoami"]),
        "broken": {"command": "x", "env": {"KEY": "${UNSET_KEY}"}},
        "gone": {"command": "/no/such/program"},
        **more,
    }
    (path := folder / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    return path


@pytest.mark.parametrize("through", ["memory", "command"])
async def test_a_hosts_file_is_a_gateway(tmp_path, monkeypatch, caplog, through):
    keys, path, said = {"OLD_KEY": "old", "SHOP_KEY": "for no one"}, host_file(tmp_path), bytearray()
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    target = load_config(path) if through == "memory" else Stdio([*BRIDGE, path], env=keys, stderr=said.extend)
    async with person(target, None) as client:
        listed = await names(client)
        assert "old_shop_greet" in listed and [name for name in listed if not name.startswith("old_")] == ["new_whoami"]
        assert text(await client.call_tool("old_shop_greet")) == ": hello Ada"
        told = [(await client.call_tool(f"{prefix}_whoami")).structured_content for prefix in ("old_shop", "new")]
    assert [each["variable"] for each in told] == ["old", None]
    logged = caplog.text + said.decode()
    assert "'broken' is left out" in logged and "UNSET_KEY" in logged and "'gone' is left out" in logged


async def test_a_required_server_must_be_there(tmp_path):
    (path := tmp_path / "config.toml").write_text('[mcp_servers.db]\ncommand = "/no/such/program"\nrequired = true\n')
    with pytest.raises(RemoteError, match="Cannot reach the upstream 'db', which is required"):
        await Client(load_config(path)).connect()


def test_one_credential_is_never_given_to_a_whole_list(tmp_path):
    path = host_file(tmp_path)
    with pytest.raises(TypeError, match="takes no auth"):
        Server("s").mount(load_config(path), auth="token")
    with pytest.raises(TypeError, match="takes no auth"):
        Client(load_config(path), auth="token")
    done = CliRunner().invoke(main, ["bridge", str(path), "--token", "t"])
    assert done.exit_code == 2 and "would go to every server" in done.output


async def test_a_tool_that_its_entry_forbids_is_not_followed_as_a_task():
    async with (
        serving(workshop(OLD)) as wire,
        person(Bridge({"url": wire.url, "excludeTools": ["engrave"]}), NEW) as client,
    ):
        with pytest.raises(RemoteError, match="Unknown tool"):
            await client.call_tool("engrave")


async def test_a_listed_resource_comes_before_another_upstreams_template_whatever_was_listed():
    wide, exact = Server("wide"), Server("exact")
    wide.resource("doc://{name}", name="any")(lambda name: "wide")
    exact.resource("doc://a", name="a")(lambda: "exact")
    async with Client(gateway(wide=wide, exact=exact)) as client:
        await client.list_resource_templates()
        assert (await client.read_resource("doc://a")).contents[0].text == "exact"


@pytest.mark.parametrize("era", [OLD, NEW])
async def test_a_link_in_a_tasks_result_is_followed(era):
    files = Server("files", revisions=era)
    files.tool(lambda: ResourceLink(uri="blob://1", name="one"), name="make", task="required", task_poll=0.01)
    files.on("resources/read")(lambda params, ctx: {"contents": [{"uri": params.uri, "text": "found"}]})
    async with Client(gateway(other=billing(), files=files), revision=era) as client:
        link = (await client.call_tool("files_make")).content[0]
        assert (await client.read_resource(link.uri)).contents[0].text == "found"


@pytest.mark.parametrize("odd", [{"content": [], "messages": ["hi"]}, {"content": [{"type": "map", "resource": "a"}]}])
async def test_a_result_with_keys_of_its_own_is_carried(odd):
    upstream = billing()
    upstream.on("tools/call")(lambda params, ctx: odd)
    async with Client(gateway(pay=upstream)) as client:
        assert not (await client.call_tool("pay_refund", {"order": 1})).is_error


@pytest.mark.parametrize("era", [OLD, NEW])
@pytest.mark.parametrize("is_bridge", [False, True])
async def test_principals_who_share_an_upstreams_token_do_not_share_tasks(era, is_bridge):
    upstream, tokens = workshop(era), {"a": Principal("alice"), "b": Principal("bob")}
    upstream.auth = {"key": Principal("gateway")}.get
    async with serving(upstream) as far:
        target = Http(far.url, auth="key")
        server = Bridge(target, auth=tokens.get) if is_bridge else gateway(auth=tokens.get, w=target)
        async with (
            serving(server) as wire,
            Client(wire.url, revision=era, auth="a") as alice,
            Client(wire.url, revision=era, auth="b") as bob,
        ):
            task = await alice.start_tool("dry" if is_bridge else "w_dry")
            with pytest.raises(RemoteError, match="Task not found"):
                await bob.task(task.id).cancel()
            if era == OLD:
                assert [len((await each.list_tasks()).tasks) for each in (alice, bob)] == [1, 0]
            assert (await task.status()).status == "working"
            await task.cancel()


@pytest.mark.parametrize("ours", [OLD, NEW])
async def test_a_connection_that_hangs_is_replaced(ours):
    upstream, hung = billing(), []

    @upstream.middleware
    async def hang(ctx, call_next):
        if ctx.method == "tools/list" and not hung:
            hung.append(ctx.call.session)
        if ctx.call.session in hung:
            await asyncio.Event().wait()
        return await call_next(ctx)

    server = gateway(pay=lambda: Client(upstream, timeout=0.05))
    async with Client(server, revision=ours) as client, client.listen(tools_list_changed=True) as changes:
        assert await prefixes(client) == []
        async with asyncio.timeout(5):
            while await anext(changes) and await prefixes(client) != ["pay"]:
                pass


async def test_an_upstream_that_fails_at_one_list_is_tried_less_and_less_often(monkeypatch):
    upstream, pauses = billing(), []
    monkeypatch.setattr(remote_mount, "backoff", lambda retries, *_: pauses.append(retries) or 0)

    @upstream.middleware
    async def hang(ctx, call_next):
        if ctx.method == "prompts/list":
            await asyncio.Event().wait()
        return await call_next(ctx)

    server = gateway(pay=lambda: Client(upstream, timeout=0.05))
    async with Client(server) as client, client.listen(prompts_list_changed=True) as changes:
        while len(pauses) < 3:
            await client.list_tools()
            await client.list_prompts()
            await anext(changes)
    assert pauses[:3] == [0, 1, 2]


async def test_a_client_that_leaves_while_it_waits_for_a_place_takes_none(monkeypatch):
    monkeypatch.setattr(pool, "TICK", 0.01)
    upstream, server = billing(), Server("gateway")
    server.mount(lambda: Client(upstream), prefix="pay", max_connections=1, timeout=0.05)
    async with serving(server) as wire:
        async with Client(wire.url, revision=OLD) as first:
            while not await names(first):
                pass
            async with Client(wire.url, revision=OLD) as second:
                assert await prefixes(second) == []
        async with Client(wire.url, revision=OLD) as third, asyncio.timeout(5):
            while not await names(third):
                pass
