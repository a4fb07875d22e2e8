"""Real PostgreSQL, PgBouncer and Redis on loopback, and the ways in which they fail."""

import itertools
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support import PATIENCE, free_port, until

# PostgreSQL and PgBouncer refuse to run as root.
_IS_ROOT = os.name == "posix" and os.geteuid() == 0
_UNPRIVILEGED = {"user": 65534, "group": 65534, "extra_groups": []} if _IS_ROOT else {}


def program(name, package):
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, versions)])
    if os.name != "posix" or (found := shutil.which(name, path=path)) is None:
        pytest.skip(f"needs {name}: apt-get install {package}, or your system's like")
    return found


class Server:
    """A process with a port and a folder. As a context manager, it is started and then removed."""

    stop_signal = signal.SIGTERM
    user = _UNPRIVILEGED

    def __init__(self):
        self.port = free_port()
        self.process = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tickwell-"))
        if self.user:
            os.chown(self.folder, self.user["user"], self.user["group"])
        try:
            self.set_up()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        log = self.folder / "log"
        with log.open("a") as out:
            options = {"cwd": self.folder, "stdout": out, "stderr": out, **self.user}
            self.process = subprocess.Popen(self.command(), **options)
        until(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, log.read_text()

    def crash(self):
        """Stop it at once, with nothing flushed."""
        if self.process is not None:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(self.stop_signal)
            self.process.wait(PATIENCE)

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Postgres(Server):
    stop_signal = getattr(signal, "SIGQUIT", None)

    def __init__(self, *, durable=False, standby_of=None):
        super().__init__()
        self.psycopg = pytest.importorskip("psycopg", exc_type=ImportError)
        self._bin = Path(program("initdb", "postgresql")).resolve().parent
        self._durable, self._primary = durable, standby_of
        self._numbers = itertools.count()

    def set_up(self):
        if self._primary:
            command = ["pg_basebackup", "-RN", "-cfast", "-d", self._primary.url()]
        else:
            command = ["initdb", "-N", "-Upostgres", "-Atrust", "-EUTF8", "--no-locale"]
        command = [self._bin / command[0], *command[1:], "-D", "data"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self.user)

    def command(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", f"port={self.port}"]
        if not self._durable:
            settings += ["fsync=off", "shared_buffers=16MB", "autovacuum=off"]
        return [self._bin / "postgres", "-D", "data", *(f"--{each}" for each in settings)]

    def answers(self):
        with suppress(self.psycopg.OperationalError):
            return super().answers() and self.execute("SELECT 1")

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, database="postgres"):
        with self.psycopg.connect(self.url(database), autocommit=True) as db:
            cursor = db.execute(sql)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def database(self, template="template1"):
        """Yields the name of a new one."""
        name = f"db{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield name
        finally:
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")


class PgBouncer(Server):
    """It is in transaction mode, and changes the server's connection as often as it can."""

    def __init__(self, postgres):
        super().__init__()
        self._program = program("pgbouncer", "pgbouncer")
        self._postgres = postgres

    def set_up(self):
        (self.folder / "users").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "server_round_robin = 1\nserver_reset_query_always = 1\nserver_login_retry = 1\n"
        )
        for file in self.folder.iterdir():
            file.chmod(0o644)

    def command(self):
        return [self._program, "pgbouncer.ini"]

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"


class Redis(Server):
    stop_signal = getattr(signal, "SIGKILL", None)
    user = {}  # noqa: RUF012

    def __init__(self, *settings, sentinel=False):
        super().__init__()
        self.redis = pytest.importorskip("redis")
        self._program = program("redis-server", "redis-server")
        self._settings, self._sentinel = settings, sentinel
        self.url = f"redis://127.0.0.1:{self.port}"

    def set_up(self):
        lines = ["bind 127.0.0.1", f"port {self.port}", 'save ""', *self._settings]
        (self.folder / "redis.conf").write_text("\n".join(lines))

    def command(self):
        return [self._program, "redis.conf", *["--sentinel"] * self._sentinel]

    def client(self, **options):
        return self.redis.Redis("127.0.0.1", self.port, **options)

    def execute(self, *command):
        with self.client(decode_responses=True) as client:
            return client.execute_command(*command)


class Proxy:
    """Passes connections on to a server, and breaks them on request."""

    def __init__(self, port):
        self.down = False
        self.loses_reply_to = None  # The next message with these bytes arrives, and is unanswered.
        self.requests = 0
        self.target = port
        self._peers = {}
        self._clients = set()
        self._silent = set()
        self._doomed = set()
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._open = True
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def forget_connections(self, *, silently=False):
        """As a firewall does: the client learns of it only when it next sends, or never."""
        with self._lock:
            (self._silent if silently else self._doomed).update(self._peers)

    def connections(self):
        return len(self._peers) // 2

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
                        far = socket.create_connection(("127.0.0.1", self.target))
                        self._peers |= {near: far, far: near}
                        self._clients.add(near)
                    elif ready in self._peers:
                        try:
                            self._pass_on(ready)
                        except OSError:
                            self._reset(ready)

    def _pass_on(self, source):
        data = source.recv(65536)
        if not data or source in self._doomed or self.down:
            raise ConnectionResetError
        if source in self._clients:
            self.requests += 1
            if self.loses_reply_to and self.loses_reply_to in data:
                self.loses_reply_to = None
                self._doomed.add(self._peers[source])
        if source not in self._silent:
            self._peers[source].sendall(data)

    def _reset(self, one):
        for connection in (one, self._peers[one]):
            del self._peers[connection]
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.close()
