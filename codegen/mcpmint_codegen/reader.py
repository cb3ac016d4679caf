"""Reads the TypeScript of a schema.ts or a .d.ts file into JSON Schemas that still have their type operators.

`extends` and `&` become `allOf`, `typeof` becomes `x-constant`, and `Pick`, `Record` and the like become `x-operator`;
`flatten` resolves them. Anything that is not understood stops the run, since a guess would become a wrong model.
"""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

from .jsdoc import documented, with_numbers_as
from .module import MAX_DEPTH, Module, decode, placeholder
from .spec import Constant, Schema, ref

ENVELOPE = "JSONRPCRequest"
"""A file that defines this is a revision of the core spec."""

UNDEFINED = "x-undefined"
"""Marks a type that includes `undefined`. JSON has no such value, so a property of this type may be absent."""

_PRIMITIVES: dict[str, Schema] = {
    "string": {"type": "string"},
    "boolean": {"type": "boolean"},
    "object": {"type": "object", "additionalProperties": {}},
    "unknown": {},
    "any": {},
    "never": {"not": {}},
    "undefined": {"not": {}, UNDEFINED: True},
    "null": {"type": "null"},
}
_OPERATORS = {"Partial": 1, "Required": 1, "NonNullable": 1, "Pick": 2, "Omit": 2, "Record": 2}
"""The generic types that `flatten` evaluates, with the number of arguments that each takes."""

_EXTENSION_ID = re.compile(r"(?:@extension|Extension Identifier:)[ \t]+`?([^\s`*]+)", re.IGNORECASE)


class _UnsupportedConstruct(Exception):
    """Abandons a construct whose problem has been reported."""


def read(data: bytes, origin: str) -> Module:
    """The module, with its problems still to be checked. Only syntax errors are raised at once."""
    parser = Parser(Language(tree_sitter_typescript.language_typescript()))
    root = parser.parse(decode(data, origin).encode()).root_node
    module = Module(origin)
    reader = _TypeScriptReader(module, is_core=any(_name(_declaration(node)) == ENVELOPE for node in _parts(root)))
    for node in _parts(root):
        reader.statement(node)
    if root.has_error:
        reader.check_syntax(root)
        module.check()
    if found := _EXTENSION_ID.search("\n".join(_text(node) for node in root.children if node.type == "comment")):
        module.extension_id = found[1]
    return module


def _declaration(node: Node) -> Node:
    """A statement without its `export` and `declare`."""
    node = node.child_by_field_name("declaration") or node
    return _parts(node)[0] if node.type == "ambient_declaration" and _parts(node) else node


def _only_lists_names(export: Node) -> bool:
    """Whether it is `export { A, B }`, with no other name and no other file."""
    parts = _parts(export)
    is_list = [part.type for part in parts] == ["export_clause"]
    return is_list and not any(name.child_by_field_name("alias") for name in _parts(parts[0]))


def _name(node: Node) -> str:
    name = node.child_by_field_name("name")
    return _text(name) if name else ""


def _text(node: Node) -> str:
    return (node.text or b"").decode()


def _parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _line(node: Node) -> int:
    return node.start_point[0] + 1


def _jsdoc(node: Node) -> str:
    """The text of the JSDoc before a node. Other comments may sit between the two."""
    previous = node.prev_sibling
    while previous is not None and previous.type == "comment":
        if (comment := _text(previous)).startswith("/**"):
            return re.sub(r"(?m)^[ \t]*\* ?", "", comment[3:-2]).strip()
        previous = previous.prev_sibling
    return ""


