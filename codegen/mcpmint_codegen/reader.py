"""Reads the TypeScript of a schema.ts into JSON Schemas that still have their inheritance.

`extends` and `&` become `allOf`, `Omit` becomes `x-omit`, and `typeof` becomes `x-constant`; `flatten` resolves them.
Anything that is not understood stops the run, since a guess would become a wrong model.
"""

import ast
import json
import re
from dataclasses import dataclass, field

import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

from .errors import CodegenError
from .spec import Constant, Schema, ref

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 32

_PRIMITIVES: dict[str, Schema] = {
    "string": {"type": "string"},
    "number": {"type": "integer"},
    "boolean": {"type": "boolean"},
    "object": {"type": "object", "additionalProperties": {}},
    "unknown": {},
    "any": {},
    "never": {"not": {}},
}
_BOUNDS = ("minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength")
_NUMBER = "a number", r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?"
_COUNT = "a whole number, zero or more", r"0|[1-9][0-9]{0,17}"
_TAG = re.compile(r"(?:^|(?<=\s))@([A-Za-z][\w-]*)[ \t]*([^\n@]*)")
_EXTENSION_ID = re.compile(r"(?:@extension|Extension Identifier:)[ \t]+`?([^\s`*]+)", re.IGNORECASE)


@dataclass
class Module:
    """The declarations of one file. `lines` has the line of each declaration and import, `uses` of each first use."""

    origin: str
    constants: dict[str, Constant] = field(default_factory=dict)
    types: dict[str, Schema] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)
    import_paths: list[str] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)
    uses: dict[str, int] = field(default_factory=dict)
    extension_id: str | None = None

    def error(self, name: str, message: str) -> CodegenError:
        line = self.lines.get(name) or self.uses.get(name)
        return CodegenError(f"{self.origin}:{line}: {message}" if line else f"{self.origin}: {message}")


