import os
import sys

import pytest

from mcpmint import Client

SERVER = """
import multiprocessing, time
from mcpmint import Server

server, forking = Server("s"), multiprocessing.get_context("fork")

@server.tool
def work() -> int:
    started = forking.Event()
    child = forking.Process(target=lambda: (started.set(), time.sleep(20)), daemon=True)
    child.start()
    started.wait()
    child.terminate()
    child.join()
    return child.exitcode

server.run()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
async def test_a_forked_child_can_be_terminated_and_the_server_lives_on():
    async with Client([sys.executable, "-c", SERVER]) as client:
        assert [(await client.call_tool("work")).content[0].text for _ in range(2)] == ["-15", "-15"]
