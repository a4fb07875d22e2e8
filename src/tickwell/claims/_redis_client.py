"""A Redis client from a URL or a function, and scripts that are tried again on a new connection."""

import functools
import hashlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, OutOfMemoryError, ReadOnlyError, RedisClusterException
from redis.retry import Retry

from tickwell._stored.row import NotSentError
from tickwell.claims._format import CONNECTIONS, TIMEOUT_S, Answer
from tickwell.claims._urls import quote_credentials, split_scheme


class _Connections:
    """Those of one process. A forked child makes its own, and leaves these alone."""

    def __init__(self) -> None:
        self.turns = threading.Semaphore(CONNECTIONS)
        self.making = threading.Lock()
        self.client: Any = None

    def close_idle(self) -> None:
        # A cluster's client has no such pool, and looks after its own connections.
        pool = getattr(self.client, "connection_pool", None)
        if isinstance(pool, redis.BlockingConnectionPool):
            pool.disconnect()
        elif pool is not None:
            pool.disconnect(inuse_connections=False)


class Client:
    def __init__(self, source: str | Callable[[], Any]) -> None:
        self._by_process: dict[int, _Connections] = {}
        self._owns_connections = isinstance(source, str)
        self._make: Callable[[], Any]
        if isinstance(source, str):
            scheme, rest = split_scheme(source)
            url = f"{scheme}://{quote_credentials(rest)}"
            if not _is_sound(url):
                raise ValueError(
                    "url is not a Redis URL, or has a bad port, database number or option: write "
                    "it as redis://user:password@host:6379/0?socket_timeout=5, with rediss:// for "
                    "TLS or unix:// for a socket, and percent-encode the password"
                )
            parts = urlsplit(url)
            self.shown = repr(f"{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")
            self._make = functools.partial(_from_url, url)
        else:
            function = getattr(source, "func", source)  # A partial would show its arguments.
            self.shown = getattr(function, "__qualname__", type(function).__qualname__)
            self._make = source

    def run(
        self,
        script: str,
        keys: Sequence[bytes],
        args: Sequence[object] = (),
        repeatable: bool = True,
    ) -> Answer:
        """What `script` returns. If `repeatable`, it may be run twice."""
        return self.call(lambda client: _evaluate(client, script, keys, args), repeatable)

    def call(self, command: Callable[[Any], Any], repeatable: bool = True) -> Answer:
        ours = self._connections()
        if not ours.turns.acquire(timeout=TIMEOUT_S):
            raise NotSentError(self._describe(f"all connections were in use for {TIMEOUT_S} s"))
        try:
            return self._call_with_retry(ours, command, repeatable)
        finally:
            ours.turns.release()

    def disconnect(self) -> None:
        if self._owns_connections:  # A function's client may be the application's too.
            self._connections().close_idle()

    def _call_with_retry(
        self, ours: _Connections, command: Callable[[Any], Any], repeatable: bool
    ) -> Answer:
        in_doubt = False
        try:
            try:
                return Answer(command(self._client(ours)), False)
            except (redis.ConnectionError, redis.TimeoutError, ReadOnlyError) as error:
                # The connection has gone stale, or leads to a former primary. So may the others.
                in_doubt = not isinstance(error, ReadOnlyError)
                ours.close_idle()
                if in_doubt and not repeatable:
                    raise
            return Answer(command(self._client(ours)), in_doubt)
        except (redis.RedisError, RedisClusterException) as error:
            in_doubt |= not isinstance(error, ReadOnlyError | OutOfMemoryError)
            # A server that does not know the command to log in quotes its arguments.
            cause = str(error).partition(", with args beginning")[0]
        raise (ConnectionError if in_doubt else NotSentError)(self._describe(cause))

    def _describe(self, cause: str) -> str:
        return f"the store RedisClaims({self.shown}) failed: {cause}"

    def _connections(self) -> _Connections:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, _Connections())

    def _client(self, ours: _Connections) -> Any:
        with ours.making:
            if ours.client is None:
                ours.client = self._checked(self._make())
            return ours.client

    def _checked(self, client: Any) -> Any:
        if not hasattr(client, "evalsha") or hasattr(client, "__aenter__"):
            raise TypeError(
                f"{self.shown} must return a blocking client, such as redis.Redis or "
                f"redis.RedisCluster, not {type(client).__module__}.{type(client).__name__}"
            )
        return client


def _from_url(url: str) -> redis.Redis:
    return redis.Redis.from_url(
        url,
        socket_timeout=TIMEOUT_S,
        socket_connect_timeout=TIMEOUT_S,
        retry=Retry(NoBackoff(), 0),  # `call` tries again itself.
    )


def _is_sound(url: str) -> bool:
    try:
        _from_url(url).connection_pool.make_connection()  # It checks the options, unconnected.
        parts = urlsplit(url)
        parse_qsl(parts.query, strict_parsing=True)
    except (ValueError, TypeError, redis.RedisError):  # The message may quote the password.
        return False
    # The client would take a database that is not a number for database 0.
    return parts.scheme == "unix" or (parts.path.strip("/") or "0").isdecimal()


def _evaluate(client: Any, script: str, keys: Sequence[bytes], args: Sequence[object]) -> Any:
    try:
        return client.evalsha(_digest(script), len(keys), *keys, *args)
    except NoScriptError:
        return client.eval(script, len(keys), *keys, *args)


@functools.cache
def _digest(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