def read(data: bytes, origin: str) -> Module:
    if len(data) > MAX_BYTES:
        raise CodegenError(f"{origin}: larger than the limit of {MAX_BYTES // 1024 // 1024} MiB")
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise CodegenError(f"{origin}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    root = Parser(Language(tree_sitter_typescript.language_typescript())).parse(text.encode()).root_node
    reader = _Reader(Module(origin))
    reader.check_syntax(root)
    for node in _parts(root):
        reader.statement(node)
    if found := _EXTENSION_ID.search("\n".join(_text(node) for node in root.children if node.type == "comment")):
        reader.module.extension_id = found[1]
    return reader.module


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


class _Reader:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.interfaces: set[str] = set()
        self.depth = 0

    def refuse(self, node: Node, problem: str = "unsupported TypeScript construct") -> CodegenError:
        excerpt = _text(node).partition("\n")[0][:60]
        return CodegenError(f"{self.module.origin}:{_line(node)}: {problem}: {excerpt!r}")

    def check_syntax(self, node: Node) -> None:
        if node.has_error:
            while not node.is_error and (broken := [child for child in node.children if child.has_error]):
                node = broken[0]
            raise self.refuse(node.parent if node.is_missing and node.parent else node, "syntax error")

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
        node = self.child(outer, "declaration") if outer.type == "export_statement" else outer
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
                    name = self.declare(self.child(declarator, "name"))
                    self.module.constants[name] = self.literal(self.child(declarator, "value"))
            case "import_statement":
                self.imports(node)
            case "empty_statement":
                pass
            case _:
                raise self.refuse(node)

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
            if member.type not in ("property_signature", "index_signature"):
                raise self.refuse(member)
            schema = self.documented(self.type(_parts(self.child(member, "type"))[0]), member)
            if member.type == "index_signature":
                rest = self.mapping(self.child(member, "index_type"), schema)
                continue
            name = self.child(member, "name")
            if name.type not in ("string", "property_identifier"):
                raise self.refuse(member)
            key = str(self.literal(name)) if name.type == "string" else _text(name)
            if key in properties:
                raise self.refuse(name, "property declared twice")
            properties[key] = schema
            if not any(token.type == "?" for token in member.children):
                required.append(key)
        if rest and not properties:
            return rest
        return {"type": "object", "properties": properties, **({"required": required} if required else {}), **rest}

    def mapping(self, key: Node, value: Schema) -> Schema:
        if _text(key) != "string":
            raise self.refuse(key, "only string keys are supported")
        return {"type": "object", "additionalProperties": False if "not" in value else value}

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
            case "predefined_type" if _text(node) in _PRIMITIVES:
                return dict(_PRIMITIVES[_text(node)])
            case "type_identifier":
                return ref(self.use(node))
            case "literal_type":
                return {"type": "null"} if parts[0].type == "null" else constant_schema(self.literal(parts[0]))
            case "type_query" if parts[0].type == "identifier":
                return {"x-constant": self.use(parts[0])}
            case "parenthesized_type" | "readonly_type":
                return self.type(parts[0])
            case "array_type":
                return {"type": "array", "items": self.type(parts[0])}
            case "object_type":
                return self.members(node)
            case "union_type":
                return _union([self.type(operand) for operand in _operands(node)])
            case "intersection_type":
                return {"allOf": [self.type(operand) for operand in _operands(node)]}
            case "generic_type":
                return self.generic(node)
        raise self.refuse(node)

    def generic(self, node: Node) -> Schema:
        match _text(self.child(node, "name")), _parts(self.child(node, "type_arguments")):
            case "Array" | "ReadonlyArray", [item]:
                return {"type": "array", "items": self.type(item)}
            case "Record", [key, value]:
                return self.mapping(key, self.type(value))
            case "Omit", [base, keys]:
                omitted = self.type(keys)
                if "enum" in omitted or "const" in omitted:
                    return {"allOf": [self.type(base)], "x-omit": omitted.get("enum") or [omitted["const"]]}
        raise self.refuse(node)

    def documented(self, schema: Schema, node: Node) -> Schema:
        """Adds what the node's JSDoc says: its tags as keywords, and its prose as the description."""
        doc = _jsdoc(node)
        tags = {name: value.strip() for name, value in _TAG.findall(doc)}
        if tags.get("TJS-type") == "number":
            schema = _as_float(schema)
        for bound in _BOUNDS:
            if bound in tags:
                wanted, pattern = _NUMBER if bound in ("minimum", "maximum") else _COUNT
                if not re.fullmatch(pattern, tags[bound]):
                    raise self.refuse(node, f"@{bound} needs {wanted}")
                schema[bound] = json.loads(tags[bound])
        if tags.get("format", "int") != "int":
            schema["format"] = tags["format"]
        if "deprecated" in tags:
            schema["deprecated"] = True
        if "category" in tags:
            schema["x-category"] = tags["category"].strip("`")
        if prose := re.split(r"(?m)^\s*@\w", doc)[0].strip():
            schema["description"] = prose
        return schema


def constant_schema(value: Constant) -> Schema:
    return {"type": {str: "string", bool: "boolean", int: "integer", float: "number"}[type(value)], "const": value}


def _operands(node: Node) -> list[Node]:
    """The operands of a chain of `|` or `&`, which the grammar nests to the left."""
    kind, operands = node.type, []
    while node.type == kind:
        node, *right = _parts(node)
        operands += right
    return [node, *reversed(operands)]


def _as_float(schema: Schema) -> Schema:
    if "anyOf" in schema:
        return schema | {"anyOf": [_as_float(arm) for arm in schema["anyOf"]]}
    if "items" in schema:
        return schema | {"items": _as_float(schema["items"])}
    return {"type": "number"} if schema == {"type": "integer"} else schema


def _union(arms: list[Schema]) -> Schema:
    arms = list({json.dumps(arm): arm for arm in arms}.values())
    if len(arms) == 1:
        return arms[0]
    if all(arm.get("type") == "string" and arm.keys() <= {"type", "const"} for arm in arms):
        values = [arm["const"] for arm in arms if "const" in arm]
        return {"type": "string", "enum" if len(values) == len(arms) else "x-known-values": values}
    # A union with `boolean` stands for "any JSON scalar", where a number need not be whole.
    return _as_float({"anyOf": arms}) if {"type": "boolean"} in arms else {"anyOf": arms}
