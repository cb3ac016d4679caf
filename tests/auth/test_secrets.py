"""A mistyped target is not quoted: a URL or a command line may hold a secret, and errors end up in logs."""

import traceback

import pytest
from click.testing import CliRunner

from mcpmint import Client, TransportError
from mcpmint.cli import main

MISTAKES = [
    "mcp.invalid/hush/mcp",
    "mcp.invalid?key=hush",
    "mcp.invalid:8000/hush",
    "me:hush@mcp.invalid/mcp",
    "hush@mcp.invalid/mcp",
    "wss://mcp.invalid/hush",
    "KEY=hush no-such-program",
    "./no-such-program --key hush",
    "no-such-program --key 'hush",
]


@pytest.mark.parametrize("target", MISTAKES)
def test_on_the_command_line(target):
    result = CliRunner().invoke(main, ["inspect", target])
    assert result.exit_code == 2 and "hush" not in result.output


@pytest.mark.parametrize("target", MISTAKES)
async def test_as_a_program(target):
    with pytest.raises(TransportError, match=r"Cannot start .*\.\.\.: No such file") as caught:
        await Client({"command": target}).connect()
    assert "hush" not in "".join(traceback.format_exception(caught.value))
