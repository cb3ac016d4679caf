"""Next revisions of the kinds that the roadmap foresees, made by editing the distilled form of the last pinned one."""

import copy
from functools import cache

from mcpmint_codegen import overlay
from mcpmint_codegen.diff import diff
from mcpmint_codegen.rules import apply_rules
from mcpmint_codegen.spec import ref, ref_name
from tests.diff.helpers import E, editable, load

TEXT = {"type": "string"}
LISTS = ("ListPrompts", "ListResources", "ListResourceTemplates", "ListTools")


def shape(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def tag(value):
    return {"type": "string", "const": value}


def may_answer(types, stem, result):
    answer = types[f"{stem}ResultResponse"]["properties"]
    answer["result"] = {"anyOf": [*answer["result"].get("anyOf", [answer["result"]]), ref(result)]}


def tasks_in_core(types):
    extension = copy.deepcopy(load("ext-tasks"))
    types |= {name: schema for name, schema in extension.definitions.items() if name not in types}
    for row in extension.methods.values():
        types[row.senders[0].title() + row.kind.title()]["anyOf"].append(ref(row.message))
    may_answer(types, "CallTool", "CreateTaskResult")
    types["ResultType"]["x-known-values"].append("task")


def etags(types):
    types["NotModifiedResult"] = shape(["resultType"], resultType=tag("not_modified"))
    types["ResultType"]["x-known-values"].append("not_modified")
    types["PaginatedRequestParams"]["properties"]["ifNoneMatch"] = TEXT
    for stem in LISTS:
        types[f"{stem}Result"]["properties"]["etag"] = TEXT
        may_answer(types, stem, "NotModifiedResult")


def unlisted_result(types):
    types["RedirectResult"] = shape(["resultType"], resultType=tag("redirect"), to=TEXT)


def structured_block(types):
    del types["CallToolResult"]["properties"]["structuredContent"]
    types["StructuredContent"] = shape(["type", "data"], type=tag("structured"), data={})
    types["ContentBlock"]["anyOf"].append(ref("StructuredContent"))


def error_object(types):
    result = types["CallToolResult"]
    del result["properties"]["isError"]
    result["properties"]["error"] = shape(["message"], message=TEXT)
    result["required"].remove("content")


def result_union(types):
    text, structured = copy.deepcopy(types["CallToolResult"]), copy.deepcopy(types["CallToolResult"])
    del text["properties"]["structuredContent"], structured["properties"]["content"]
    structured["required"] = ["resultType", "structuredContent"]
    types.update(TextResult=text, StructuredResult=structured)
    types["CallToolResult"] = {"anyOf": [ref("TextResult"), ref("StructuredResult")]}


def tagged_result_union(types):
    result_union(types)
    types["TextResult"]["properties"]["resultType"] = tag("complete")
    types["StructuredResult"]["properties"]["resultType"] = tag("structured")


def two_results(types):
    """The same union, written into the response, with no name of its own."""
    result_union(types)
    del types["CallToolResult"]
    for union in (types["CallToolResultResponse"]["properties"]["result"], types["ServerResult"]):
        union["anyOf"].remove(ref("CallToolResult"))
        union["anyOf"][:0] = [ref("StructuredResult"), ref("TextResult")]


def features_removed(types):
    gone = {"CreateMessageRequest", "CreateMessageResult", "ListRootsRequest", "ListRootsResult"}
    gone.add("LoggingMessageNotification")
    for name in gone:
        del types[name]
    for union in ("InputRequest", "InputResponse", "ServerNotification"):
        types[union]["anyOf"] = [arm for arm in types[union]["anyOf"] if ref_name(arm) not in gone]
    del types["ClientCapabilities"]["properties"]["roots"], types["ClientCapabilities"]["properties"]["sampling"]
    del types["ServerCapabilities"]["properties"]["logging"]
    del types["RequestMetaObject"]["properties"]["io.modelcontextprotocol/logLevel"]


def deprecated_values_removed(types):
    field = types["CreateMessageRequestParams"]["properties"]["includeContext"]
    field["enum"] = ["none"]
    del field["x-deprecated-values"]


def bounds(types):
    types["Cursor"]["maxLength"] = 512
    types["Icon"]["properties"]["src"]["pattern"] = "^https:"
    types["ListToolsResult"]["properties"]["tools"]["maxItems"] = 200


EDITS = [tasks_in_core, etags, unlisted_result, structured_block, error_object, result_union, tagged_result_union]
EDITS += [two_results, features_removed, deprecated_values_removed, bounds]


@cache
def revision(edit):
    spec = editable(E)
    edit(spec.definitions)
    return apply_rules(spec, overlay.load(), E)


@cache
def next_report(edit):
    return diff(load(E), revision(edit))
