"""`mcpmint generate` for a server: the client that it writes, called against real servers and against a recorder."""

import ast
import asyncio
import inspect
import json
import random
from typing import Any, Literal

import pytest
from jsonschema import Draft7Validator, Draft202012Validator
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from mcpmint import Client, Context, ProtocolError, RequestTimeout, Server, SyncClient, ToolError, ToolFailed
from mcpmint.contracts.listing import take_snapshot
from mcpmint_codegen.casing import snake
from mcpmint_types import LATEST, REVISIONS, CallToolResult, revision
from tests.codegen import random_schemas
from tests.models.packages import generate, import_folder

HANDSHAKE = [name for name in REVISIONS if revision(name).handshake][-1]
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def tool(name, schema=None, **rest):
    return {"name": name, "inputSchema": fields() if schema is None else schema, **rest}


def build(folder, *tools):
    """The package for a saved list of tools, and what the command printed."""
    (folder / "tools.json").write_text(json.dumps({"tools": tools}))
    result = generate(folder / "tools.json", folder / "out")
    assert result.exit_code == 0, result.output
    return import_folder(folder / "out"), result.output


class Recorder:
    """Stands for a SyncClient. `sent` is the last call, which gets `structured` as its result."""

    def __init__(self, structured=None):
        self.structured, self.sent = structured, None

    def call_tool(self, name, arguments):
        self.sent = name, arguments
        return CallToolResult(content=[], structured_content=self.structured)


def sent(package, method, /, **arguments):
    getattr(package.SyncTools(recorder := Recorder()), method)(**arguments)
    return recorder.sent


def parameters(method):
    return list(inspect.signature(method).parameters)[1:]


class Guest(BaseModel):
    fullName: str
    age: int | None = None


class Tally(BaseModel):
    result: int


hotel = Server("hotel")


@hotel.tool(name="API-book-room")
def book(guest: Guest, nights: int = 1) -> Guest:
    if nights > 9:
        raise ToolError("Too\x1b long")
    return guest


@hotel.tool
def guests() -> list[Guest]:
    return [Guest(fullName="Ada")]


@hotel.tool
def count() -> int:
    return 3


@hotel.tool
def grade(quoted: bool = False) -> Literal["1", '"1"']:
    return '"1"' if quoted else "1"


@hotel.tool
def nobody() -> Guest | None:
    return None


@hotel.tool
def looks_wrapped() -> dict[str, Any] | None:
    return {"result": {"a": 1}}


@hotel.tool
def tally() -> Tally:
    return Tally(result=4)


@hotel.tool
async def wait(timeout: float, ctx: Context) -> str:
    await ctx.progress(1)
    await asyncio.sleep(timeout)
    return "done"


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    """The hotel's client, from a snapshot of each era."""

    async def take(era):
        async with Client(hotel, revision=era) as client:
            return await take_snapshot(client)

    packages = {}
    for era in (HANDSHAKE, LATEST):
        folder = tmp_path_factory.mktemp("hotel")
        asyncio.run(take(era)).write(folder / "hotel.json")
        assert generate(folder / "hotel.json", folder / "out").output.endswith("out: 8 tools.\n")
        packages[era] = import_folder(folder / "out")
    return packages


@pytest.mark.parametrize("taken", [HANDSHAKE, LATEST])
@pytest.mark.parametrize("spoken", [REVISIONS[0], HANDSHAKE, LATEST])
async def test_results_are_the_same_whichever_eras_the_snapshot_and_the_client_have(clients, taken, spoken):
    package = clients[taken]
    ada = package.Guest(full_name="Ada", age=None)
    async with Client(hotel, revision=spoken) as client:
        tools = package.Tools(client)
        assert await tools.api_book_room(guest=ada) == ada
        assert await tools.guests() == [ada]
        assert (await tools.count(), await tools.grade(), await tools.nobody()) == (3, "1", None)
        assert await tools.grade(quoted=True) == '"1"'
        assert await tools.looks_wrapped() == {"result": {"a": 1}}
        assert (await tools.wait(timeout=0)).content[0].text == "done"
        # The handshake era lists this object exactly as it lists a wrapped int.
        assert await tools.tally() == (4 if taken == HANDSHAKE else package.TallyResult(result=4))


