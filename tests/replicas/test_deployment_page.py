"""The limits on the deployment page are those of the code."""

import inspect
import pkgutil
import re

import pytest

import mcpmint
from mcpmint import Limits
from mcpmint.auth import OAuth
from mcpmint.extensions.tasks.tools import TaskTool
from mcpmint.functions.threads import DEFAULT_MAX_THREADS
from mcpmint.transports.child import EXIT_WAIT
from mcpmint.transports.http.server.hosting import IDLE_CONNECTION_SECONDS
from mcpmint.utils.budget import Budget
from tests.replicas.programs import ROOT

PAGE = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
UNITS = {"": 1, "s": 1, "min": 60, "KiB": 2**10, "MiB": 2**20}


def table(heading):
    """Name to value, for the table whose first column has this heading."""
    [rows] = re.findall(rf"^\| {re.escape(heading)} \|.*\n\|[-|]+\n((?:\|.*\n)+)", PAGE, re.M)
    values = {}
    for row in rows.splitlines():
        name, number, unit = re.match(r"\| `(.+?)` \| ([\d,]+) ?(\w*) \| \S", row).groups()
        values[name] = int(number.replace(",", "")) * UNITS[unit]
    return values


def default_of(option):
    if option == "set_memory_budget()":
        return Budget().limit
    if option == "set_max_threads()":
        return DEFAULT_MAX_THREADS
    if option == "Stdio(exit_wait=)":
        return EXIT_WAIT
    if option == "Client(max_timeout=)":
        return mcpmint.Client(mcpmint.Server("x")).max_timeout
    name, keyword = re.fullmatch(r"(.+)\((\w+)=\)", option).groups()
    function = {"server.tool": TaskTool, "OAuth": OAuth}.get(name) or getattr(mcpmint, name)
    return inspect.signature(function).parameters[keyword].default


def test_every_field_of_limits_is_listed_with_its_default():
    assert table("`Limits` field") == Limits()._asdict()


def test_the_options_have_their_defaults():
    listed = table("Option")
    assert listed == {option: default_of(option) for option in listed}


@pytest.mark.parametrize("package", ["mcpmint", "mcpmint_codegen"])
def test_the_constants_have_their_values(package):
    listed = table(f"Constant in `{package}`")
    assert listed == {name: pkgutil.resolve_name(f"{package}.{name}") for name in listed}


def test_nginx_is_set_to_fit_the_limits():
    settings = dict(re.findall(r"^ +(\w+) (\d+)[ms];", PAGE, re.M))
    assert int(settings["client_max_body_size"]) * 2**20 == Limits().message_bytes
    assert int(settings["proxy_read_timeout"]) > 2 * Limits().keep_alive
    assert int(settings["keepalive_timeout"]) < IDLE_CONNECTION_SECONDS
