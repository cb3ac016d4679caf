"""A subscription that is made through a gateway while its upstream is down."""

import asyncio

import pytest

from mcpmint import Client, Principal, RemoteError, Server, TransportError
from mcpmint.transports.memory import MemoryTransport
from tests.bridge.support import ERAS, NEW, OLD
from tests.http.serving import serving

STOCK, HOURS = "shop://stock", "shop://hours"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("mcpmint.proxy.remote_mount.FIRST_RETRY", 0.01)
    monkeypatch.setattr("mcpmint.proxy.feeds.FIRST_RETRY", 0.01)


class Shop:
    """An upstream that cannot be reached until `is_up` is set."""

    def __init__(self, revision):
        self.server, self.is_up, self._peers = Server("shop", revisions=revision), False, []
        self.server.resource(STOCK, name="stock")(lambda: "12")
        self.server.resource(HOURS, name="hours")(lambda: "9 to 5")

    def go_down(self):
        self.is_up = False
        for peer in self._peers:
            peer.close()

    def client(self):
        shop = self

        class Switched(MemoryTransport):
            async def open(self, peer):
                if not shop.is_up:
                    raise TransportError("Connection refused")
                shop._peers.append(peer)
                await super().open(peer)

        return Client(Switched(self.server._dispatcher))


def alone(shop):
    server = Server("gateway")
    server.mount(shop.client, prefix="shop")
    return server


def beside_another(shop):
    (server := alone(shop)).mount(lambda: Client(Server("other")), prefix="other")
    return server


def filtered(shop):
    (server := alone(shop)).filter(lambda component, ctx: True)
    return server


def nested(shop):
    (server := Server("outer")).mount(beside_another(shop))
    return server


async def check_fed_after_return(shop, client):
    async with asyncio.timeout(10), client.listen(resource_subscriptions=[STOCK]) as changes:
        shop.is_up = True
        assert (await anext(changes)).params.uri == STOCK  # It may have changed meanwhile.
        shop.server.announce("notifications/resources/updated", {"uri": STOCK, "left": 11})
        assert (await anext(changes)).params.to_wire()["left"] == 11


@pytest.mark.parametrize(("theirs", "ours"), ERAS)
@pytest.mark.parametrize("make", [alone, beside_another, filtered, nested])
async def test_it_is_fed_once_the_upstream_is_back(make, theirs, ours):
    async with Client(make(shop := Shop(theirs)), revision=ours) as client:
        await check_fed_after_return(shop, client)


@pytest.mark.parametrize(("theirs", "ours"), ERAS)
async def test_it_is_fed_if_the_upstream_went_down_after_listing(theirs, ours):
    (shop := Shop(theirs)).is_up = True
    async with Client(beside_another(shop), revision=ours) as client:
        await client.list_resources()
        shop.go_down()
        await check_fed_after_return(shop, client)


@pytest.mark.parametrize("ours", [OLD, NEW])
async def test_it_is_fed_for_a_principal_over_http(ours):
    server = beside_another(shop := Shop(OLD))
    server.auth = {"token": Principal("ada")}.get
    server.filter(lambda component, ctx: ctx.principal is not None)
    async with serving(server) as wire, Client(wire.url, revision=ours, auth="token") as client:
        await check_fed_after_return(shop, client)


@pytest.mark.parametrize("make", [alone, beside_another])
async def test_one_that_has_ended_meanwhile_is_not_made(make):
    shop, subscribed = Shop(OLD), []

    @shop.server.middleware
    def note(ctx, call_next):
        if ctx.method == "resources/subscribe":
            subscribed.append(ctx.params.uri)
        return call_next(ctx)

    async with asyncio.timeout(10), Client(make(shop), revision=OLD) as client:
        async with client.listen(resource_subscriptions=[HOURS]):
            pass
        async with client.listen(resource_subscriptions=[STOCK]) as changes:
            shop.is_up = True
            await anext(changes)
    assert subscribed == [STOCK]


async def test_an_upstreams_refusal_is_passed_on():
    shop = Shop(OLD)
    shop.is_up = True
    shop.server.on("resources/subscribe")(lambda params, ctx: ctx.require("sampling"))
    async with Client(beside_another(shop), revision=OLD) as client:
        with pytest.raises(RemoteError, match="sampling"):
            await client.send("resources/subscribe", {"uri": STOCK})


@pytest.mark.parametrize("is_answered_first", [False, True])
async def test_one_that_is_answered_late_can_be_ended(is_answered_first):
    shop, gateway, may_answer, handled = Shop(OLD), Server("gateway"), asyncio.Event(), asyncio.Queue()
    shop.is_up = True
    gateway.mount(shop.client, timeout=0.05)

    @shop.server.middleware
    async def slow(ctx, call_next):
        if ctx.method == "resources/subscribe":
            await may_answer.wait()
        result = await call_next(ctx)
        if "subscribe" in ctx.method:
            handled.put_nowait(ctx.method)
        return result

    async with asyncio.timeout(10), Client(gateway, revision=OLD) as client:
        await client.send("resources/subscribe", {"uri": STOCK})
        if not is_answered_first:
            await client.send("resources/unsubscribe", {"uri": STOCK})
        may_answer.set()
        assert await handled.get() == "resources/subscribe"
        if is_answered_first:
            await client.send("resources/unsubscribe", {"uri": STOCK})
        assert await handled.get() == "resources/unsubscribe"


async def test_it_is_fed_behind_the_gateway_s_own_handler():
    (shop := Shop(OLD)).is_up = True
    (gateway := alone(shop)).on("resources/subscribe")(lambda params, ctx: {})
    client = Client(gateway, revision=OLD)
    async with asyncio.timeout(10), client, client.listen(resource_subscriptions=[STOCK]) as changes:
        shop.server.resource_updated(STOCK)
        assert (await anext(changes)).params.uri == STOCK
