"""Real processes that share a store, and what they say that their runs did."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from support import PATIENCE, until
from support.servers import PgBouncer, Postgres, Redis

# A member's script follows this. It ends with the test, however that ends.
_PRELUDE = """
import json, os, sys, threading, time, tickwell

def note(what, detail=None):
    run = tickwell.current_run()
    job = [run.name, run.key, run.slot and run.slot.timestamp()] if run else [None] * 3
    os.write(1, json.dumps([what, *job, os.getpid(), time.time(), detail]).encode() + b"\\n")

def through_sentinel():
    import redis
    sentinel = redis.Sentinel([("127.0.0.1", int(url))], socket_timeout=1)
    return sentinel.master_for("jobs", socket_timeout=1)

threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
url, options = sys.argv[1], json.loads(sys.argv[2])
claims = tickwell.claims
store = claims.RedisClaims(through_sentinel) if url.isdecimal() else claims.from_url(url)
"""


class Event(NamedTuple):
    what: str
    name: str | None
    key: str | None
    slot: float | None
    pid: int
    at: float
    detail: Any


class Fleet:
    """Its members run `script`, which has `store`, `options` and `note`, and notes "ready"."""

    def __init__(self, url, script):
        self.events = []
        self.members = []
        self.killed = {}  # from a pid to when
        self._url, self._script = url, _PRELUDE + textwrap.dedent(script)
        self._readers = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for member in list(self.members):
            self.kill(member)

    def start(self, **options):
        command = [sys.executable, "-c", self._script, self._url, json.dumps(options)]
        member = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.members.append(member)
        self._readers[member] = threading.Thread(target=self._read, args=[member])
        self._readers[member].start()
        return member

    def said(self, what, member=None):
        pid = member and member.pid
        return [each for each in self.events if each.what == what and pid in (None, each.pid)]

    def hear(self, what, member=None, *, count=1, within=PATIENCE):
        give_up = time.monotonic() + within
        while len(found := self.said(what, member)) < count:
            assert time.monotonic() < give_up, f"no {what!r} in {self.events[-20:]}"
            time.sleep(0.02)
        return found[count - 1]

    def kill(self, member):
        member.kill()
        self._reap(member)
        self.killed[member.pid] = time.time()

    def terminate(self, member):
        self.hear("ready", member)
        member.terminate()
        assert self._reap(member) == 0

    def pause(self, member):
        """A member that was paused with a SQLite file locked would be an outage for all."""
        while True:
            member.send_signal(signal.SIGSTOP)
            os.waitpid(member.pid, os.WUNTRACED)
            if not self._url.startswith("sqlite") or _can_write(self._url.partition(":///")[2]):
                return
            member.send_signal(signal.SIGCONT)
            time.sleep(0.02)

    def _reap(self, member):
        status = member.wait(PATIENCE)
        self.members.remove(member)
        member.stdin.close()
        self._readers.pop(member).join(PATIENCE)
        return status

    def _read(self, member):
        with member.stdout:
            for line in member.stdout:
                self.events.append(Event(*json.loads(line)))


def _can_write(path):
    with closing(sqlite3.connect(path, timeout=0.2)) as db, suppress(sqlite3.OperationalError):
        return db.execute("BEGIN EXCLUSIVE")


class Site(NamedTuple):
    """A durable store that one test has to itself."""

    url: str
    outage: Any  #: a context manager's function: a crash and a restart, or a lock on the file
    server: Any


@contextmanager
def site(kind, path):
    @contextmanager
    def crashed():
        server.crash()
        yield
        server.start()

    @contextmanager
    def locked():
        with closing(sqlite3.connect(path, isolation_level=None, timeout=PATIENCE)) as db:
            db.execute("BEGIN EXCLUSIVE")
            yield

    if kind == "sqlite":
        yield Site(f"sqlite:///{path}", locked, None)
    elif kind == "redis":
        with Redis("appendonly yes", "appendfsync always") as server:
            yield Site(server.url, crashed, server)
    elif kind == "postgres":
        with Postgres(durable=True) as server:
            yield Site(server.url(), crashed, server)
    else:
        with Postgres(durable=True) as server, PgBouncer(server) as pooler:
            yield Site(pooler.url("postgres"), crashed, server)


@contextmanager
def sentinel():
    """Yields a Sentinel, its primary and a replica."""
    with (
        Redis("repl-diskless-sync-delay 0") as primary,
        Redis(f"replicaof 127.0.0.1 {primary.port}") as replica,
    ):
        until(lambda: replica.execute("INFO")["master_link_status"] == "up")
        watch = f"sentinel monitor jobs 127.0.0.1 {primary.port} 1"
        with Redis(watch, "sentinel down-after-milliseconds jobs 1000", sentinel=True) as watcher:
            with watcher.client() as client:
                replicas = lambda: client.sentinel_slaves("jobs")  # noqa: E731
                until(lambda: any(each["master-link-status"] == "ok" for each in replicas()))
            yield watcher, primary, replica
