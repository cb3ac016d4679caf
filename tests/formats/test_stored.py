"""What an earlier release stored opens whole, and what a later one stored is refused and left alone."""

import contextlib
import json
import shutil

import pytest

import mcpmint
from mcpmint import Client, Http, RemoteError
from mcpmint.auth import AuthError, OAuth, TokenFile
from mcpmint.auth.login import Login
from mcpmint.store import MemoryBackend
from mcpmint.transports.http.client.saved import SavedSession
from mcpmint.transports.http.client.settings import http_url
from mcpmint_codegen import pins, sources
from mcpmint_codegen.errors import CodegenError
from mcpmint_codegen.spec import Spec
from mcpmint_codegen.standalone import MANIFEST, write_package
from tests.auth.issuer import Issuer, visit
from tests.auth.resource import Caller, Resource
from tests.formats.archive import SECRET, V1, archive
from tests.http.serving import SESSIONS, STATELESS, Wire, call, hosted, request, text
from tests.internals import replica_of

URL = "https://mcp.example/mcp"


def fixture(name):
    return json.loads((V1 / name).read_bytes())


STORE, GIVEN = fixture("store.json"), fixture("given.json")


@contextlib.asynccontextmanager
async def restored(secret=None, later=None):
    """Yields a server on the stored state, and a wire to it. Keys that hold the text `later` are in a later format."""
    backend, written = MemoryBackend(), {}
    for key, value in STORE["values"].items():
        written[key] = f"2{value[1:]}".encode() if later and later in key else value.encode()
        await backend.put(key, written[key], 3600)
    for key, entries in STORE["logs"].items():
        for entry in entries:
            await backend.append(key, entry.encode(), 3600, 10**6)
    for key, members in STORE["sets"].items():
        for member in members:
            await backend.enlist(key, member, 3600)
    server = archive(backend, secret)
    async with hosted(server.http_app()) as origin, Wire(f"{origin}/mcp") as wire:
        yield server, wire.but(authorization="Bearer alice")
    for key, value in written.items():
        assert value.startswith(b"1") or await backend.get(key) == value


async def retry(wire, state):
    message = call("remember", topic="x")
    message["params"]["requestState"] = state
    return await (await wire.alone(message)).json()


async def test_a_session_goes_on_with_its_terms_subscriptions_and_events():
    async with restored() as (server, wire):
        session = wire.but(mcp_session_id=GIVEN["session"])
        log, reply = await (await session.post(call("terms"))).rest()
        assert (log["params"]["data"], text(reply)) == ("high enough", "2025-11-25 test True")
        stream = await session.get()
        server.resource_updated("note://a")
        assert (await stream.next())["params"]["uri"] == "note://a"
        stream.close()
        replica_of(server).heartbeat_seconds = 0.1  # for which the stream's old writer is awaited
        assert [text(message) for message in await (await session.get(GIVEN["event"])).rest()] == [text(reply)]


@pytest.mark.parametrize("revision", [SESSIONS, STATELESS])
async def test_tasks_keep_their_outcomes(revision):
    async with restored() as (_, wire), Client(wire.url, revision=revision, auth="alice") as client:
        done, failed, asking = map(client.task, GIVEN["tasks"].values())
        assert (await done.result()).structured_content == ({"result": [1, 2]} if revision == SESSIONS else [1, 2])
        with pytest.raises(RemoteError) as raised:
            await failed.result()
        assert raised.value.to_wire() == {"code": -1, "message": "Bad", "data": {"why": "é"}}
        status = await asking.status()
        assert (status.status, status.status_message) == ("input_required", "Halfway")
        assert (status.created_at, status.ttl) == ("2027-01-02T09:07:31.166Z", 3_600_000)
        if revision == SESSIONS:
            assert [task.task_id async for task in client.iter_tasks()] == list(GIVEN["tasks"].values())
        else:
            [question] = (await client.send("tasks/get", {"taskId": asking.id}))["inputRequests"].values()
            assert question["params"]["message"] == "Sure?"
        assert (await client.cancel_task(asking.id)).status == "cancelled"


@pytest.mark.parametrize(("secret", "state"), [(SECRET, "secret"), (None, "keyed")])
async def test_a_sealed_state_opens(secret, state):
    async with restored(secret) as (_, wire):
        assert text(await retry(wire, GIVEN["states"][state])) == "remembered é"
        assert "format" in (await retry(wire, f"2{GIVEN['states'][state][1:]}"))["error"]["message"]


async def test_a_later_session_is_refused_and_not_deleted():
    async with restored(later=":session:") as (_, wire):
        session = wire.but(mcp_session_id=GIVEN["session"])
        for reply in (await session.post(request("ping")), await session.get(), await session.send("DELETE")):
            assert reply.status == 503 and "format" in (await reply.error())["message"]


@pytest.mark.parametrize("revision", [SESSIONS, STATELESS])
async def test_a_later_task_is_refused_and_not_cancelled(revision):
    async with restored(later=":task:") as (_, wire), Client(wire.url, revision=revision, auth="alice") as client:
        for task in map(client.task, GIVEN["tasks"].values()):
            for act in (task.status, task.cancel):
                with pytest.raises(RemoteError, match="format"):
                    await act()


async def test_a_login_is_used_and_written_back_whole(tmp_path):
    store = TokenFile(shutil.copy(V1 / "tokens.json", tmp_path))
    stored = fixture("tokens.json")["logins"][URL]
    assert Login.model_validate(await store.get(URL)).model_dump().items() >= stored.items()
    attempt = OAuth(store=store).authorizer(URL).attempt("POST", URL)
    assert list((await attempt.headers()).values()) == ["Bearer made-up-access"]


async def test_a_later_login_is_refused_and_kept(tmp_path):
    store, later = TokenFile(tmp_path / "tokens.json"), {**fixture("tokens.json")["logins"][URL], "format": 2}
    async with Issuer() as issuer, Resource(issuer) as resource:
        await store.set(resource.mcp, later)
        with pytest.raises(AuthError, match="cannot be read"):
            await Caller(OAuth(store=store, open_url=visit), resource.mcp)()
        await store.set("https://other.example", {})
        assert await store.get(resource.mcp) == later


def test_a_saved_session_is_read_whole():
    saved = fixture("saved-session.json")
    assert SavedSession.read(saved, http_url(URL)).model_dump().items() >= saved.items()
    with pytest.raises(ValueError, match="format"):
        Http(URL, session={**saved, "format": 2})


def test_a_transcript_is_read_whole():
    report = mcpmint.check(V1 / "transcript.jsonl")
    assert (report.faults, report.messages, report.connections, report.revisions) == (0, 9, 2, [SESSIONS, STATELESS])


def test_a_generated_package_is_known_by_its_manifest(tmp_path):
    shutil.copy(V1 / "manifest.json", tmp_path / MANIFEST)
    (tmp_path / "__init__.py").write_text("old = 1\n")
    (tmp_path / "stale.py").write_text("old = 2\n")
    assert write_package({"__init__.py": "new = 1\n"}, tmp_path) == []
    assert {path.name for path in tmp_path.iterdir()} == {"__init__.py", MANIFEST}


def test_later_schemas_and_pins_are_refused(tmp_path, monkeypatch):
    later = {**json.loads(sources.committed(SESSIONS).to_json()), "format": 2}
    with pytest.raises(CodegenError, match="format 2"):
        Spec.from_json(json.dumps(later), "later.json")
    (path := tmp_path / "pins.toml").write_text(f"format = 2\n{pins.PATH.read_text()}")
    monkeypatch.setattr(pins, "PATH", path)
    with pytest.raises(CodegenError, match="format"):
        pins.load()
