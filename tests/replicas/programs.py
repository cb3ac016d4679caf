"""Real programs on free loopback ports: Redis or Valkey, replicas, and nginx with the documented configuration."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
SECRET = "a secret for these tests only"


class Missing(Exception):
    """A program is not installed."""


def find(*names):
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise Missing(f"{' or '.join(names)} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Program:
    """A process that listens on `port`. It can be killed, and started again on the same port."""

    def __init__(self, folder, name, port, argv, env=None):
        self.port = port
        self.log = Path(folder) / f"{name}.log"
        self._argv = [str(argument) for argument in argv]
        unset = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "MCPMINT_STORE", "MCPMINT_SECRET")
        self._env = {key: value for key, value in os.environ.items() if key not in unset} | (env or {})
        self._process = None

    def launch(self):
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._argv, cwd=ROOT, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def wait(self):
        deadline = time.monotonic() + 60
        while self.running and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
                return
            time.sleep(0.02)
        raise RuntimeError(f"{self._argv[0]} did not start:\n{self.log.read_text()}")

    def start(self):
        self.launch()
        self.wait()

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self):
        return self._process.pid

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def frozen(self):
        """Its sockets stay open and nothing answers, as when a machine drops off the network."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def stop(self):
        if self.running:
            self._process.terminate()
            try:
                self._process.wait(20)
            except subprocess.TimeoutExpired:
                self.kill()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()


class Redis(Program):
    """With `durable`, what it has acknowledged survives a kill."""

    def __init__(self, folder, *options, durable=False):
        port = free_port()
        self.url = f"redis://127.0.0.1:{port}"
        argv = [find("redis-server", "valkey-server"), "--bind", "127.0.0.1", "--port", port, "--dir", folder]
        super().__init__(
            folder, "redis", port, [*argv, "--save", "", "--appendonly", "yes" if durable else "no", *options]
        )

    def erase(self):
        for path in self.log.parent.rglob("appendonly.aof*"):
            path.unlink()


class Nginx(Program):
    def __init__(self, folder, ports):
        port = free_port()
        [site] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(encoding="utf-8"), re.S)
        ours = iter(ports)
        site = re.sub(r"server 127\.0\.0\.1:\d+", lambda _: f"server 127.0.0.1:{next(ours)}", site)
        site, listens = re.subn(r"listen [^;]+;", f"listen 127.0.0.1:{port};", site)
        assert listens == 1 and next(ours, None) is None
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {folder}/{kind};\n" for kind in kinds)
        main = f"daemon off;\nmaster_process off;\npid {folder}/nginx.pid;\nerror_log stderr;\nevents {{}}\n"
        config = Path(folder) / "nginx.conf"
        config.write_text(f"{main}http {{\naccess_log off;\n{paths}{site}}}\n")
        super().__init__(folder, "nginx", port, [find("nginx"), "-e", "stderr", "-p", folder, "-c", config])


class Cluster:
    """nginx, round-robin over two replicas that share a Redis. `command(port)` is the argv of one replica."""

    def __init__(self, folder, command, env=None, durable=False):
        self.redis = Redis(folder, durable=durable)
        env = {"MCPMINT_STORE": self.redis.url, "MCPMINT_SECRET": SECRET, **(env or {})}
        ports = [free_port(), free_port()]
        self.replicas = [Program(folder, f"replica-{port}", port, command(port), env) for port in ports]
        self.nginx = Nginx(folder, ports)
        self.url = f"http://127.0.0.1:{self.nginx.port}/mcp"
        self._programs = [self.redis, *self.replicas, self.nginx]

    def restore(self):
        """Start whatever is not running."""
        stopped = [program for program in self._programs if not program.running]
        for program in stopped:
            program.launch()
        for program in stopped:
            program.wait()

    def __enter__(self):
        try:
            self.restore()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for program in reversed(self._programs):
            program.stop()
