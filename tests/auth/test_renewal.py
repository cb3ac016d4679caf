"""Refresh, step-up and DPoP, and the bounds on them."""

import asyncio
import itertools

import pytest
from aiohttp import web

from mcpmint.auth import AuthError, OAuth, TokenStore, browser_login
from mcpmint.auth.authorizer import MAX_RETRIES
from tests.auth.issuer import visit
from tests.auth.resource import Caller


@pytest.fixture
def call(resource):
    return Caller(OAuth(open_url=visit), resource.mcp)


async def at_once(*calls):
    return await asyncio.gather(*(call() for call in calls))


async def test_concurrent_calls_share_one_login_and_one_refresh(issuer, resource, call):
    first = await at_once(*[call] * 20)
    generation = call.authorizer.generation
    resource.revoke()
    second = await at_once(*[call] * 20)
    assert len({claims["jti"] for claims in first + second}) == 2
    assert issuer.grants == ["authorization_code", "refresh_token"]
    assert call.authorizer.generation != generation


async def test_concurrent_calls_share_one_refusal(issuer, call):
    async def deny_when_all_wait(request):
        while call.authorizer._waiters < 5:
            await asyncio.sleep(0.01)
        return await issuer.answer(request)

    issuer.pages["/authorize"] = deny_when_all_wait
    issuer.extra_redirect = {"error": "access_denied"}
    errors = await asyncio.gather(*(call() for _ in range(5)), return_exceptions=True)
    assert [error.error for error in errors] == ["access_denied"] * 5
    assert len(issuer.logins) == 1


async def test_a_token_is_refreshed_before_it_expires(issuer, resource, call, clock):
    await call()
    old = resource.seen[-1]
    clock.ahead = 3550
    await at_once(*[call] * 10)
    assert issuer.grants == ["authorization_code", "refresh_token"]
    assert resource.seen.count(old) == 1


async def test_an_outage_costs_neither_the_token_nor_the_refresh_token(issuer, resource, call, clock):
    claims = await call()
    issuer.pages["/token"] = 503
    clock.ahead = 3550
    assert await call() == await call() == claims
    assert issuer.hits["/token"] == 2
    resource.revoke()
    with pytest.raises(AuthError, match="HTTP 503"):
        await call()
    issuer.pages.clear()
    assert (await call())["sub"] == "alice"
    assert len(issuer.logins) == 1


async def test_a_refresh_token_that_is_not_rotated_is_kept(issuer, resource, call):
    async def without_rotation(request):
        used.append((await request.post())["refresh_token"])
        return web.json_response({"access_token": issuer.mint(resource.mcp), "token_type": "Bearer"})

    await call()
    used = []
    issuer.pages["/token"] = without_rotation
    for _ in range(2):
        resource.revoke()
        await call()
    assert used == list(issuer.refresh_tokens) * 2


async def test_a_cancelled_call_does_not_lose_the_rotated_refresh_token(issuer, resource, call):
    async def slow(request):
        response = await issuer.answer(request)
        rotated.set()
        await cancelled.wait()
        return response

    await call()
    rotated, cancelled = asyncio.Event(), asyncio.Event()
    issuer.pages["/token"] = slow
    resource.revoke()
    waiting = asyncio.create_task(call())
    await rotated.wait()
    waiting.cancel()
    await asyncio.wait([waiting])
    cancelled.set()
    assert (await call())["sub"] == "alice"
    assert issuer.grants == ["authorization_code", "refresh_token"]


@pytest.mark.parametrize(("lost", "registrations"), [("refresh_tokens", 1), ("clients", 2)])
async def test_what_the_issuer_has_forgotten_is_obtained_again(issuer, resource, call, lost, registrations):
    await call()
    getattr(issuer, lost).clear()
    resource.revoke()
    assert (await call())["sub"] == "alice"
    assert (len(issuer.logins), issuer.hits["/register"]) == (2, registrations)


async def test_a_registration_whose_login_never_came_back_is_replaced(issuer, resource):
    async def give_up_on_errors(url):
        if (await visit(url))[0] != 200:
            raise TimeoutError

    call = Caller(OAuth(open_url=give_up_on_errors), resource.mcp)
    await call()
    issuer.clients.clear()
    with pytest.raises(AuthError, match="not completed"):
        await call("write")
    assert (await call("write"))["scope"] == "write"


async def test_a_server_that_refuses_every_token_causes_one_login(issuer, resource, call, clock):
    resource.pages["/mcp"] = 401
    assert [await call() for _ in range(3)] == [401] * 3
    assert issuer.grants == ["authorization_code"]
    clock.ahead = 61
    assert await call() == 401
    assert issuer.grants == ["authorization_code", "refresh_token", "authorization_code"]


async def test_a_step_up_keeps_the_earlier_scopes_and_the_client_id(issuer, resource, call):
    resource.extra_metadata["scopes_supported"] = ["read"]
    before, after = await call("read"), await call("write")
    assert (after["scope"], after["client_id"]) == ("read write", before["client_id"])
    assert issuer.grants == ["authorization_code"] * 2