def test_sync_tools_return_and_raise_as_async_ones_do(clients):
    package = clients[HANDSHAKE]
    with SyncClient(hotel) as client:
        tools = package.SyncTools(client)
        assert (tools.count(), tools.looks_wrapped()) == (3, {"result": {"a": 1}})
        with pytest.raises(ToolFailed) as failure:
            tools.api_book_room(guest=package.Guest(full_name="Ada"), nights=10)
    error = failure.value
    assert (error.tool, error.text, error.result.is_error) == ("API-book-room", "Too\x1b long", True)
    assert str(error) == "The tool API-book-room failed: Too  long"


async def test_call_options_do_not_clash_with_arguments(clients):
    reports = []
    async with Client(hotel) as client:
        tools = clients[LATEST].Tools(client, on_progress=reports.append)
        with pytest.raises(RequestTimeout):
            await tools.with_options(timeout=0.02).wait(timeout=60)
        reports.clear()
        await tools.wait(timeout=0.04)
    assert [report.progress for report in reports] == [1]


def test_only_what_is_given_is_sent_and_null_only_where_it_is_allowed(tmp_path):
    schema = fields("userId", userId=STRING, limit=INTEGER | {"default": 10}, note={"type": ["string", "null"]})
    package, _ = build(tmp_path, tool("find", schema, description="Finds one."))
    assert sent(package, "find", user_id="a", limit=None, note=package.OMITTED) == ("find", {"userId": "a"})
    assert sent(package, "find", user_id="a", limit=10, note=None)[1] == {"userId": "a", "limit": 10, "note": None}
    assert inspect.getdoc(package.Tools.find) == "Finds one.\n\nArgs:\n    limit: Default: 10."
    with pytest.raises(TypeError, match="user_id"):
        sent(package, "find")
    with pytest.raises(ValidationError):
        sent(package, "find", user_id=None)


def test_other_keys_are_taken_only_where_the_schema_asks_for_them(tmp_path):
    package, _ = build(tmp_path, tool("open", fields(a=STRING) | {"additionalProperties": INTEGER}), tool("plain"))
    assert sent(package, "open", a="x", extra_arguments={"B-b": 1})[1] == {"a": "x", "B-b": 1}
    assert parameters(package.Tools.plain) == []
    with pytest.raises(ValidationError):
        sent(package, "open", extra_arguments={"b": "1"})
    with pytest.raises(TypeError, match="parameter of its own"):
        sent(package, "open", extra_arguments={"a": "x"})


def test_a_result_may_gain_fields_but_not_change_a_type(tmp_path):
    closed = {"additionalProperties": False}
    choice = {"oneOf": [fields(cat=STRING) | closed, fields(dog=STRING) | closed]}
    package, _ = build(tmp_path, tool("get", outputSchema=fields("pet", pet=choice) | closed | {"maxProperties": 1}))
    result = package.SyncTools(Recorder({"pet": {"dog": "Rex", "age": 2}, "new": 1})).get()
    assert (type(result.pet), result.pet.dog, result.model_extra) == (package.PetDog, "Rex", {"new": 1})
    with pytest.raises(ProtocolError, match="get ran, but its result does not fit"):
        package.SyncTools(Recorder({"pet": 1})).get()


def test_arms_that_differ_only_in_what_a_result_ignores_are_one_model(tmp_path):
    pet = fields("kind", kind={"const": "cat"})
    either = {"anyOf": [pet | {"maxProperties": 1}, pet | {"additionalProperties": INTEGER}]}
    package, _ = build(tmp_path, tool("get", outputSchema=either))
    assert package.SyncTools(Recorder({"kind": "cat"})).get().kind == "cat"


def test_equal_objects_share_a_model_and_different_ones_do_not_clash(tmp_path):
    address, nodes = fields(city=STRING), {"type": "array", "items": {"$ref": "#/$defs/Node"}}

    def tree(leaf):
        return fields(tree={"$ref": "#/$defs/Node"}) | {"$defs": {"Node": fields(leaf=leaf, children=nodes)}}

    package, _ = build(
        tmp_path,
        tool("ship", fields(addresses={"type": "array", "items": address}, filter=fields(a=STRING))),
        tool("bill", fields(billing=address, filter=fields(a=INTEGER)), outputSchema=address),
        *(tool(name, tree(leaf)) for name, leaf in {"sum": INTEGER, "max": INTEGER, "join": STRING}.items()),
    )
    models = {"Address", "Billing", "BillResult", "BillFilter", "ShipFilter", "JoinNode", "MaxNode"}
    assert set(package.__all__) == {*models, "OMITTED", "SyncTools", "Tools"}
    assert package.Address is package.Billing is package.BillResult
    node = package.MaxNode(children=[package.MaxNode(leaf=1)])
    assert sent(package, "sum", tree=node)[1] == {"tree": {"children": [{"leaf": 1}]}}


