"""HTTP servers on loopback, and load on them from wrk."""

import contextlib
import json
import re
import socket
import subprocess
import tempfile
import time

from benchmarks.peers import ENVIRONMENT
from benchmarks.stdio import request
from mcpmint_types import LATEST

# Every response is checked. One thread, as the server needs the other core.
SCRIPT = """
wrk.method = "POST"
wrk.body = [[%s]]
wrong = 0
function setup(thread) worker = thread end
function response(status, headers, body)
  if status ~= 200 or not body:find([[%s]], 1, true) then wrong = wrong + 1 end
end
function done(summary) print("wrong " .. worker:get("wrong") + summary.errors.read + summary.errors.timeout) end
"""


@contextlib.contextmanager
def serving(command, **variables):
    """Start `command PORT`, and give its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = subprocess.Popen([*command, str(port)], env=ENVIRONMENT | variables, stderr=subprocess.DEVNULL)
    try:
        for _ in range(600):
            assert process.poll() is None, f"{command} exited"
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        process.wait()


def rate(url, text, seconds, headers=()):
    """Stateless calls of `echo` a second, over 32 connections."""
    body = (request("tools/call", {"name": "echo", "arguments": {"text": text}}) % 1).decode().strip()
    headers = [
        "Content-Type: application/json",
        "Accept: application/json, text/event-stream",
        f"MCP-Protocol-Version: {LATEST}",
        "Mcp-Method: tools/call",
        "Mcp-Name: echo",
        *headers,
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(SCRIPT % (body, json.dumps(text)))
        script.flush()
        options = [f"-d{max(1, round(seconds))}s", "-s", script.name, *(f"-H{header}" for header in headers)]
        report = subprocess.check_output(["wrk", "-t1", "-c32", *options, url], text=True)
    assert "wrong 0\n" in report, report
    return float(re.search(r"Requests/sec:\s*([\d.]+)", report)[1])
