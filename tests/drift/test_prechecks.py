"""A precheck takes no params that the merged model refuses, and takes those that clients send."""

import random

import pytest

from mcpmint.protocol.tables import precheck
from mcpmint_codegen.merge import merge
from mcpmint_codegen.spec import ref
from mcpmint_types import LATEST, META_CLIENT_CAPABILITIES, META_CLIENT_INFO, METHODS, REVISIONS, ext_tasks, revision
from mcpmint_types._prechecks import PARAMS
from tests.drift.agreement import WRONG, accepts, adapter
from tests.pinned import SERVED
from tests.shaping.samples import sample

MERGED = merge(SERVED).spec
ODD = [*WRONG, float("inf"), 10**400]


def precheck_of(name):
    served = next(each for each in map(revision, REVISIONS) if name in each.methods)
    return precheck(served.methods[name], served)


def spoiled(value):
    """The value with each of its parts in turn left out, or replaced by every odd value."""
    yield from ODD
    if isinstance(value, dict):
        for key, part in value.items():
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: each} for each in spoiled(part))
    elif isinstance(value, list) and value:
        yield from ([*value[:-1], each] for each in spoiled(value[-1]))


@pytest.mark.parametrize("name", PARAMS)
def test_what_passes_is_valid_for_the_model(name):
    passes, model, rng = precheck_of(name), adapter(METHODS[name].params), random.Random(name)
    samples = [sample(MERGED, ref(MERGED.methods[name].params), rng) for _ in range(12)]
    passed = [value for each in samples for value in (each, *spoiled(each)) if passes(value)]
    assert [value for value in passed if not accepts(model, value)] == []
    assert passed or name == "completion/complete"  # Its `ref` is a union of objects.


def test_a_call_of_a_client_with_every_kind_of_capability_passes():
    capabilities = {
        "roots": {"listChanged": True},
        "elicitation": {"form": {}, "url": {}},
        "experimental": {"vendor": {"deep": [[{}]]}},
        "extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}},
    }
    info = {"name": "host", "version": "1", "websiteUrl": "https://example.com", "icons": [{"src": "data:,"}]}
    meta = {META_CLIENT_CAPABILITIES: capabilities, META_CLIENT_INFO: info, "progressToken": 7, "vendor/id": "a"}
    assert precheck_of("tools/call")({"name": "find", "arguments": {"where": {"id": [1]}}, "_meta": meta})


def test_an_extension_s_method_with_a_core_method_s_name_has_no_precheck():
    assert precheck_of("tasks/get")({"taskId": "a"})
    assert not precheck(ext_tasks.METHODS["tasks/get"], revision(LATEST))({"taskId": "a"})
