"""Where a Redis client comes from: a URL or a function. Neither is ever shown with a password."""

import os
import pickle
import re
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from tickwell._cron.record import TIMEOUT_S

# The credentials reach to the last @ before the options, since a password may hold / ? # or @.
_URL = re.compile(r"(\w+://)(?:(?!/)((?:(?!\?\w+=).)*)@)?([^?#]*)(.*)", re.S)

# Each run in a worker process unpickles its store anew, so the clients are kept here.
_clients: dict[tuple[int, bytes], Any] = {}
_locks: dict[tuple[int, bytes], threading.Lock] = {}


class FromURL:
    def __init__(self, url: str) -> None:
        self._url = url
        self._client = None
        if parts := _URL.fullmatch(url.strip()):
            scheme, credentials, address, options = parts.groups()
            self._shown = scheme + address
            credentials = quote(credentials, safe="%:") + "@" if credentials else ""
            self._client = _parse(scheme + credentials + address + options)
        if self._client is None:
            raise ValueError(
                "url is not a Redis URL, or has a bad port or option: write it as "
                "redis://user:password@host:6379/0, with rediss:// for TLS or unix:// for a "
                "socket, and percent-encode the password"
            )

    def client(self) -> Any:
        return self._client

    def __reduce__(self) -> tuple[Any, ...]:
        return FromURL, (self._url,)

    def __repr__(self) -> str:
        return repr(self._shown)


def _parse(url: str) -> Any:
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    try:
        return Redis.from_url(
            url,
            socket_timeout=TIMEOUT_S,
            socket_connect_timeout=TIMEOUT_S,
            retry=Retry(NoBackoff(), 0),  # The store tries again itself.
            max_connections=2**31,  # Any number of leases may be renewed at once.
        )
    except ValueError:  # Its message may quote a part of the password.
        return None


class FromFunction:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        try:
            self._identity = pickle.dumps(function)
        except (pickle.PicklingError, AttributeError, TypeError):
            raise TypeError(
                f"{self!r} cannot be pickled: give RedisClaims a function from the top level of "
                "a module, or a functools.partial of one"
            ) from None

    def client(self) -> Any:
        key = os.getpid(), self._identity
        with _locks.setdefault(key, threading.Lock()):
            if key not in _clients:
                client = self._function()
                if not hasattr(client, "eval") or hasattr(client, "__aenter__"):
                    raise TypeError(
                        f"{self!r} must return a blocking client, such as redis.Redis or "
                        f"redis.RedisCluster, not {type(client).__module__}.{type(client).__name__}"
                    )
                _clients[key] = client
            return _clients[key]

    def __repr__(self) -> str:
        function = getattr(self._function, "func", self._function)  # A partial shows its arguments.
        return str(getattr(function, "__qualname__", type(function).__qualname__))
