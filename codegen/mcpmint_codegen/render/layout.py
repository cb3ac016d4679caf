"""Splits the definitions into modules, so that using one type loads only its neighbours and what it refers to."""

import re

from ..casing import snake
from ..spec import Schema, Spec, referred_names
from .hoist import Definition
from .inherit import bases_first
from .text import identifier

# Each module takes the names that match, and whatever they refer to that no earlier module took. So a module imports
# only earlier ones. These patterns decide where a type lives and nothing else.
BEFORE_FEATURES = {
    "common": "(Request|Notification|PaginatedRequest)Params|(Empty)?Result|RequestId|Role|TaskMetadata|Implementation",
    "bases": "JSONRPC(Request|Notification)|Paginated(Request|Result)|CacheableResult|TaskAugmentedRequestParams",
    "capabilities": "(Client|Server)Capabilities",
    "content": "ContentBlock|(Text|Image|Audio)Content|EmbeddedResource",
    "answers": "InputResponses|InputResponseRequestParams",
}
AFTER_FEATURES = {
    "questions": "InputRequests|InputRequiredResult",
    "jsonrpc": "JSONRPC.*",
    "errors": ".*Error",
    "responses": ".*Response",
    "unions": "(Client|Server)(Request|Notification|Result)",
    "other": ".*",
}
CORE = "core"
"""The module through which an extension's package offers the core types that it uses."""


def references(schema: Schema) -> list[str]:
    return [*schema.get("x-bases", ()), *referred_names(schema)]


def layout(spec: Spec, definitions: dict[str, Definition], only_module: str | None = None) -> dict[str, list[str]]:
    """The names in each module. A name comes after its bases and, but for cycles, after those it refers to."""
    placed: set[str] = set()

    def closure(roots: list[str]) -> list[str]:
        found = []
        pending = [(name, False) for name in reversed(roots)]
        while pending:
            name, is_ready = pending.pop()
            if is_ready:
                found.append(name)
            elif name in definitions and name not in placed:
                placed.add(name)
                pending += [(name, True), *((inner, False) for inner in reversed(references(definitions[name].schema)))]
        return bases_first(found, {name: definitions[name].schema.get("x-bases", []) for name in found})

    def matching(patterns: dict[str, str]) -> dict[str, list[str]]:
        return {
            module: [name for name in spec.definitions if re.fullmatch(pattern, name)]
            for module, pattern in patterns.items()
        }

    if only_module:
        return {only_module: closure(list(spec.definitions))}
    roots = matching(BEFORE_FEATURES) | _features(spec) | matching(AFTER_FEATURES)
    return {module: names for module, starts in roots.items() if (names := closure(starts))}


def _features(spec: Spec) -> dict[str, list[str]]:
    """The types of each group of methods. Groups that clients call come first, since the others build on them."""
    features: dict[str, list[str]] = {}
    for row in sorted(
        spec.methods.values(), key=lambda row: (row.kind != "request", "server" in row.senders, row.name)
    ):
        group = row.name.removeprefix("notifications/").partition("/")[0]
        feature = identifier(snake(group), {*BEFORE_FEATURES, *AFTER_FEATURES, CORE}, "methods")
        features.setdefault(feature, []).extend(filter(None, (row.params, row.message, row.result)))
    return features
