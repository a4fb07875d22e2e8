"""Empty stores of each kind, on servers that last for one benchmark."""

import itertools
import os
import select
import shutil
import socket
import sqlite3
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import psycopg
import redis

_AS_ROOT: dict[str, Any] = {"user": 65534, "group": 65534} if os.geteuid() == 0 else {}
_PATH = os.pathsep.join(map(str, [os.environ["PATH"], *Path("/usr/lib/postgresql").glob("*/bin")]))


def missing() -> list[str]:
    return [name for name in ("initdb", "redis-server") if not shutil.which(name, path=_PATH)]


class Servers:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._numbers = itertools.count()
        self._folder = Path(stack.enter_context(TemporaryDirectory()))
        if _AS_ROOT:  # PostgreSQL refuses to run as root.
            os.chown(self._folder, _AS_ROOT["user"], _AS_ROOT["group"])
        initdb = Path(shutil.which("initdb", path=_PATH) or "").resolve()
        command = [initdb, "-N", "-Upostgres", "-Atrust", "-EUTF8", "--no-locale", "data"]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True, **_AS_ROOT)
        port = self._start([initdb.with_name("postgres"), "-Ddata", "-h127.0.0.1", "-k", "", "-p"])
        self._postgres = f"postgresql://postgres@127.0.0.1:{port}"
        durable = ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
        port = self._start(["redis-server", "--bind", "127.0.0.1", *durable, "--port"])
        self._redis = f"redis://127.0.0.1:{port}"

    @contextmanager
    def empty(self, kind: str) -> Iterator[str]:
        """Yields a URL."""
        number = next(self._numbers)
        if kind == "SQLite":
            with TemporaryDirectory() as folder:
                yield f"sqlite:///{folder}/jobs.db"
        elif kind == "Redis":
            with redis.Redis.from_url(url := f"{self._redis}/{number % 16}") as client:
                yield url
                client.flushdb()
        else:
            with psycopg.connect(f"{self._postgres}/postgres", autocommit=True) as db:
                db.execute(f"CREATE DATABASE db{number}")
                yield f"{self._postgres}/db{number}"
                db.execute(f"DROP DATABASE db{number} WITH (FORCE)")

    def _start(self, command: list[Any]) -> int:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        log = self._folder / f"{port}.log"
        with log.open("w") as out:
            options = {"cwd": self._folder, "stdout": out, "stderr": out, **_AS_ROOT}
            server = self._stack.enter_context(subprocess.Popen([*command, str(port)], **options))
        self._stack.callback(server.terminate)
        # Its log, unlike a ping, shows that the port is this server's and nobody else's.
        while "ready to accept connections" not in log.read_text().lower():
            if server.poll() is not None:
                raise RuntimeError(log.read_text())
            time.sleep(0.02)
        return int(port)


_COPY = """
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
INSERT INTO tickwell_jobs
SELECT name, {key}, version, state, due + n, next_run, schedule, outcome, finished, args, data
FROM numbers, (SELECT * FROM tickwell_jobs LIMIT 1) one
"""
_COPY_IN_REDIS = """
local row = redis.call('HGET', KEYS[1], ARGV[1])
local due = redis.call('ZSCORE', KEYS[3], ARGV[1])
for n = ARGV[2], ARGV[3] do
    local id = 'job\\0' .. string.format('%08x%024x', n * 4294, n)
    redis.call('HSET', KEYS[1], id, row)
    redis.call('ZADD', KEYS[2], 0, id)
    redis.call('ZADD', KEYS[3], due, id)
end
"""


def copy_the_job(url: str, count: int) -> None:
    """Copy tickwell's one row, under keys spread as random ones are. Calls would take minutes."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.partition(":///")[2])) as file, file:
            file.execute(_COPY.format(count=count, key="printf('%08x%024x', n * 4294, n)"))
    elif url.startswith("postgres"):
        with psycopg.connect(url, autocommit=True) as db:
            db.execute(
                _COPY.format(
                    count=count, key="lpad(to_hex(n * 4294::int8), 8, '0') || lpad('', 24, '0')"
                )
            )
            db.execute("VACUUM ANALYZE tickwell_jobs")
            db.execute("CHECKPOINT")
    else:
        keys = [f"tickwell:{{jobs}}:{name}" for name in ("rows", "ids", "due:job")]
        with redis.Redis.from_url(url, socket_timeout=60) as client:
            (job,) = client.hkeys(keys[0])
            for first in range(0, count, 50_000):
                client.eval(_COPY_IN_REDIS, 3, *keys, job, first, first + 49_999)
            while client.info("persistence")["aof_rewrite_in_progress"]:
                time.sleep(0.1)
    os.sync()  # Or the next commits would wait for all this to reach the disk.


class Counter:
    """A proxy that counts the requests that a server answers."""

    def __init__(self, url: str) -> None:
        self.round_trips = 0
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}", f":{self._listener.getsockname()[1]}")
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            threading.Thread(
                target=self._relay, args=self._listener.accept()[:1], daemon=True
            ).start()

    def _relay(self, near: socket.socket) -> None:
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._port)) as far:
            asked = False
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                self.round_trips += asked and source is far
                asked = source is near
                (far if asked else near).sendall(data)
