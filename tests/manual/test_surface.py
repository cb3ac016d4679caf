"""What an IDE offers on the main classes is in the manual, and says what it does."""

import inspect
import re

import pytest

from mcpmint import Bridge, Client, Context, Server
from tests.manual.test_pages import PAGES

CODE = " ".join(re.findall(r"```.*?```|`[^`\n]+`", "\n".join(page.read_text() for page in PAGES), re.S))
OBJECTS = [Server("s"), Bridge(Server("s")), Client(Server("s")), Context(None, None, None)]
each_object = pytest.mark.parametrize("thing", OBJECTS, ids=lambda thing: type(thing).__name__)


def public_names(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


@each_object
def test_every_public_name_is_in_the_manual(thing):
    assert [name for name in public_names(thing) if not re.search(rf"[.`]{name}\b|`await {name}\(", CODE)] == []


@each_object
def test_every_public_method_and_property_has_a_docstring(thing):
    members = {name: getattr(type(thing), name, None) for name in public_names(thing)}
    code = {name: member for name, member in members.items() if callable(member) or isinstance(member, property)}
    assert [name for name, member in code.items() if not inspect.getdoc(member)] == []