async def test_concurrent_step_ups_end_with_all_scopes(call):
    await call()
    await asyncio.gather(call("a"), call("b"), call("c"))
    assert set((await call())["scope"].split()) == {"a", "b", "c"}


async def test_a_scope_that_was_asked_for_in_vain_is_not_asked_for_again(issuer, call):
    await call()
    assert [await call("never") for _ in range(3)] == [403] * 3
    assert len(issuer.logins) == 2


async def test_ever_new_demands_are_bounded(issuer, resource, call):
    async def demand(request):
        challenge = f'Bearer error="insufficient_scope", scope="s{next(numbers)}"'
        return web.Response(status=403, headers={"WWW-Authenticate": challenge})

    numbers = itertools.count()
    resource.pages["/mcp"] = demand
    assert await call() == 403
    assert len(issuer.logins) == MAX_RETRIES


async def test_a_plain_403_starts_no_login(issuer, resource, call):
    resource.pages["/mcp"] = 403
    assert await call() == 403
    assert not issuer.hits


async def test_clients_that_share_a_store_share_the_login_and_its_refresh(issuer, resource):
    calls = [Caller(browser_login(open_url=visit), resource.mcp) for _ in range(4)]
    await at_once(*calls)
    resource.revoke()
    await at_once(*calls)
    assert issuer.grants == ["authorization_code", "refresh_token"]


async def test_a_stale_token_from_another_client_is_refreshed_without_a_login(issuer, resource):
    auth = OAuth(open_url=visit)
    one, other = Caller(auth, resource.mcp), Caller(auth, resource.mcp)
    await at_once(one, other)
    for call in (one, other):
        resource.revoke()
        await call()
    assert issuer.grants == ["authorization_code", "refresh_token", "refresh_token"]


async def test_a_failed_save_does_not_bring_the_old_token_back(issuer, resource):
    class Flaky(TokenStore):
        full = False

        async def set(self, server, login):
            if self.full:
                raise AuthError("disk full")
            await super().set(server, login)

    store = Flaky()
    call = Caller(OAuth(open_url=visit, store=store), resource.mcp)
    await call()
    resource.revoke()
    store.full = True
    with pytest.raises(AuthError, match="disk full"):
        await call()
    store.full = False
    await call()
    resource.revoke()
    await call()
    assert issuer.grants == ["authorization_code", "refresh_token", "refresh_token"]


@pytest.mark.parametrize("algorithm", ["ES256", "PS256"])
async def test_dpop_with_nonces_across_a_restart_and_a_refresh(issuer, resource, algorithm):
    issuer.extra_metadata["dpop_signing_alg_values_supported"] = ["none", algorithm]
    issuer.nonce, resource.nonce = "issuer-1", "resource-1"
    call = Caller(browser_login(open_url=visit, dpop=True), f"{resource.mcp}?tenant=1")
    first = await call()
    sent = len(resource.seen)
    assert await call() == first and len(resource.seen) == sent + 1
    resource.revoke()
    resource.nonce = "resource-2"
    later = await Caller(browser_login(open_url=visit, dpop=True), call.url)()
    assert later["cnf"] == first["cnf"] and later["jti"] != first["jti"]
    assert issuer.grants == ["authorization_code", "refresh_token"]


@pytest.mark.parametrize(
    ("dpop", "challenge", "required", "bound"),
    [
        (None, "DPoP", None, True),
        (None, "Bearer", True, True),
        (None, 'Bearer, DPoP algs="ES256"', None, False),
        (False, "DPoP", True, False),
    ],
)
async def test_dpop_is_used_by_default_where_the_server_requires_it(resource, dpop, challenge, required, bound):
    resource.challenge = challenge
    resource.extra_metadata["dpop_bound_access_tokens_required"] = required
    assert ("cnf" in await Caller(OAuth(open_url=visit, dpop=dpop), resource.mcp)()) == bound


async def test_a_declined_step_up_is_not_asked_for_again_at_once(issuer, call, clock):
    await call()
    issuer.extra_redirect = {"error": "access_denied"}
    with pytest.raises(AuthError, match="access_denied"):
        await call("write")
    assert [await call("write") for _ in range(3)] == [403] * 3
    assert len(issuer.logins) == 2
    issuer.extra_redirect, clock.ahead = {}, 61
    assert (await call("write"))["scope"] == "write"


async def test_a_step_up_keeps_the_scopes_that_were_granted_by_default(issuer, resource, call):
    issuer.pages["/token"] = {"access_token": issuer.mint(resource.mcp, scope="read"), "scope": "read"}
    await call("read")
    issuer.pages.clear()
    assert (await call("write"))["scope"] == "read write"


@pytest.mark.parametrize("lifetime", [0, -1])
async def test_a_lifetime_that_stands_for_never_causes_no_refresh(issuer, resource, call, lifetime):
    issuer.pages["/token"] = {"access_token": issuer.mint(resource.mcp), "expires_in": lifetime, "refresh_token": "r"}
    assert await call() == await call()
    assert issuer.hits["/token"] == 1
