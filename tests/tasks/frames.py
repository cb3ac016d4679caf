"""The oracle: each recorded frame against the distilled schema of its revision or extension, by jsonschema."""

import json
from functools import cache
from importlib.resources import files

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

VERSION = "io.modelcontextprotocol/protocolVersion"
TERMS = {"_meta": {VERSION: "", "io.modelcontextprotocol/clientCapabilities": {}}}


@cache
def distilled(name):
    return json.loads(files("mcpmint_schemas").joinpath(f"{name}.json").read_bytes())


def conform(spec, name, value):
    validator = Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": spec["$defs"]})
    error = best_match(validator.iter_errors(value))
    assert error is None, f"Not a {name}, at {error.json_path}: {error.message[:300]}\n{value!r:.1000}"


def messages(recorder, method=None):
    found = [json.loads(line)["message"] for line in recorder.lines]
    return [message for message in found if method in (None, message.get("method"))]


def check(recorder, extension=None):
    """Returns how many frames there were."""
    extension = extension or distilled("ext-tasks")
    revisions, asked = {}, {}
    for record in map(json.loads, recorder.lines):
        message, connection, sender = record["message"], record["connection"], record["direction"][:6]
        if "method" in message:
            params = message.get("params", {})
            stated = params.get("protocolVersion") or params.get("_meta", {}).get(VERSION)
            core = distilled(revisions.setdefault(connection, stated))
            spec = core if message["method"] in core["methods"] else extension
            row = spec["methods"][message["method"]]
            assert sender in row["senders"], message
            # An extension's schema has the stateless era's `_meta` and `resultType`, which a handshake does without.
            terms = TERMS if spec is extension and core["traits"]["handshake"] and "id" in message else None
            conform(spec, row["message"], {**message, "params": {**terms, **params}} if terms else message)
            asked[connection, sender, message.get("id")] = core, spec, row, params
        elif "result" in message:
            other = "client" if sender == "server" else "server"
            _check_result(message["result"], extension, *asked[connection, other, message["id"]])
        else:
            assert type(message["error"]["code"]) is int
    return len(recorder.lines)


def _check_result(result, extension, core, spec, row, params):
    kind = result.get("resultType")
    assert (kind is None) == core["traits"]["handshake"], result
    if kind == "input_required":
        conform(core, "InputRequiredResult", result)
    elif kind not in (None, "complete"):
        conform(extension, extension["extension"]["results"][kind], result)
    elif "task" in params and "task" in result:
        conform(core, "CreateTaskResult", result)
    else:
        conform(spec, row["result"], {"resultType": "complete", **result} if spec is extension else result)
    if row["result"] == "GetTaskPayloadResult":
        conform(core, "CallToolResult", result)
    elif row["result"] == "GetTaskResult" and "result" in result:
        conform(core, "CallToolResult", result["result"])
