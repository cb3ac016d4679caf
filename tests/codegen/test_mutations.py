"""Seeded edits to a schema.ts: each gives one CodegenError, or a package whose models build."""

import random
import re
from pathlib import Path

import pytest

from mcpmint_codegen import sources
from mcpmint_codegen.diff import summarise
from mcpmint_codegen.distil import distil_unpinned
from mcpmint_codegen.errors import CodegenError
from mcpmint_codegen.render import render_standalone
from mcpmint_codegen.spec import Source
from mcpmint_codegen.standalone import write_package
from tests.codegen.project import NEXT_SCHEMA
from tests.drift import agreement
from tests.models.packages import import_folder

PINNED = sources.pinned()
TEXTS = {"next": NEXT_SCHEMA, "odd": (Path(__file__).parents[1] / "models/odd.ts").read_text(encoding="utf-8")}
TYPES = ["never", "unknown", "null", "number", "object", "{}", "true", "-1.5", '""', "never[]", "(1|1)", "undefined"]
NAMES = ["method", "params", "result", "cursor", "_meta", "type", "resultType", "Result", "JSONRPCRequest", "self"]
TAGS = ["minimum 1", "maxItems 2", "minLength -1", "deprecated", "TJS-type number"]
ROUNDS, RENDERED = 150, 8


def mutated(text, rng):
    tokens = re.findall(r'"(?:[^"\\\n]|\\.)*"|[\w$]+|\s+|.', text)
    words = [index for index, token in enumerate(tokens) if re.match(r'[\w"]', token)]
    uses = [index for index in words if tokens[index - 2] in (":", "|", "=")]
    declared = re.findall(r"(?:interface|type) (\w+)", text)
    for _ in range(rng.randint(1, 2)):
        use, anywhere = rng.choice(uses), rng.randrange(len(tokens))
        index, token = rng.choice(
            [
                (use, rng.choice(TYPES)),
                (use, rng.choice(declared)),
                (use, f"{tokens[use]} {rng.choice('|&')} {rng.choice(TYPES + declared)}"),
                (use, f"Omit<{rng.choice(declared)}, '{rng.choice(NAMES)}'>"),
                (use - 3, f"/** @{rng.choice(TAGS)} */ {tokens[use - 3]}"),
                (rng.choice(words), rng.choice(NAMES)),
                (anywhere, rng.choice(["", *tokens])),
            ]
        )
        tokens[index] = token
    return "".join(tokens)


def read(text):
    return distil_unpinned(text.encode(), "schema.ts", "draft", Source(), PINNED)


@pytest.mark.parametrize("name", TEXTS)
def test_an_edit_is_read_or_refused(name, tmp_path):
    rng, specs = random.Random(name), []
    for _ in range(ROUNDS):
        try:
            specs.append(read(mutated(TEXTS[name], rng)))
        except CodegenError as error:
            assert re.match(r"schema\.ts(:\d+)?: ", str(error))
    assert RENDERED < len(specs) < ROUNDS

    for number, spec in enumerate(specs[:RENDERED]):
        assert "draft" in summarise(read(TEXTS[name]), spec)
        write_package(render_standalone(spec, PINNED), tmp_path / str(number))
        package = import_folder(tmp_path / str(number))
        for model in (getattr(package, each) for each in package.__all__):
            if isinstance(model, type) and issubclass(model, package.Model):
                assert not agreement.accepts(agreement.adapter(model), "text")
