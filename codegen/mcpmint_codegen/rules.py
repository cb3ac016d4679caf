"""Derives a spec's method table and traits from its definitions, by rule and by the overlay.

`messages` finds each method's name, kind, senders and params. These are the rules for the other columns:

- The result of `XRequest` is that of `XResultResponse`, or else `XResult`, or else `EmptyResult`.
- The capability is the method's first two segments in camelCase, or else its first, if the owner's capabilities have
  that. The owner is the receiver of a request, and the sender of a notification.
- A `task` param makes a method taskable, and needs `tasks.requests.<method>` where that exists.
- A method is paginated if it has a string `cursor` and `nextCursor`, and cacheable if it has `ttlMs` and `cacheScope`.
- A method asks if `InputRequiredResult` is among its results.

A trait comes from the schema where that shows it, as `initialize` shows a handshake, and otherwise from the overlay.
"""

import re
from dataclasses import replace

from .messages import Message, find_messages
from .overlay import Overlay
from .spec import META_PREFIX, Gate, MethodRow, Spec, Traits, copied, ref_name

_OTHER_SIDE = {"client": "server", "server": "client"}
_CORE_RESULT_TYPES = ("complete", "input_required")


def apply_rules(spec: Spec, overlay: Overlay, as_of: str) -> Spec:
    """The spec with its patches, methods and traits. `as_of` is the revision whose overlay traits apply.

    Only the definitions are read, so a distilled file can be brought up to date without its source.
    """
    spec = replace(spec, definitions=copied(spec.definitions))
    for patch in overlay.patches:
        if patch.fits(spec):
            target = spec.definitions[patch.definition]["properties"][patch.property]
            for keyword in patch.unset:
                target.pop(keyword, None)
            target.update(patch.set)
    # A method that has both an embedded and a direct message gets the row of the direct one, which sorts last.
    messages = sorted(find_messages(spec.definitions), key=lambda message: (message.method, not message.embedded))
    spec = replace(spec, methods={message.method: _row(spec, message) for message in messages})
    spec = replace(spec, methods={name: _with_overlay(row, spec, overlay) for name, row in spec.methods.items()})
    spec = replace(spec, methods={name: _with_invalidated(row, spec) for name, row in spec.methods.items()})
    if spec.extension:
        return replace(spec, extension=replace(spec.extension, results=_added_results(spec)))
    return replace(spec, traits=_traits(spec, overlay, as_of))


def _row(spec: Spec, message: Message) -> MethodRow:
    definition = spec.definitions[message.definition]
    params = ref_name(definition["properties"]["params"]) or ""
    row = MethodRow(
        name=message.method,
        kind=message.kind,
        senders=message.senders,
        message=message.definition,
        params=params,
        result=None,
        owner="sender" if message.kind == "notification" else "receiver",
        embedded=message.embedded,
        deprecated=definition.get("deprecated", False),
    )
    row = replace(row, capability=_capability(spec, row))
    if row.kind == "notification":
        return row
    result, *others = _results(spec, row.message)

    def has(name: str, *keys: str) -> bool:
        return all(spec.field_at(name, key) is not None for key in keys)

    cursors = (spec.field_at(params, "cursor"), spec.field_at(result, "nextCursor"))
    paginated = all(spec.resolve(cursor or {}).get("type") == "string" for cursor in cursors)
    task_capability = ".".join(["tasks", "requests", *_segments(row.name)])
    gated = has(params, "task") and any(has(side, task_capability) for side in _owners(row))
    return replace(
        row,
        result=result,
        other_results=tuple(others),
        gates=(Gate("task", None, task_capability),) if gated else _filter_gates(spec, row),
        paginated=paginated,
        items=_items(spec, result) if paginated else None,
        cacheable=has(result, "ttlMs", "cacheScope"),
        asks="InputRequiredResult" in others,
        taskable=has(params, "task"),
    )


def _filter_gates(spec: Spec, row: MethodRow) -> tuple[Gate, ...]:
    """A filter such as `notifications.toolsListChanged` needs the capability of the notification that it asks for."""
    filters = spec.resolve(spec.field_at(row.params, "notifications") or {}).get("properties", {})
    wanted = {key: key.removesuffix("ListChanged") + ".listChanged" for key in filters}
    return tuple(
        Gate(f"notifications.{key}", None, capability)
        for key, capability in wanted.items()
        if any(spec.field_at(owner, capability) is not None for owner in _owners(row))
    )


def _results(spec: Spec, message: str) -> list[str]:
    stem = message.removesuffix("Request")
    if response := spec.field_at(f"{stem}ResultResponse", "result"):
        names = [name for arm in response.get("anyOf", [response]) if (name := ref_name(arm))]
        if names:
            return sorted(names, key=lambda name: (name != f"{stem}Result", name == "InputRequiredResult"))
    own = f"{stem}Result"
    return [own if own in spec.definitions and "x-imported" not in spec.definitions[own] else "EmptyResult"]


