"""Drift, part 2: the imported models and tables agree with the distilled schemas."""

import copy
import shutil
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path

import pytest

import mcpmint_types
from mcpmint_codegen import overlay, sources
from mcpmint_codegen.merge import merge, relaxed
from mcpmint_codegen.render import package_name
from tests.drift import agreement
from tests.models.packages import import_folder
from tests.pinned import SERVED

SPECS = sources.pinned()


def with_inherited_fields(spec):
    """A merged class also has the fields that its bases gained after it last extended them."""

    def completed(schema):
        bases = [completed(spec.definitions[base]) for base in schema.get("x-extends", ())]
        inherited = {key: field for base in bases for key, field in base.get("properties", {}).items()}
        return schema | {"properties": inherited | schema["properties"]} if inherited else schema

    return replace(spec, definitions={name: completed(schema) for name, schema in spec.definitions.items()})


MERGED = with_inherited_fields(merge(SERVED).spec)
each_revision = pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)


def package_of(spec, root=mcpmint_types):
    return import_module(f"{root.__name__}.{package_name(spec)}")


def declarations(spec, root=mcpmint_types):
    """What can be compared without a value."""
    package, revision = package_of(spec, root), root.revision(spec.name)
    return [
        *agreement.structure(spec, package),
        *agreement.table(spec, package.METHODS, package),
        *agreement.table(spec, revision.methods, root, MERGED.methods),
        *agreement.attributes(spec.constants, package),
        *agreement.attributes(asdict(spec.traits), package.REVISION),
        *agreement.attributes(asdict(spec.traits), revision),
    ]


def with_open_unions(spec):
    """The merged models take any tag that a union of content blocks does not know."""
    definitions = dict(spec.definitions)
    for entry in overlay.load().open_unions:
        arms = definitions[entry.definition]["anyOf"]
        tags = [spec.resolve(arm)["properties"]["type"]["const"] for arm in arms]
        other = {"type": "string", "not": {"enum": tags}}
        arm = {"type": "object", "properties": {"type": other}, "required": ["type"]}
        definitions[entry.definition] = {"anyOf": [*arms, arm]}
    return replace(spec, definitions=definitions)


@each_revision
def test_declarations_agree(spec):
    assert declarations(spec) == []


@each_revision
def test_verdicts_agree(spec):
    assert list(agreement.verdicts(spec, package_of(spec))) == []


@each_revision
def test_valid_values_round_trip(spec):
    assert list(agreement.round_trips(spec, package_of(spec))) == []


@each_revision
def test_valid_values_round_trip_through_the_merged_types(spec):
    names = {name: name for name in spec.definitions} | overlay.load().renames_for(spec)
    assert list(agreement.round_trips(spec, mcpmint_types, names)) == []


def test_merged_types_agree():
    assert tuple(spec.name for spec in SPECS) == mcpmint_types.REVISIONS
    assert SPECS[-1].name == mcpmint_types.LATEST
    assert list(agreement.structure(MERGED, mcpmint_types)) == []
    assert list(agreement.table(MERGED, mcpmint_types.METHODS, mcpmint_types)) == []
    assert list(agreement.attributes(MERGED.constants, mcpmint_types)) == []
    assert list(agreement.verdicts(with_open_unions(MERGED), mcpmint_types)) == []


@pytest.mark.parametrize("pinned", sources.pinned_extensions(), ids=lambda spec: spec.name)
def test_extensions_agree(pinned):
    package, spec = package_of(pinned), relaxed(pinned, MERGED)
    own = {name: schema for name, schema in spec.definitions.items() if "x-imported" not in schema}
    spec = replace(spec, definitions=with_open_unions(MERGED).definitions | own)
    assert list(agreement.structure(spec, package, own)) == []
    assert list(agreement.table(spec, package.EXTENSION.methods, package)) == []
    assert list(agreement.verdicts(spec, package, own)) == []
    assert package.EXTENSION.id == pinned.extension.id
    results = {kind: getattr(package, name) for kind, name in pinned.extension.results.items()}
    assert dict(package.EXTENSION.results) == results


EDITED = sources.committed("2025-06-18")


def problems(spec, root, name):
    return [*declarations(spec, root), *agreement.verdicts(spec, package_of(spec, root), [name])]


@pytest.mark.parametrize(
    ("file", "old", "new", "name", "report"),
    [
        ("models/content.py", 'optional("lastModified")', 'optional("modified")', "Annotations", "differs in the keys"),
        ("models/content.py", "    blob: str\n", "    blob: str | None = optional()\n", "Role", "being required"),
        ("models/content.py", '= "image"', '= "picture"', "ImageContent", "has the default 'picture'"),
        ("models/content.py", "size: Integer", "size: Number", "ResourceLink", "ResourceLink accepts"),
        ("models/content.py", "size: Integer", "size: int", "ResourceLink", "ResourceLink refuses"),
        ("models/content.py", "le=1", "le=10", "Annotations", "Annotations accepts"),
        ("models/content.py", " | AudioContent", "", "ContentBlock", "ContentBlock refuses"),
        ("models/common.py", '"user", "assistant"', '"user"', "Role", "Role refuses"),
        ("../_base.py", "        strict=True,\n", "", "ToolAnnotations", "ToolAnnotations accepts"),
        ("methods.py", '"resources.subscribe"', '"resources"', "Role", "differs in capability"),
        ("methods.py", '_model("CallToolResult")', '_model("Result")', "Role", "tools/call differs in result"),
        ("methods.py", "batches=False", "batches=True", "Role", "batches is not False"),
        ("__init__.py", "-32700", "-32701", "Role", "PARSE_ERROR is not -32700"),
        ("../revisions.py", '            METHODS["ping"],\n', "", "Role", "the table differs in ['ping']"),
    ],
)
def test_an_edited_package_is_caught(tmp_path, file, old, new, name, report):
    shutil.copytree(Path(mcpmint_types.__file__).parent, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pyc*"))
    path = tmp_path / "copy" / package_name(EDITED) / file
    path.write_text(path.read_text().replace(old, new))
    assert report in "\n".join(problems(EDITED, import_folder(tmp_path / "copy"), name))


@pytest.mark.parametrize(
    ("edit", "report"),
    [
        (lambda root: root["required"].append("name"), "Root.name differs in being required"),
        (lambda root: root["properties"].pop("name"), "Root differs in the keys ['name']"),
        (lambda root: root["properties"]["uri"].update(type="integer"), "Root refuses"),
        (lambda root: root.update(deprecated=True), "Root differs in deprecation"),
    ],
)
def test_an_edited_schema_is_caught(edit, report):
    spec = copy.deepcopy(EDITED)
    edit(spec.definitions["Root"])
    assert report in "\n".join(problems(spec, mcpmint_types, "Root"))
