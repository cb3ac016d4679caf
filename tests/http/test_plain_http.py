"""Where credentials may go unencrypted. Every name resolves to loopback, and a test says which zone that stands for."""

import socket

import pytest

from mcpmint import Client, Http, TransportError
from mcpmint.cli import UsageFailure
from mcpmint.cli.target import TargetOptions
from mcpmint.transports.http.client import addresses
from mcpmint.utils.urls import Zone, zone_of
from tests.http.certificates import self_signed
from tests.http.mocks import STATELESS, Mock, status

MOCKS, OTHER = "127.0.0.1", "127.0.0.2"
CREDENTIALS = {
    "a token": lambda url: Http(url, auth="hush"),
    "a header": lambda url: Http(url, headers={"Authorization": "Bearer hush"}),
    "a key": lambda url: Http(url, headers={"X-Api-Key": "hush"}),
    "a password": lambda url: Http(url.replace("//", "//me:hush@")),
    "a query": lambda url: Http(f"{url}?access_token=hush"),
    "an entry": lambda url: {"url": url, "headers": {"authorization": "hush"}},
}


class Network:
    def __init__(self):
        self.zones = {MOCKS: Zone.PUBLIC}
        self.names = {}


@pytest.fixture(autouse=True)
def network(monkeypatch):
    network, resolve = Network(), socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        return [found for each in network.names.get(host, [MOCKS]) for found in resolve(each, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(addresses, "zone_of", lambda host: network.zones.get(host, zone_of(host)))
    monkeypatch.setenv("no_proxy", "*")
    return network


def named(mock, name="mcp.invalid"):
    return mock.url.replace(MOCKS, name)


@pytest.mark.parametrize("host", [MOCKS, "mcp.invalid", "mcp.invalid.", "mcp.localhost"])
@pytest.mark.parametrize("target", CREDENTIALS.values(), ids=CREDENTIALS)
async def test_none_go_to_a_public_address(target, host):
    async with Mock(STATELESS) as mock:
        with pytest.raises(TransportError, match=r"unencrypted to a public address.*allow_insecure_auth") as caught:
            await Client(target(named(mock, host))).connect()
    assert not mock.seen and "hush" not in str(caught.value)


@pytest.mark.parametrize("host", [MOCKS, "mcp.invalid"])
@pytest.mark.parametrize(("zone", "allowed"), [(Zone.LOOPBACK, False), (Zone.PRIVATE, False), (Zone.PUBLIC, True)])
async def test_they_go_inside_the_network_or_where_asked(zone, allowed, host, network):
    network.zones[MOCKS] = zone
    async with Mock(STATELESS) as mock, Client(Http(named(mock, host), auth="hush", allow_insecure_auth=allowed)):
        assert mock.seen[0].headers["authorization"] == "Bearer hush"


async def test_a_request_without_any_goes_anywhere():
    async with Mock(STATELESS) as mock, Client(f"{named(mock)}?team=blue", headers={"X-Team": "blue"}):
        assert mock.seen[0].headers["x-team"] == "blue"


async def test_over_https_they_go_anywhere(tmp_path):
    signed = self_signed(tmp_path)
    async with Mock(STATELESS, ssl=signed.context) as mock, Client(Http(mock.url, auth="hush", ssl=signed.path)):
        assert mock.seen[0].headers["authorization"] == "Bearer hush"


async def test_of_a_names_addresses_only_the_private_ones_are_tried(network):
    network.names["mcp.invalid"], network.zones[OTHER] = [MOCKS, OTHER], Zone.PRIVATE
    async with Mock(STATELESS) as mock:
        with pytest.raises(TransportError, match="Cannot connect"):
            await Client(Http(named(mock), auth="hush", connect_timeout=1)).connect()
    assert not mock.seen


async def test_a_proxy_could_take_them_anywhere():
    async with Mock(STATELESS) as proxy:
        with pytest.raises(TransportError, match="unencrypted through a proxy"):
            await Client(Http("http://mcp.invalid/mcp", auth="hush", proxy=proxy.origin)).connect()
        assert not proxy.seen
        async with Client(Http("http://mcp.invalid/mcp", auth="hush", proxy=proxy.origin, allow_insecure_auth=True)):
            assert proxy.seen


async def test_a_redirect_does_not_take_them_along():
    async with Mock() as home, Mock(STATELESS) as abroad:
        home.on["*"] = status(307, location=named(abroad).replace("//", "//me:hush@"))
        async with Client(Http(home.url, auth="hush", allow_insecure_auth=True)):
            assert "hush" not in str(abroad.seen[0].headers) and "authorization" not in abroad.seen[0].headers


@pytest.mark.parametrize(("zone", "followed"), [(Zone.PUBLIC, False), (Zone.PRIVATE, True)])
async def test_a_redirect_to_a_name_does_not_lead_further_inside(zone, followed, network):
    network.names["inner.invalid"] = [MOCKS, OTHER]
    network.zones = {MOCKS: zone, OTHER: Zone.PRIVATE}
    async with Mock() as home, Mock(STATELESS) as inner:
        home.on["*"] = status(307, location=named(inner, "inner.invalid"))
        client = Client(named(home))
        if followed:
            await client.connect()
            await client.close()
        else:
            with pytest.raises(TransportError, match="further inside"):
                await client.connect()
    assert bool(inner.seen) == followed


@pytest.mark.parametrize(("token", "headers"), [("hush", ()), (None, ()), (None, ("Authorization: Bearer hush",))])
async def test_the_commands(token, headers, monkeypatch):
    monkeypatch.setenv("MCPMINT_TOKEN", "hush")
    options = (None, headers, token, None, (), None, None, 60)
    async with Mock(STATELESS) as mock:
        with pytest.raises(TransportError, match="--allow-insecure-auth"):
            await TargetOptions(*options).client([named(mock)]).connect()
        assert not mock.seen
        async with TargetOptions(*options, allow_insecure_auth=True).client([named(mock)]):
            assert mock.seen[0].headers["authorization"] == "Bearer hush"


def test_the_option_is_not_for_a_command():
    with pytest.raises(UsageFailure, match="is for a URL"):
        TargetOptions(None, (), None, None, (), None, None, 60, True).client(["python", "server.py"])