def test_a_result_can_be_passed_back_though_only_the_input_has_the_format_of_a_time(tmp_path):
    stay, link = (fields(at=STRING | {"format": name}) for name in ("date-time", "uri"))
    package, _ = build(tmp_path, tool("move", fields(stay=stay, link=link), outputSchema=fields(at=STRING)))
    result = package.SyncTools(Recorder({"at": "noon"})).move()
    assert (type(result), package.Stay is package.Link) == (package.Stay, False)
    assert "Format: date-time." in (tmp_path / "out/models.py").read_text()


def test_names_of_any_script_are_kept(tmp_path):
    schema = fields(**{"Größe": INTEGER, "किताब": fields(café=STRING), "ﬁle": STRING, "file": STRING})
    package, _ = build(tmp_path, tool("天气-API", schema), tool("получитьПогоду"))
    wire = sent(package, "天气_api", größe=1, किताब=package.किताब(café="a"), file="b", file_2="c")[1]
    assert wire == {"Größe": 1, "किताब": {"café": "a"}, "file": "b", "ﬁle": "c"}
    assert sent(package, "получить_погоду") == ("получитьПогоду", {})


def test_tools_whose_names_differ_only_in_punctuation_keep_their_own_types(tmp_path):
    def schema(kind):
        return fields(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": kind}}

    package, _ = build(tmp_path, tool("get2", schema(STRING)), tool("get_2", schema(INTEGER)))
    assert (sent(package, "get2", a="x")[1], sent(package, "get_2", a=1)[1]) == ({"a": "x"}, {"a": 1})


def test_every_name_of_a_shared_model_makes_one_even_in_a_cycle(tmp_path):
    branch = fields(node={"$ref": "#/$defs/Node"})
    schema = fields(a=branch) | {"$defs": {"Node": fields(left=branch, right=branch)}}
    package, _ = build(tmp_path, tool("grow", schema))
    tree = package.A(node=package.Node(left=package.Left(), right=package.Right()))
    assert sent(package, "grow", a=tree)[1] == {"a": {"node": {"left": {}, "right": {}}}}


def test_a_name_that_the_server_gives_is_kept(tmp_path):
    user, pet = fields(email=STRING), fields(name=STRING)
    named = fields(**{name.lower(): {"$ref": f"#/$defs/{name}"} for name in ("User", "Cat", "Dog")})
    package, _ = build(
        tmp_path,
        tool("adopt", named | {"$defs": {"User": user, "Cat": pet, "Dog": pet, "Unused": fields()}}),
        tool("find", fields(by=user), outputSchema=user | {"title": "User"}),
    )
    assert set(package.__all__) == {"By", "Cat", "Dog", "User", "OMITTED", "SyncTools", "Tools"}
    assert (package.By.__name__, package.Cat is package.Dog) == ("User", False)
    assert inspect.signature(package.Tools.find).return_annotation is package.User


HOSTILE = '"""\nraise SystemExit  # \\N{x} \\" \x00\x1b\u202e\ud800 {{ 1 }} \'\'\'\r\n"'
ODD_NAMES = [
    *("getUser", "get_user", "get-user", "get_user_2", "class", "None", "list", "str", "self", "__init__", "_call"),
    *(
        "with_options",
        "extra_arguments",
        "model_config",
        "schema",
        "Tools",
        "Model",
        "OMITTED",
        "2fa",
        "",
        "天气",
        "地图",
        "🙂",
        "\u0301\u0663",
        "\uff43lass",
    ),
    HOSTILE.replace("\ud800", ""),
]
ODD_OBJECT = {"type": "object", "properties": dict.fromkeys(ODD_NAMES, STRING | {"description": ODD_NAMES[-1]})}
ODD_TOOLS = [
    *(tool(name, description=HOSTILE, outputSchema=fields(a=INTEGER) | {"title": name}) for name in ODD_NAMES),
    tool("wide", ODD_OBJECT),
    tool("deep", {"properties": {name: fields(**{name: {"const": name, "default": name}}) for name in ODD_NAMES}}),
]


def test_odd_names_and_hostile_text_stay_data(tmp_path):
    package, _ = build(tmp_path, *ODD_TOOLS)
    methods = [name for name in vars(package.SyncTools) if not name.startswith("_") and name not in ("wide", "deep")]
    called = {}
    for method in methods:
        getattr(package.SyncTools(recorder := Recorder({"a": 1})), method)()
        called[recorder.sent[0]] = method
    assert called.keys() == set(ODD_NAMES)
    expected = {"get_user": "get_user", "get_user_2": "get_user_2", "get-user": "get_user_3", "class": "class_"}
    assert called.items() >= (expected | {"2fa": "tool_2fa", "with_options": "with_options_"}).items()
    assert "raise SystemExit  # \\N{x}" in package.Tools.class_.__doc__
    assert "\ufffd" in package.Tools.class_.__doc__ and "\ud800" not in package.Tools.class_.__doc__

    names = parameters(package.Tools.wide)
    wire = sent(package, "wide", **{name: name for name in names})[1]
    assert (wire.keys(), wire["schema"], wire["self"]) == (set(ODD_NAMES), "schema", "self_")
    assert sorted(wire.values()) == sorted(names)
    for name in ("tools.py", "models.py"):
        source = (tmp_path / "out" / name).read_text(encoding="utf-8")
        assert source.replace("\n", "").isprintable()
        assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(source)))


