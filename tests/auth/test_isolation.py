"""What one user has begun, no other can see, continue or end, and trying does not spoil it for its owner."""

import time

import pytest

from mcpmint import Client, McpError
from mcpmint_types import INVALID_PARAMS
from tests.http.serving import SESSIONS, STATELESS, call, request, text

STRANGERS = [{"sub": "bob", "client_id": "app"}, {"sub": "alice", "client_id": "another-app"}]


@pytest.fixture
def bearer(issuer, wire):
    """A new token each time; Alice's unless claims say otherwise."""
    return lambda **claims: "Bearer " + issuer.mint(wire.url, **{"client_id": "app", **claims})


@pytest.mark.parametrize("stranger", STRANGERS)
async def test_a_session_is_its_owners(wire, bearer, stranger):
    session = await wire.but(authorization=bearer()).session()
    for authorization, status in ((bearer(**stranger), 404), (None, 401)):
        other = session.but(authorization=authorization)
        replies = [await other.post(call("whoami")), await other.get(), await other.send("DELETE")]
        assert [reply.status for reply in replies] == [status] * 3
    assert text(await session.but(authorization=bearer()).result(call("whoami"))) == "alice"


async def test_only_the_owner_answers_a_question_or_resumes_its_stream(wire, bearer):
    session = await wire.but(authorization=bearer()).session()
    stream = await session.post(call("confirm"))
    question = await stream.next()

    def answer(action):
        return {"jsonrpc": "2.0", "id": question["id"], "result": {"action": action, "content": {"sure": True}}}

    own_session = await wire.but(authorization=bearer(sub="bob")).session()
    in_her_session = session.but(authorization=bearer(sub="bob"))
    assert (await in_her_session.post(answer("accept"))).status == 404
    await own_session.post(answer("accept"))
    assert (await in_her_session.get(after=stream.parser.last_id)).status == 404
    resumed = await own_session.get(after=stream.parser.last_id)
    await session.post(answer("decline"))
    assert text(await stream.next()) == "alice: decline"
    await own_session.send("DELETE")
    assert not [message for message in await resumed.rest() if "error" not in message]


async def test_a_session_of_the_old_transport_is_its_owners(wire, bearer):
    stream, posts = await wire.but(authorization=bearer()).old_session()
    assert (await posts.but(authorization=bearer(sub="bob")).post(call("whoami"))).status == 404
    await posts.post(call("whoami"))
    assert text(await stream.next()) == "alice"


@pytest.mark.parametrize("stranger", STRANGERS)
@pytest.mark.parametrize(("tool", "outcome"), [("confirm", "alice: decline"), ("two_steps", "begun by alice")])
async def test_a_parked_call_and_a_request_state_are_their_owners(wire, bearer, stranger, tool, outcome):
    async def send(authorization, **params):
        return await (
            await wire.but(authorization=authorization).alone(request("tools/call", name=tool, **params))
        ).json()

    first = (await send(bearer()))["result"]
    answers = {key: {"action": "decline"} for key in first.get("inputRequests", ())}
    retry = {"requestState": first["requestState"], "inputResponses": answers}
    assert (await send(bearer(**stranger), **retry))["error"]["code"] == INVALID_PARAMS
    assert text(await send(bearer(), **retry)) == outcome


async def test_a_subscription_needs_the_resources_scopes(wire, bearer):
    listen = request("subscriptions/listen", notifications={"resourceSubscriptions": ["shop://books"]})
    subscribe = request("resources/subscribe", uri="shop://books")
    for scope, status in (("", 403), ("audit", 200)):
        user = wire.but(authorization=bearer(scope=scope))
        assert (await user.alone(listen)).status == status
        assert (await (await user.session()).post(subscribe)).status == status


async def test_streams_end_with_their_token(wire, bearer, clock):
    clock.ahead = -600  # Only the token check runs late, so the token is admitted however slow the machine is.
    user = wire.but(authorization=bearer(exp=time.time() + 0.3))
    listen = await user.alone(request("subscriptions/listen", notifications={"toolsListChanged": True}))
    for reply in (listen, await (await user.session()).get()):
        assert reply.status == 200 and reply.streams
        await reply.rest()


@pytest.mark.parametrize("revision", [SESSIONS, STATELESS])
async def test_a_task_is_its_owners(issuer, wire, revision):
    alice, bob = (
        Client(wire.url, auth=issuer.mint(wire.url, sub=user), revision=revision) for user in ("alice", "bob")
    )
    async with alice, bob:
        task = await alice.start_tool("report")
        for attempt in (bob.get_task, bob.cancel_task):
            with pytest.raises(McpError) as caught:
                await attempt(task.id)
            assert caught.value.code == INVALID_PARAMS
        assert (await task.result()).content[0].text == "for alice"
