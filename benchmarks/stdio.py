"""A load driver for stdio servers. It does little while the clock runs, and checks every reply afterwards."""

import json
import os
import subprocess
import time
from pathlib import Path

from benchmarks.peers import ENVIRONMENT
from mcpmint_types import LATEST, META_CLIENT_CAPABILITIES, META_CLIENT_INFO, META_PROTOCOL_VERSION, revision

INFO = {"name": "bench", "version": "0"}
CAPABILITIES = {"elicitation": {"form": {}}}
TERMS = {META_PROTOCOL_VERSION: LATEST, META_CLIENT_INFO: INFO, META_CLIENT_CAPABILITIES: CAPABILITIES}
MOST_BYTES = 400_000_000


def request(method, params, name=LATEST):
    """A line with `%d` for its id."""
    if not revision(name).handshake:
        params = {**params, "_meta": {**TERMS, **params.get("_meta", {})}}
    text = json.dumps({"method": method, "params": params}, separators=(",", ":"))
    return b'{"jsonrpc":"2.0","id":%d,' + text[1:].replace("%", "%%").encode() + b"\n"


class Connection:
    def __init__(self, command, name=LATEST):
        self.revision = name
        self.started = time.perf_counter()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT)
        self._last_id = 0
        if revision(name).handshake:
            self.call("initialize", {"protocolVersion": name, "capabilities": CAPABILITIES, "clientInfo": INFO})
            self.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def send(self, method, params):
        self._last_id += 1
        self.write(request(method, params, self.revision) % self._last_id)

    def call(self, method, params, answer=None):
        """One call. The server's requests on the way get `answer`."""
        self.send(method, params)
        while "method" in (message := self.read()):
            if "id" in message:
                self.write(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": answer}).encode() + b"\n")
        assert "result" in message, message
        return message["result"]

    def resident_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024

    def rate(self, method, params, check, in_flight, seconds):
        """Calls a second, with `in_flight` of them outstanding at all times."""
        line, first = request(method, params, self.revision), self._last_id + 1
        source, sink = self.process.stdout.fileno(), self.process.stdin.fileno()
        chunks, size, sent, answered, room = [], 0, 0, 0, in_flight
        start = time.perf_counter()
        while True:
            if room and (not sent or (time.perf_counter() - start < seconds and size < MOST_BYTES)):
                os.write(sink, b"".join([line % number for number in range(first + sent, first + sent + room)]))
                sent += room
            if answered == sent:
                break
            chunk = os.read(source, 65536)
            assert chunk, "The server exited"
            chunks.append(chunk)
            size += len(chunk)
            room = chunk.count(b"\n")
            answered += room
        elapsed = time.perf_counter() - start
        self._last_id += sent
        ids = set()
        for reply in map(json.loads, b"".join(chunks).splitlines()):
            assert "result" in reply and check(reply["result"]), str(reply)[:500]
            ids.add(reply["id"])
        assert ids == set(range(first, first + sent))
        return sent / elapsed