def beside_a_string(schema, **root):
    return fields("a", a=STRING, b=schema) | root


@pytest.mark.parametrize(
    ("schema", "b", "said"),
    [
        (beside_a_string({"$ref": "https://example.com/b.json"}), [1], "#/properties/b: the reference"),
        (beside_a_string(STRING | {"pattern": "(", "required": True}), "x", "the pattern '(' cannot be used"),
        (beside_a_string({"type": "float"}), 1.5, "#/properties/b/type"),
        (beside_a_string("string"), "x", "#/properties/b: not valid"),
        (beside_a_string({"not": {"$dynamicRef": "#x"}}), 1, "$dynamicRef"),
        (beside_a_string({"oneOf": [INTEGER, {"$ref": "#/gone"}]}), 1, "leads nowhere"),
        (beside_a_string({"type": "array", "prefixItems": 1, "items": False}), [1], "prefixItems"),
        (beside_a_string(INTEGER, **{"$schema": "http://json-schema.org/draft-04/schema#"}), 1, "draft-04"),
        (beside_a_string({"not": STRING}), 1, "no Python type expresses its not"),
        (fields("a", a=STRING) | {"anyOf": [fields("b", b=INTEGER), fields("c", c=STRING)]}, 1, "go together"),
    ],
)
def test_what_python_cannot_express_is_loosened_by_itself_and_reported(tmp_path, schema, b, said):
    package, output = build(tmp_path, tool("odd\x1b", schema), tool("fine"))
    assert said in output
    assert all(line.startswith("Looser type in odd\\u001b: inputSchema: ") for line in output.splitlines()[:-1])
    assert sent(package, "odd", a="x", b=b)[1] == {"a": "x", "b": b}
    with pytest.raises(ValidationError):
        sent(package, "odd", a=1, b=b)


def test_a_schema_that_cannot_be_read_at_all_keeps_its_keys(tmp_path):
    endless = beside_a_string({"$ref": "#/$defs/b"}, **{"$defs": {"b": {"$ref": "#/$defs/b"}}})
    package, output = build(tmp_path, tool("loop", endless), {"name": "bare"})
    assert "is defined in terms of itself" in output
    assert sent(package, "loop", a=1, b=2)[1] == {"a": 1, "b": 2}
    assert sent(package, "bare") == ("bare", {})