def _items(spec: Spec, result: str) -> str | None:
    """The key of a paginated result's items: its first required list, or else its first list."""
    shape = spec.arms(spec.definitions[result])[0]
    lists = [key for key, schema in shape.get("properties", {}).items() if spec.resolve(schema).get("type") == "array"]
    return min(lists, key=lambda key: key not in shape.get("required", ()), default=None)


def _segments(method: str) -> list[str]:
    segments = method.removeprefix("notifications/").split("/")
    return [re.sub(r"[_-](.)", lambda match: match[1].upper(), segment) for segment in segments]


def _owners(row: MethodRow) -> list[str]:
    sides = row.senders if row.owner == "sender" else [_OTHER_SIDE[side] for side in row.senders]
    return [f"{side.title()}Capabilities" for side in sides]


def _capability(spec: Spec, row: MethodRow) -> str | None:
    if spec.extension:
        return f"extensions.{spec.extension.id}"
    for length in (2, 1):
        path = ".".join(_segments(row.name)[:length])
        if any(spec.field_at(owner, path) is not None for owner in _owners(row)):
            return path
    return None


def _with_overlay(row: MethodRow, spec: Spec, overlay: Overlay) -> MethodRow:
    for entry in overlay.capabilities:
        if entry.method == row.name and entry.fits(spec):
            row = replace(row, capability=entry.capability, owner=entry.owner or row.owner)
    for gate in overlay.gates:
        if gate.method == row.name and gate.fits(spec):
            values = None if gate.values is None else (*gate.values, *([None] if gate.or_absent else []))
            row = replace(row, gates=(*row.gates, Gate(gate.param, values, gate.capability)))
    for name_field in overlay.name_fields:
        if name_field.method == row.name and name_field.fits(spec):
            row = replace(row, name_field=name_field.param)
    for declared in overlay.declared_by:
        if declared.fits(spec):
            row = replace(row, declared_by=declared.side)
    for other in overlay.other_results:
        if row.result and spec.field_at(row.params, other.param) is not None and other.fits(spec):
            row = replace(row, other_results=tuple(dict.fromkeys((*row.other_results, other.result))))
            if tag := result_type(spec, other.result):
                row = replace(row, requested_results=(*row.requested_results, (tag, other.param, other.result)))
    return row


def _with_invalidated(row: MethodRow, spec: Spec) -> MethodRow:
    """Adds the methods whose cached results a notification invalidates.

    `listChanged` invalidates the whole feature; any other, the methods that take one of its required params.
    """
    feature, _, flag = (row.capability or "").partition(".")
    if row.kind != "notification" or spec.extension or not flag:
        return row
    subject = spec.definitions[row.params].get("required", ())
    stale = [
        other.name
        for other in spec.methods.values()
        if other.capability == feature and (other.paginated or other.cacheable)
        if flag == "listChanged" or any(spec.field_at(other.params, key) is not None for key in subject)
    ]
    return replace(row, invalidates=tuple(stale))


def result_type(spec: Spec, definition: str) -> str | None:
    """The constant `resultType` of a definition, if it has one."""
    arms = spec.arms(spec.definitions[definition])
    values: set[str | None] = {arm.get("properties", {}).get("resultType", {}).get("const") for arm in arms}
    return values.pop() if len(values) == 1 else None


def _added_results(spec: Spec) -> dict[str, str]:
    found = {}
    for name, definition in spec.definitions.items():
        value = result_type(spec, name)
        # A union comes after its arms, and so stands for them.
        if value and value not in _CORE_RESULT_TYPES and "x-imported" not in definition:
            found[value] = name
    return found


def _traits(spec: Spec, overlay: Overlay, as_of: str) -> Traits:
    def reserves(holder: str, key: str) -> bool:
        return META_PREFIX + key in spec.resolve(spec.field_at(holder, "_meta") or {}).get("properties", {})

    requests = [row for row in spec.methods.values() if row.kind == "request"]
    traits = Traits(
        handshake="initialize" in spec.methods,
        request_terms=reserves("RequestParams", "protocolVersion"),
        server_requests=any("server" in row.senders and not row.embedded for row in requests),
        result_types=spec.field_at("Result", "resultType") is not None,
        result_server_info=reserves("Result", "serverInfo"),
        listen_streams="subscriptions/listen" in spec.methods,
        batches="JSONRPCBatchRequest" in spec.definitions,
        implied={entry.capability: entry.means for entry in overlay.implied if entry.fits(spec)},
    )
    for entry in sorted(overlay.traits, key=lambda entry: entry.since):
        if entry.since <= as_of and hasattr(traits, entry.name):
            traits = replace(traits, **{entry.name: entry.value})  # type: ignore[arg-type]
    return traits
