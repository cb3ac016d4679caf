"""The verdict on a message is jsonschema's against the distilled schema, and no input makes the check fail."""

import json
import random

import pytest
from jsonschema import Draft202012Validator

import mcpmint
from mcpmint.transcripts.models import models_of
from mcpmint.transcripts.nodes import has_fault
from mcpmint.transcripts.report import RULES
from mcpmint_codegen import sources
from mcpmint_codegen.spec import ref
from mcpmint_types import REVISIONS
from tests.check.talk import DONE, discovery, handshake, result, stateless
from tests.check.test_rules import CLEAN, TRIPS
from tests.drift.agreement import WRONG, cases
from tests.shaping.samples import SPECS, sample


def mutated(value, rng):
    """One part, at any depth, is dropped or replaced; by null more often than by anything else."""
    if isinstance(value, dict) and value and rng.random() < 0.9:
        key = rng.choice(list(value))
        if rng.random() < 0.2:
            return {k: v for k, v in value.items() if k != key}
        return value | {key: mutated(value[key], rng)}
    if isinstance(value, list) and value and rng.random() < 0.9:
        index = rng.randrange(len(value))
        return [*value[:index], mutated(value[index], rng), *value[index + 1 :]]
    return None if rng.random() < 0.3 else rng.choice(WRONG)


def judge_of(spec):
    root = Draft202012Validator({"$defs": spec.definitions})
    return lambda name, value: root.evolve(schema=ref(name)).is_valid(value)


def breaks_schema(messages, line, **options):
    findings = mcpmint.check(messages, **options).findings
    return any(f.line == line and f.rule in ("schema", "other-revision") for f in findings)


@pytest.mark.parametrize("revision", REVISIONS)
def test_every_definition_agrees_with_jsonschema(revision):
    spec, models, rng = SPECS[revision], models_of(revision), random.Random(1)
    is_valid = judge_of(spec)
    for name, schema in spec.definitions.items():
        node = models.named(name)
        for value in cases(spec, schema, rng):
            if value is None or rng.random() < 0.4:
                node.check(value, (), problems := [])
                assert has_fault(problems) != is_valid(name, value), (name, value, problems)


@pytest.mark.parametrize("source", [*REVISIONS, "ext-tasks"])
def test_whole_messages_agree_with_jsonschema(source):
    spec, rng, verdicts = sources.committed(source), random.Random(2), []
    is_valid = judge_of(spec)
    opening = handshake(source) if spec.traits.handshake else discovery()
    for row in (row for row in spec.methods.values() if not row.embedded and row.name != "initialize"):
        for _ in range(12):
            call = sample(spec, ref(row.message), rng) | ({"id": 77} if row.kind == "request" else {})
            changed = call | {"params": mutated(call.get("params", {}), rng)}
            verdicts.append(is_valid(row.message, changed))
            assert breaks_schema([*opening, changed], len(opening) + 1) != verdicts[-1], changed
            if row.result:
                body = mutated(sample(spec, ref(row.result), rng), rng)
                if isinstance(body, dict) and isinstance(body.get("resultType"), str):
                    body |= DONE
                asked = call if spec.traits.handshake else stateless(77, row.name)
                verdicts.append(is_valid(row.result, body))
                assert breaks_schema([*opening, asked, result(77, body)], len(opening) + 2) != verdicts[-1], (
                    row.name,
                    body,
                )
    assert 0.1 < sum(verdicts) / len(verdicts) < 0.9


def test_no_conversation_makes_the_check_itself_fail():
    rng = random.Random(3)
    talks = [*CLEAN.values(), *(messages for *_, messages in TRIPS)]
    for _ in range(3000):
        messages = [*rng.choice(talks), *rng.choice(talks)[2:]]
        for _ in range(rng.randrange(1, 5)):
            messages = (
                mutated(messages, random.Random(rng.random()))
                if rng.random() < 0.8
                else rng.sample(messages, len(messages))
            )
            messages = messages if isinstance(messages, list) else rng.choice(talks)
        report = mcpmint.check(messages, revision=rng.choice([None, None, *REVISIONS]))
        assert {finding["rule"] for finding in json.loads(json.dumps(report.to_json()))["findings"]} <= set(RULES)
