"""Claims stores that last for one measurement."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tickwell.claims import RedisClaims, SQLiteClaims


@contextmanager
def sqlite() -> Iterator[SQLiteClaims]:
    with TemporaryDirectory() as folder:
        yield SQLiteClaims(Path(folder, "claims.db"))


@contextmanager
def redis() -> Iterator[RedisClaims]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            # Its log, unlike a ping, shows that the port is this server's and nobody else's.
            if not any("Ready to accept connections" in line for line in server.stdout or ()):
                raise RuntimeError(f"redis-server did not start on port {port}")
            yield RedisClaims(f"redis://127.0.0.1:{port}")
        finally:
            server.terminate()
