import json
import sys

import pytest

from mcpmint.cli import UsageFailure
from mcpmint.cli.config import entry_in
from mcpmint.cli.target import TargetOptions
from tests.shell.programs import MCPMINT, SHOP, run

ENTRY = {"url": "http://127.0.0.1/a//b", "headers": {"X": "/* é, ] */"}}
TEXT = json.dumps({"mcpServers": {"a": ENTRY}}, indent=2, ensure_ascii=False)
PLAIN = TargetOptions(None, (), "token", None, (), None, None, 60)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("mcpServers", "servers"),
        "// a comment\n" + TEXT.replace("{\n", '{ /* "one"\nmore */\n').replace('*/"', '*/", // last'),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "c.json").write_bytes(text.encode())
    assert entry_in(tmp_path / "c.json", "a") == entry_in(tmp_path / "c.json", None) == ENTRY


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ("// c\n{\n nope", "a", "not JSON.*line 3"),
        ("[]", "a", 'no "mcpServers" object'),
        (TEXT, "b", "no server named 'b'; it has a"),
        ('{"mcpServers": {"a": {}, "b": {}}}', None, "Choose a server"),
        ('{"mcpServers": {"a": 1}}', "a", "not an object"),
        ('{"mcpServers": {"a": {"url": "${SURELY_NOT_SET}"}}}', "a", "needs the environment variable"),
    ],
)
def test_a_bad_file_gets_a_message(tmp_path, text, name, words):
    (tmp_path / "c.json").write_text(text, encoding="utf-8")
    with pytest.raises(UsageFailure, match=words):
        entry_in(tmp_path / "c.json", name)


def test_a_name_that_is_also_a_program_is_not_guessed_at(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {sys.executable: ENTRY, "shop": ENTRY}}))
    assert PLAIN.resolve(["shop"])["target"] == ENTRY
    with pytest.raises(UsageFailure, match="both a program and a server"):
        PLAIN.resolve([sys.executable])


def test_a_command_gets_only_the_variables_that_it_is_given(tmp_path):
    entry = {"command": MCPMINT[0], "args": [*MCPMINT[1:], "run", SHOP], "env": {"A": "${OUTER}-${NONE:-x}"}}
    (tmp_path / "c.json").write_text(json.dumps({"mcpServers": {"shop": entry}}))
    call = ["call", "c.json:shop", "variable"]
    assert run(*call, "name=A", cwd=tmp_path, OUTER="o").stdout == "o-x\n"
    assert run(*call, "name=OUTER", cwd=tmp_path, OUTER="o").stdout == "unset\n"
    assert run(*call, "name=OUTER", "-e", "OUTER", cwd=tmp_path, OUTER="o").stdout == "o\n"


def test_an_entry_that_cannot_be_started(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({"mcpServers": {"a": {"command": MCPMINT[0], "env": {"A": "\0"}}}}))
    ran = run("inspect", tmp_path / "c.json")
    assert (ran.returncode, "Cannot start" in ran.stderr) == (4, True)


def test_the_environments_token_does_not_replace_a_password_in_the_url(monkeypatch):
    monkeypatch.setenv("MCPMINT_TOKEN", "for-another-server")
    reach = TargetOptions(None, (), None, None, (), None, None, 60)
    assert reach.resolve(["https://me:pw@mcp.invalid/mcp"])["auth"] is None
    assert reach.resolve(["https://mcp.invalid/me@home"])["auth"] == "for-another-server"
