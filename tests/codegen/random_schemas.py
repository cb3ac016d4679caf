"""Seeded JSON Schemas and values, drawn from so few keys and scalars that each keyword often decides the verdict."""

KEYS = ["a", "b", "kind", "x-1"]
SCALARS = [None, True, False, 0, 1, 2, 3, 2.0, -1, 1.5, "", "a", "b", "ab", "x-1"]
TYPES = ["object", "object", "object", "array", "string", "integer", "number", "boolean", "null"]
PATTERNS = ["^a", "b$", "^(?!a).", "^x-[0-9]+$", "^.{2}"]


def value(rng, depth=2):
    kind = rng.random() if depth else 1
    if kind < 0.45:
        return {key: value(rng, depth - 1) for key in rng.sample(KEYS, rng.randint(0, 3))}
    if kind < 0.65:
        return [value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return rng.choice(SCALARS)


def document(rng, count, is_draft7):
    """Definitions `T0`, `T1` and so on. A reference about the same value leads back, so that no check is endless."""
    group = "definitions" if is_draft7 else "$defs"

    def schema(index, depth, is_nested):
        if rng.random() < 0.06:
            return rng.random() < 0.6
        result = {"type": rng.choice(TYPES)} if rng.random() < 0.6 else {}

        def same():
            return schema(index, depth - 1, is_nested)

        def inner():
            return schema(index, depth - 1, True)

        def some(make, least=1):
            return [make() for _ in range(rng.randint(least, 3))]

        def keys():
            return rng.sample(KEYS, rng.randint(1, 2))

        def tagged():
            fields = {"kind": {"const": rng.choice(["a", "b", "ab", 1])}, "a": inner()}
            return {"type": "object", "properties": fields, "required": keys()}

        def reference():
            targets = range(max(0, index - 3), min(count, index + 2) if is_nested else index)
            return {"$ref": f"#/{group}/T{rng.choice(targets)}"} if targets else {}

        def bound(*names):
            return lambda: {rng.choice(names): rng.randint(0, 3)}

        by_type = {
            "number": [
                bound("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
                lambda: {"multipleOf": rng.choice([0.5, 2])},
            ],
            "string": [bound("minLength", "maxLength"), lambda: {"pattern": rng.choice(PATTERNS)}],
            "array": [bound("minItems", "maxItems"), lambda: {"uniqueItems": rng.random() < 0.8}],
            "object": [
                bound("minProperties", "maxProperties"),
                lambda: {"required": keys()},
                lambda: {"additionalProperties": False},
                lambda: {"dependencies" if is_draft7 else "dependentRequired": {rng.choice(KEYS): keys()}},
            ],
            None: [
                reference,
                reference,
                lambda: {"type": rng.sample(TYPES[2:], 2)},
                lambda: rng.choice([{"const": value(rng, 1)}, {"enum": [rng.choice(SCALARS), [value(rng, 0)], "c"]}]),
            ],
        }
        if depth:
            prefix, rest = ("items", "additionalItems") if is_draft7 else ("prefixItems", "items")
            by_type["array"] += [
                lambda: {"items": inner()},
                lambda: {prefix: some(inner), rest: inner()},
                lambda: {prefix: [inner(), inner()], rest: False, "minItems": 2},
                lambda: {"contains": inner()} | bound("minContains", "maxContains")(),
            ]
            by_type["object"] += [
                *[lambda: {"properties": {key: inner() for key in keys()}}] * 5,
                lambda: {"additionalProperties": inner()},
                lambda: {"patternProperties": {rng.choice(PATTERNS): inner()}},
                lambda: {"propertyNames": {"pattern": rng.choice(PATTERNS)}},
                lambda: {"dependencies" if is_draft7 else "dependentSchemas": {rng.choice(KEYS): same()}},
            ]
            by_type[None] += [
                *[lambda: {rng.choice(["allOf", "anyOf", "oneOf"]): some(same)}] * 3,
                lambda: {rng.choice(["anyOf", "oneOf"]): some(tagged, 2)},
                lambda: {"not": same()},
                lambda: {"if": same(), rng.choice(["then", "else"]): same()},
            ]
        by_type["integer"] = by_type["number"]
        for _ in range(rng.randint(0, 3)):
            kind = rng.choice([result.get("type"), result.get("type"), None, rng.choice(TYPES)])
            result |= rng.choice(by_type.get(str(kind), by_type[None]))()
        return result

    dialect = "http://json-schema.org/draft-07/schema#" if is_draft7 else "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, group: {f"T{index}": schema(index, 2, False) for index in range(count)}}
