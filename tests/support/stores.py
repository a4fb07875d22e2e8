"""Real claims stores on loopback, and the ways in which they fail."""

import select
import shutil
import socket
import sqlite3
import struct
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from support import PATIENCE, free_port, nothing, until
from tickwell.claims import RedisClaims, SQLiteClaims
from tickwell.testing import VirtualExecutor

SLOT = datetime(2026, 1, 1, 2, 30, tzinfo=UTC)
DAY = timedelta(days=1)


def nightly(store, fn, start=SLOT - DAY / 2, error_handler=nothing, **options):
    executor = VirtualExecutor(start=start, error_handler=error_handler)
    return executor, executor.schedule_cron(
        "30 2 * * *", fn, tz="UTC", claims=store, name="n", **options
    )


@contextmanager
def redis_server(folder, *options, settings=""):
    """Yields the port, and the process."""
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    port = free_port()
    config = folder / f"{port}.conf"
    config.write_text(f'bind 127.0.0.1\nport {port}\nsave ""\ndbfilename {port}.rdb\n{settings}')

    def listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    command = ["redis-server", config, *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            until(listening)
            yield port, server
        finally:
            server.kill()


class Proxy:
    """Passes connections on to a Redis server, and breaks them on request."""

    def __init__(self, port):
        self.down = False
        self.writes_unanswered = 0  # so many will reach the server, and lose their reply
        self.down_after_write = False
        self._port = port
        self._peers = {}
        self._silent = set()
        self._doomed = set()
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self._open = True
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def forget_connections(self, *, silently=False):
        """As a firewall does: the client learns of it only when it next sends, or never."""
        with self._lock:
            (self._silent if silently else self._doomed).update(self._peers)

    @contextmanager
    def outage(self):
        self.down = True
        yield
        self.down = False

    def close(self):
        self._open = False
        self._thread.join(PATIENCE)
        for connection in [self._listener, *self._peers]:
            connection.close()

    def _serve(self):
        while self._open:
            for ready in select.select([self._listener, *self._peers], [], [], 0.02)[0]:
                with self._lock:
                    if ready is self._listener:
                        near = ready.accept()[0]
                        far = socket.create_connection(("127.0.0.1", self._port))
                        self._peers |= {near: far, far: near}
                    elif ready in self._peers:
                        try:
                            self._pass_on(ready)
                        except OSError:
                            self._reset(ready)

    def _pass_on(self, source):
        data = source.recv(65536)
        if not data or source in self._doomed or self.down:
            self.down |= self.down_after_write and source in self._doomed
            raise ConnectionResetError
        if self.writes_unanswered and b"HSET" in data:
            self.writes_unanswered -= 1
            self._doomed.add(self._peers[source])
        if source not in self._silent:
            self._peers[source].sendall(data)

    def _reset(self, one):
        for connection in (one, self._peers[one]):
            del self._peers[connection]
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.close()


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=PATIENCE)) as db:
        db.execute("BEGIN EXCLUSIVE")
        yield


def can_write(path):
    with closing(sqlite3.connect(path, timeout=0.2)) as db, suppress(sqlite3.OperationalError):
        return db.execute("BEGIN EXCLUSIVE")


def set_expiry(address, expires):
    """Rewrite the lease of job "n", as the manual says that it is stored."""
    if address.startswith("redis:"):
        with pytest.importorskip("redis").Redis.from_url(address) as client:
            client.hset("tickwell:holders:{tickwell:claims:n}", "expires", expires)
    else:
        with closing(sqlite3.connect(address, isolation_level=None)) as db:
            db.execute("UPDATE holders SET expires = ?", [expires])


@pytest.fixture(scope="session")
def redis_port(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as (port, _):
        yield port


@pytest.fixture
def redis(redis_port):
    with pytest.importorskip("redis").Redis("127.0.0.1", redis_port) as client:
        client.flushall()
        yield client


@pytest.fixture
def redis_url(redis, redis_port):
    return f"redis://127.0.0.1:{redis_port}"


@pytest.fixture
def proxy(redis, redis_port):
    with closing(Proxy(redis_port)) as proxy:
        yield proxy


@pytest.fixture
def path(tmp_path):
    return tmp_path / "claims.db"


@pytest.fixture(params=["sqlite", "redis"])
def address(request, path):
    return str(path) if request.param == "sqlite" else request.getfixturevalue("redis_url")


@pytest.fixture
def store(address):
    return open_store(address)


def open_store(address):
    return RedisClaims(address) if address.startswith("redis:") else SQLiteClaims(address)