def disagreements(folder, seed, is_draft7, count=25):
    """Each method must send a valid value as it is, and refuse or repair an invalid one."""
    rng, schemas, verdicts = random.Random(seed), {}, []
    for number in range(count):
        document = random_schemas.document(rng, 4, is_draft7)
        group = "definitions" if is_draft7 else "$defs"
        keys = {key: {"$ref": f"#/{group}/T{rng.randrange(4)}"} for key in random_schemas.KEYS}
        own = document[group]["T3"] if rng.random() < 0.5 else {}
        schemas[f"t{number}"] = document | fields(*rng.sample([*keys], rng.randint(0, 1)), **keys) | {"allOf": [own]}
    package, output = build(folder, *(tool(name, schema) for name, schema in schemas.items()))
    for name, schema in schemas.items():
        if f"{name}: inputSchema: no object fits it" in output:
            continue
        judge = (Draft7Validator if is_draft7 else Draft202012Validator)(schema)
        for _ in range(40):
            given = {key: random_schemas.value(rng) for key in rng.sample(random_schemas.KEYS, rng.randint(0, 2))}
            verdicts.append(is_valid := judge.is_valid(given))
            try:
                wire = sent(package, name, **{snake(key): value for key, value in given.items()})[1]
            except (TypeError, ValidationError):
                wire = None
            if wire != given if is_valid else wire is not None and not judge.is_valid(wire):
                yield schema, given, wire
    assert 0.1 < sum(verdicts) / len(verdicts) < 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_draft7", [True, False])
def test_what_a_method_sends_is_valid_for_a_random_schema(tmp_path, is_draft7):
    assert list(disagreements(tmp_path, 1, is_draft7))[:1] == []


def unread_results(folder, seed, count=40):
    rng = random.Random(seed)
    schemas = {f"t{n}": random_schemas.document(rng, 4, False) | {"$ref": "#/$defs/T3"} for n in range(count)}
    package, _ = build(folder, *(tool(name, outputSchema=schema) for name, schema in schemas.items()))
    for name, schema in schemas.items():
        for value in filter(Draft202012Validator(schema).is_valid, (random_schemas.value(rng) for _ in range(30))):
            if to_jsonable_python(getattr(package.SyncTools(Recorder(value)), name)()) != value:
                yield schema, value


def test_a_valid_result_of_a_random_schema_is_read_without_loss(tmp_path):
    assert list(unread_results(tmp_path, 1))[:1] == []


USAGE = """
from typing import assert_type

from mcpmint import Client, SyncClient
from mcpmint_types import CallToolResult

from out import Guest, SyncTools, Tools


async def use(client: Client, blocking: SyncClient) -> None:
    tools = Tools(client).with_options(timeout=1)
    assert_type(await tools.book(guest=Guest(full_name="Ada")), list[float])
    assert_type(SyncTools(blocking).wide(class_="a"), CallToolResult)
    await tools.book()  # type: ignore[call-arg]
    await tools.book(guest={"fullName": "Ada"})  # type: ignore[arg-type]
    await tools.book(guest=Guest(ful_name="Ada"))  # type: ignore[call-arg]
    tools.with_options(timeuot=1)  # type: ignore[call-arg]
"""


def write_for_mypy(folder):
    """A client and its caller, for the one run of mypy in `tests/models/test_typing.py`. Returns their paths."""
    prices = {"type": "array", "items": {"type": "number", "minimum": 0}}
    build(folder, *ODD_TOOLS, tool("book", fields("guest", guest=fields(fullName=STRING)), outputSchema=prices))
    (folder / "out_usage.py").write_text(USAGE)
    return folder / "out", folder / "out_usage.py"


def test_generating_again_replaces_only_what_was_generated(tmp_path):
    build(tmp_path, tool("old"))
    (tmp_path / "out/mine.py").write_text("x = 1")
    package, _ = build(tmp_path, tool("newer"))
    assert (hasattr(package.Tools, "old"), (tmp_path / "out/mine.py").read_text()) == (False, "x = 1")
    (tmp_path / "out/tools.py").write_text("# Edited")
    assert "was edited since it was generated" in generate(tmp_path / "tools.json", tmp_path / "out").stderr


def test_a_live_server_is_a_source(tmp_path):
    source = "from mcpmint import Server\napp = Server('s')\n@app.tool\ndef add(a: int) -> int: ...\n"
    (tmp_path / "server.py").write_text(source)
    assert generate(tmp_path / "server.py", tmp_path / "out").exit_code == 0
    assert str(inspect.signature(import_folder(tmp_path / "out").Tools.add)) == "(self, *, a: int) -> int"


@pytest.mark.parametrize(
    ("tools", "options", "message"), [([], [], "has no tools"), ([tool("a")], ["--root", "A"], "a schema file")]
)
def test_a_refusal_writes_nothing(tmp_path, tools, options, message):
    (tmp_path / "tools.json").write_text(json.dumps({"tools": tools}))
    result = generate(tmp_path / "tools.json", tmp_path / "out", *options)
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (2, True, False)