class _TypeScriptReader:
    def __init__(self, module: Module, is_core: bool) -> None:
        self.module = module
        self.interfaces: set[str] = set()
        self.depth = 0
        # The core spec builds its schema.json with `number` as an integer. Elsewhere it means what TypeScript says.
        self.primitives = _PRIMITIVES | {"number": {"type": "integer" if is_core else "number"}}

    def refuse(self, node: Node, problem: str = "unsupported TypeScript construct") -> _UnsupportedConstruct:
        excerpt = _text(node).partition("\n")[0][:60]
        self.module.report(_line(node), f"{problem}: {excerpt!r}")
        return _UnsupportedConstruct()

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Reading goes on after a construct in this block is refused."""
        depth = self.depth
        try:
            yield
        except _UnsupportedConstruct:
            self.depth = depth

    def check_syntax(self, root: Node) -> None:
        pending = [root]
        for node in pending:
            if not node.is_error and (broken := [child for child in node.children if child.has_error]):
                pending += broken
            else:
                self.refuse(node.parent if node.is_missing and node.parent else node, "syntax error")

    def child(self, node: Node, name: str) -> Node:
        if (found := node.child_by_field_name(name)) is None:
            raise self.refuse(node)
        return found

    def declare(self, node: Node) -> str:
        name = _text(node)
        if not node.type.endswith("identifier"):
            raise self.refuse(node)
        if name in self.module.lines:
            raise self.refuse(node, f"already declared on line {self.module.lines[name]}")
        self.module.lines[name] = _line(node)
        return name

    def use(self, node: Node) -> str:
        self.module.uses.setdefault(_text(node), _line(node))
        return _text(node)

    def statement(self, outer: Node) -> None:
        node = _declaration(outer)
        if not outer.has_error:
            with self.recovering():
                self.declaration(node, outer)
        if (name := _name(node)) and name not in self.module.types:
            self.module.types[name] = placeholder()

    def declaration(self, node: Node, outer: Node) -> None:
        if node.child_by_field_name("type_parameters"):
            raise self.refuse(node)
        match node.type:
            case "interface_declaration":
                self.interface(node, outer)
            case "type_alias_declaration":
                schema = self.type(self.child(node, "value"))
                self.module.types[self.declare(self.child(node, "name"))] = self.documented(schema, outer)
            case "lexical_declaration" if _text(self.child(node, "kind")) == "const":
                for declarator in _parts(node):
                    self.constant(declarator)
            case "import_statement":
                self.imports(node)
            case "export_statement" if _only_lists_names(node):
                pass  # Every type is generated, exported or not.
            case "empty_statement":
                pass
            case _:
                raise self.refuse(node)

    def constant(self, node: Node) -> None:
        name = self.declare(self.child(node, "name"))
        if value := node.child_by_field_name("value"):
            self.module.constants[name] = self.literal(value)
        else:
            self.module.typed_constants[name] = self.type(_parts(self.child(node, "type"))[0])

    def interface(self, node: Node, outer: Node) -> None:
        clauses = [part for part in _parts(node) if part.type == "extends_type_clause"]
        bases = [self.type(base) for clause in clauses for base in _parts(clause)]
        body = self.members(self.child(node, "body"))
        name = _text(self.child(node, "name"))
        if name in self.interfaces:
            # TypeScript merges the declarations of one interface.
            bases.append(self.module.types[name])
        else:
            self.interfaces.add(self.declare(self.child(node, "name")))
        schema = {"allOf": [*bases, body], "x-interface": True} if bases else body
        self.module.types[name] = self.documented(schema, outer)

    def imports(self, node: Node) -> None:
        clause = _parts(_parts(node)[0])
        if [part.type for part in clause] != ["named_imports"]:
            raise self.refuse(node)
        self.module.import_paths.append(str(self.literal(self.child(node, "source"))))
        for specifier in _parts(clause[0]):
            name = self.child(specifier, "name")
            self.module.imports[self.declare(specifier.child_by_field_name("alias") or name)] = _text(name)

    def literal(self, node: Node) -> Constant:
        if node.type == "as_expression" and node.children[-1].type == "const":
            node = _parts(node)[0]
        if node.type in ("true", "false"):
            return node.type == "true"
        if node.type == "string":
            return (
                "".join(self.characters(part) for part in _parts(node))
                .encode("utf-16", "surrogatepass")
                .decode("utf-16", "replace")
            )
        try:
            value = ast.literal_eval(_text(node)) if node.type in ("number", "unary_expression") else None
        except (ValueError, SyntaxError):
            value = None
        if not isinstance(value, int | float) or abs(value) == float("inf"):
            raise self.refuse(node)
        return value

    def characters(self, node: Node) -> str:
        text = _text(node)
        if node.type != "escape_sequence":
            return text
        if text[1] in "ux" and len(text) > 2:
            if (code := int(text[2:].strip("{}"), 16)) > 0x10FFFF:
                raise self.refuse(node, "syntax error")
            return chr(code)
        named = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
        return named.get(text[1:], text[1:])

    def members(self, body: Node) -> Schema:
        properties: dict[str, Schema] = {}
        required = []
        rest: Schema = {}
        for member in _parts(body):
            with self.recovering():
                if member.type not in ("property_signature", "index_signature"):
                    raise self.refuse(member)
                schema = self.documented(self.type(_parts(self.child(member, "type"))[0]), member)
                if member.type == "index_signature":
                    if _text(self.child(member, "index_type")) != "string":
                        raise self.refuse(member, "only string keys are supported")
                    rest = map_schema(schema)
                    continue
                key = self.key(member)
                if key in properties:
                    raise self.refuse(member, "property declared twice")
                properties[key] = schema
                if not any(token.type == "?" for token in member.children):
                    required.append(key)
        if rest and not properties:
            return rest
        return {"type": "object", "properties": properties, **({"required": required} if required else {}), **rest}

    def key(self, member: Node) -> str:
        name = self.child(member, "name")
        if name.type not in ("string", "property_identifier"):
            raise self.refuse(member)
        return str(self.literal(name)) if name.type == "string" else _text(name)

    def type(self, node: Node) -> Schema:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.refuse(node, f"types nested more than {MAX_DEPTH} deep")
        schema = self.type_by_kind(node)
        self.depth -= 1
        return schema

    def type_by_kind(self, node: Node) -> Schema:
        parts = _parts(node)
        match node.type:
            case "predefined_type" | "literal_type" if _text(node) in self.primitives:
                return dict(self.primitives[_text(node)])
            case "type_identifier":
                return ref(self.use(node))
            case "literal_type":
                return constant_schema(self.literal(parts[0]))
            case "type_query" if parts[0].type == "identifier":
                return {"x-constant": self.use(parts[0])}
            case "parenthesized_type" | "readonly_type":
                return self.type(parts[0])
            case "array_type":
                return {"type": "array", "items": self.type(parts[0])}
            case "tuple_type":
                return self.tuple(parts)
            case "lookup_type":
                return self.operator("index", node, parts)
            case "index_type_query":
                return self.operator("keyof", node, parts)
            case "object_type":
                return self.members(node)
            case "union_type":
                return union([self.type(operand) for operand in _operands(node)])
            case "intersection_type":
                return {"allOf": [self.type(operand) for operand in _operands(node)]}
            case "generic_type":
                return self.generic(node)
        raise self.refuse(node)

    def generic(self, node: Node) -> Schema:
        match _text(self.child(node, "name")), _parts(self.child(node, "type_arguments")):
            case "Array" | "ReadonlyArray", [item]:
                return {"type": "array", "items": self.type(item)}
            case "Readonly", [inner]:
                return self.type(inner)
            case name, arguments if _OPERATORS.get(name) == len(arguments):
                return self.operator(name, node, arguments)
        raise self.refuse(node)

    def operator(self, name: str, node: Node, operands: list[Node]) -> Schema:
        return {"x-operator": (name, _line(node), [self.type(operand) for operand in operands])}

    def tuple(self, elements: list[Node]) -> Schema:
        prefix: list[Schema] = []
        least, rest = 0, None
        for element in elements:
            is_named = element.type.endswith("_parameter")
            is_rest = _text(element).startswith("...")
            is_optional = element.type.startswith("optional_")
            inner = self.child(element, "type") if is_named else element
            schema = self.type(_parts(inner)[0] if is_named or is_rest or is_optional else inner)
            if rest is not None or (is_rest and schema.keys() != {"type", "items"}):
                raise self.refuse(element, "a tuple's rest must be an array type, and come last")
            if is_rest:
                rest = schema["items"]
            else:
                prefix.append(schema)
                least = least if is_optional else len(prefix)
        keywords = {"prefixItems": prefix, "minItems": least}
        array = {"type": "array", "items": rest or {}} | {name: value for name, value in keywords.items() if value}
        return array | ({"maxItems": len(prefix)} if rest is None else {})

    def documented(self, schema: Schema, node: Node) -> Schema:
        def refuse(problem: str) -> None:
            self.refuse(node, problem)

        # A tag may wrap the type in a union, and `undefined` belongs to the whole.
        mark = {UNDEFINED: True} if schema.pop(UNDEFINED, False) else {}
        return documented(schema, _jsdoc(node), refuse, self.module.assumptions.append) | mark


def map_schema(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False if "not" in value else value}


def constant_schema(value: Constant) -> Schema:
    return {"type": {str: "string", bool: "boolean", int: "integer", float: "number"}[type(value)], "const": value}


def _operands(node: Node) -> list[Node]:
    """The operands of a chain of `|` or `&`, which the grammar nests to the left."""
    kind, operands = node.type, []
    while node.type == kind:
        node, *right = _parts(node)
        operands += right
    return [node, *reversed(operands)]


def union(arms: list[Schema]) -> Schema:
    if any(UNDEFINED in arm for arm in arms):
        others = [arm for arm in arms if arm != _PRIMITIVES["undefined"]] or arms
        return union([{key: arm[key] for key in arm if key != UNDEFINED} for arm in others]) | {UNDEFINED: True}
    arms = list({json.dumps(arm): arm for arm in arms}.values())
    if len(arms) == 1:
        return arms[0]
    if all(arm.get("type") == "string" and arm.keys() <= {"type", "const"} for arm in arms):
        values = [arm["const"] for arm in arms if "const" in arm]
        return {"type": "string", "enum" if len(values) == len(arms) else "x-known-values": values}
    # A union with `boolean` stands for "any JSON scalar", where a number need not be whole.
    return with_numbers_as("number", {"anyOf": arms}) if {"type": "boolean"} in arms else {"anyOf": arms}
