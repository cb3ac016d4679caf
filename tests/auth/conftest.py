import time

import pytest

from tests.auth.issuer import Issuer
from tests.auth.resource import Resource
from tests.auth.shop import open_shop


@pytest.fixture(autouse=True)
def token_file(tmp_path, monkeypatch):
    path = tmp_path / "state" / "tokens.json"
    monkeypatch.setenv("MCPMINT_TOKEN_FILE", str(path))
    return path


@pytest.fixture
async def issuer():
    async with Issuer() as site:
        yield site


@pytest.fixture
async def resource(issuer):
    async with Resource(issuer) as site:
        yield site


class Clock:
    """Stands in for the `time` module."""

    ahead = 0

    def time(self):
        return time.time() + self.ahead

    def monotonic(self):
        return time.monotonic() + self.ahead


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in ("authorizer", "client", "jwt", "login", "server"):
        monkeypatch.setattr(f"mcpmint.auth.{module}.time", clock)
    return clock


@pytest.fixture
async def wire(issuer):
    async with open_shop(issuer) as wire:
        yield wire
