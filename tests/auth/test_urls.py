"""Which URLs may be followed, and how challenges are read. These are pure decisions: nothing is looked up or sent."""

import random
import re

import aiohttp
import pytest
from multidict import CIMultiDict

from mcpmint.auth import AuthError
from mcpmint.auth.challenge import Challenge, read_challenge
from mcpmint.auth.http import CheckedResolver
from mcpmint.auth.urls import AddressPolicy, canonical, parse

SERVER = parse("https://mcp.example/mcp")
ISSUER = parse("https://sso.example/token")
PUBLIC = "93.184.216.34"
LOOPBACK = "localhost LOCALHOST. app.localhost 127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 0.0.0.0 [::1] [::]"
PRIVATE = "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 224.0.0.1 [fd00::1] [::ffff:10.0.0.1] [64:ff9b::a00:1]"
PRIVATE += " [fec0::1] [64:ff9b:1::a00:1] [::10.0.0.1]"
LINK_LOCAL = "169.254.1.1 [fe80::1] [2002:a9fe:101::]"


def allows(reach, url, address=None):
    try:
        reach.check(parse(str(url)), address)
    except AuthError:
        return False
    return True


@pytest.mark.parametrize(
    ("server", "allowed"),
    [("https://mcp.example", ""), ("https://10.9.9.9", PRIVATE), ("http://localhost:8000", f"{PRIVATE} {LOOPBACK}")],
)
def test_metadata_leads_outwards_and_never_inwards(server, allowed):
    reach = AddressPolicy(parse(server))
    hosts = f"sso.example {PUBLIC} {PRIVATE} {LOOPBACK} {LINK_LOCAL}".split()
    assert [host for host in hosts if allows(reach, f"https://{host}/x")] == ["sso.example", PUBLIC, *allowed.split()]


@pytest.mark.parametrize(
    "url",
    [
        "http://sso.example",
        "http://10.0.0.1",
        "file:///etc/hosts",
        "https://",
        "https://a:b@sso.example",
        "https://[",
        "https://a..example",
    ],
)
def test_only_https_or_http_on_loopback(url):
    reach = AddressPolicy(parse("http://127.0.0.1:1"), ["sso.example"])
    assert allows(reach, "http://localhost:2") and not allows(reach, url)


def test_a_name_is_judged_by_its_address():
    assert allows(AddressPolicy(SERVER), ISSUER, PUBLIC)
    assert not allows(AddressPolicy(SERVER), ISSUER, "10.0.0.1")
    assert allows(AddressPolicy(SERVER, ["SSO.example"]), ISSUER, "10.0.0.1")
    assert not allows(AddressPolicy(parse("http://localhost")), "http://app.localhost", PUBLIC)


@pytest.mark.parametrize(
    ("url", "addresses", "intranet"),
    [(SERVER, ["10.0.0.2"], True), (SERVER, ["10.0.0.2", PUBLIC], False), (ISSUER, ["10.0.0.2"], False)],
)
def test_a_server_is_on_the_intranet_once_it_has_answered_from_there(url, addresses, intranet):
    reach = AddressPolicy(SERVER)
    reach.answered(url, addresses)
    assert allows(reach, ISSUER, "10.0.0.1") == intranet
    assert not allows(reach, ISSUER, "127.0.0.1")


async def test_the_resolver_hands_out_no_address_if_one_is_private(monkeypatch):
    async def canned(*_):
        return [{"host": PUBLIC}, {"host": "10.0.0.1"}]

    monkeypatch.setattr(aiohttp.ThreadedResolver, "resolve", canned)
    with pytest.raises(AuthError, match=r"add 'sso\.example' to trusted_hosts"):
        await CheckedResolver(AddressPolicy(SERVER), ISSUER).resolve("sso.example")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTPS://MCP.Example:443/", "https://mcp.example"),
        ("https://mcp.example:8443/A/mcp/#part", "https://mcp.example:8443/A/mcp/"),
        ("https://user:pass@mcp.example/mcp?tenant=1", "https://mcp.example/mcp?tenant=1"),
    ],
)
def test_canonical(url, expected):
    assert canonical(url) == expected


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ([], Challenge()),
        (['bearer Error = "invalid_token" ,scope="a b"'], Challenge("invalid_token", ("a", "b"))),
        (["Bearer resource_metadata=https://x/y?a=b, scope=a:b"], Challenge(None, ("a:b",), "https://x/y?a=b")),
        (['Bearer realm="no, scope=\\"x\\"", scope="a\\\\b"'], Challenge(None, ("a\\b",))),
        (['Basic realm="x", scope="no", Negotiate YQ==, Bearer scope="a"'], Challenge(None, ("a",))),
        (['Basic realm="x"', 'DPoP error="use_dpop_nonce"'], Challenge("use_dpop_nonce", dpop_only=True)),
        (["Bearer error_description=It expired, resource_metadata=m"], Challenge(None, (), "m")),
        (['Bearer scope="a'], Challenge(None, ("a",))),
    ],
)
def test_challenges(headers, expected):
    assert read_challenge(CIMultiDict(("WWW-Authenticate", value) for value in headers)) == expected


def random_challenges(chance):
    """Header lines that RFC 9110 allows, and the Bearer challenge among them."""

    def text():
        return "".join(chance.choices(['"', "\\", ",", " ", "=", "a", "é", "Bearer", "scope="], k=chance.randint(0, 6)))

    def written(scheme, params):
        pairs = [
            '{}{}={}"{}"'.format(name, *chance.choices(["", " ", "\t"], k=2), re.sub(r'["\\]', r"\\\g<0>", value))
            for name, value in chance.sample(list(params.items()), len(params))
        ]
        return f"{scheme} {chance.choice([',', ', ', ' , ,']).join(pairs)}"

    wanted = {name: text() for name in ("error", "scope", "resource_metadata", "realm") if chance.random() < 0.7}
    others = [written("Basic", {"scope": text(), "error": text()}), "Negotiate", "Negotiate YQ==", "NTLM YWI="]
    parts = [written(chance.choice(["Bearer", "BEARER"]), wanted), *chance.sample(others, chance.randint(0, 4))]
    chance.shuffle(parts)
    expected = Challenge(wanted.get("error"), tuple(wanted.get("scope", "").split()), wanted.get("resource_metadata"))
    return chance.choice([parts, [", ".join(parts)]]), expected


def test_any_valid_challenge_is_read():
    chance = random.Random(7)
    for _ in range(1000):
        test_challenges(*random_challenges(chance))
