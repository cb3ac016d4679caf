import pytest

from mcpmint import Client, ProtocolError, Server
from mcpmint_codegen import sources
from mcpmint_codegen.render import render_package
from mcpmint_codegen.serving import decide
from mcpmint_codegen.standalone import write_package
from mcpmint_types import METHODS, ElicitResult, PromptReference, RequestMetaObject
from mcpmint_types.calls import Calls
from tests.models.packages import import_folder


class Recorder(Calls):
    def __init__(self, *results):
        self.results = iter(results)
        self.sent = []

    async def request(self, method, params=None, **options):
        method.read_params(params)
        self.sent.append((method.name, params, options))
        return method.read_result(next(self.results))


def page(name, **more):
    return {"prompts": [{"name": name}], **more}


async def test_params_go_by_wire_key_without_none():
    calls = Recorder({"content": []}, {"content": []})
    await calls.call_tool("a", timeout=3)
    answers = {"q": ElicitResult(action="cancel")}
    await calls.call_tool("a", {"b": None}, input_responses=answers, meta=RequestMetaObject(progress_token=0))
    params = {"arguments": {"b": None}, "inputResponses": {"q": {"action": "cancel"}}, "_meta": {"progressToken": 0}}
    assert calls.sent == [("tools/call", {"name": "a"}, {"timeout": 3}), ("tools/call", {"name": "a", **params}, {})]


async def test_an_object_may_be_a_model_or_a_dict():
    calls = Recorder({"completion": {"values": ["x"]}})
    result = await calls.complete(PromptReference(name="p"), {"name": "n", "value": ""})
    assert result.completion.values == ["x"]
    assert calls.sent[0][1] == {"ref": {"type": "ref/prompt", "name": "p"}, "argument": {"name": "n", "value": ""}}


async def test_pages_are_followed_even_by_an_empty_cursor():
    calls = Recorder(page("a", nextCursor=""), page("b", nextCursor="2"), page("c", nextCursor=None))
    assert [prompt.name async for prompt in calls.iter_prompts(cache=False)] == ["a", "b", "c"]
    assert [params for _, params, _ in calls.sent] == [{}, {"cursor": ""}, {"cursor": "2"}]
    assert all(options == {"cache": False} for _, _, options in calls.sent)


async def test_a_cursor_that_repeats_is_refused():
    calls = Recorder(*(page("a", nextCursor=cursor) for cursor in "121"))
    with pytest.raises(ValueError, match="prompts/list repeated a cursor on page 3"):
        _ = [prompt async for prompt in calls.iter_prompts()]


async def test_to_a_client_that_is_the_servers_fault():
    server = Server("loop")
    server.on("prompts/list")(lambda params, ctx: page("a", nextCursor="again"))
    async with Client(server) as client:
        with pytest.raises(ProtocolError, match="repeated a cursor on page 2"):
            _ = [prompt async for prompt in client.iter_prompts()]


def test_a_client_hides_no_call_by_accident():
    own = {*vars(Client), *vars(Client(Server("any")))}
    hidden = {name for name in vars(Calls) if name in own and not name.startswith("_")}
    assert hidden == {"request", "get_task", "cancel_task"}, "add it to CLIENT_ATTRIBUTES"


def test_every_request_of_a_client_has_a_call():
    documented = {call.__doc__.split("`")[1] for call in vars(Calls).values() if "Sends `" in str(call.__doc__)}
    wanted = {row.name for row in METHODS.values() if row.kind == "request" and "client" in row.senders}
    assert wanted <= documented


def test_the_call_of_a_deprecated_method_is_deprecated(tmp_path):
    spec = sources.committed("2026-07-28")
    spec.definitions["CallToolRequest"]["deprecated"] = True
    write_package(render_package(decide([spec])), tmp_path)
    calls = import_folder(tmp_path).calls.Calls
    assert calls.call_tool.__deprecated__ == "MCP has deprecated tools/call."
    assert not hasattr(calls.list_tools, "__deprecated__")
