import sys
from collections import defaultdict

import pytest

from mcpmint import Client
from mcpmint_types import ElicitResult
from tests.replicas.programs import Cluster
from tests.replicas.support import installed


async def accept(params):
    return ElicitResult(action="accept", content={})


class Site(Cluster):
    def __init__(self, folder):
        self.ledger = folder / "ledger"
        self.ledger.touch()
        super().__init__(
            folder,
            lambda port: [sys.executable, "-m", "tests.replicas.server", port],
            {"LEDGER": str(self.ledger)},
            durable=True,
        )

    def client(self, revision, at=None, user="alice", **options):
        """Through nginx, or straight to one replica. No client timeout may stand in for the server's answer."""
        url = self.url if at is None else f"http://127.0.0.1:{at.port}/mcp"
        return Client(url, revision=revision, auth=user, **{"on_elicit": accept, "timeout": None, **options})

    def runs(self):
        """For each job, the process of each run."""
        runs = defaultdict(list)
        for line in self.ledger.read_text().split("\n")[:-1]:
            job, pid = line.split()
            runs[job].append(int(pid))
        return runs

    def replica_of(self, job):
        return next((replica for replica in self.replicas if self.runs()[job] == [replica.pid]), None)

    def release(self, job):
        self.ledger.with_name(f"ledger.{job}").touch()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with installed(), Site(tmp_path_factory.mktemp("replicas")) as site:
        yield site


@pytest.fixture
def site(cluster):
    """Whole again, whatever the last test killed. No test may make a job run twice, or a replica log a crash."""
    cluster.restore()
    for path in cluster.ledger.parent.glob("ledger.*"):
        path.unlink()
    for path in (cluster.ledger, *(replica.log for replica in cluster.replicas)):
        path.write_text("")
    yield cluster
    assert {job: pids for job, pids in cluster.runs().items() if len(pids) > 1} == {}
    for replica in cluster.replicas:
        assert "Traceback" not in replica.log.read_text()
