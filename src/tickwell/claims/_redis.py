"""Claims in Redis, for many hosts. One script reads, and another writes if nothing has changed."""

import functools
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tickwell._cron.record import FORMAT, Holder, Record, Rule, State, T, too_new
from tickwell._cron.store import Store
from tickwell._util.errors import missing_extra
from tickwell.claims._redis_client import FromFunction, FromURL

# In what the scripts take and give, an empty string stands for a field that is absent.
_LOAD = """
local record = redis.call('HMGET', KEYS[1], 'format', 'slot', 'ok')
local holder = redis.call('HMGET', KEYS[2], 'slot', 'token', 'expires')
local found = {}
for i = 1, 3 do found[i], found[i + 3] = record[i] or '', holder[i] or '' end
"""
_READ = f"""{_LOAD}
local newer = (tonumber(found[1]) or 0) > {FORMAT}
local whole = tonumber(found[1]) and tonumber(found[2])
if not (newer or whole) and redis.call('EXISTS', KEYS[1]) == 1 then
    return redis.error_reply('ERR this claims record is damaged: delete its key')
end
return {{found, redis.call('TIME')}}
"""
_SWAP = f"""{_LOAD}
for i = 1, 6 do if found[i] ~= ARGV[i] then return 0 end end
for i, field in ipairs({{'format', 'slot', 'ok', 'slot', 'token', 'expires'}}) do
    local key, value = KEYS[i <= 3 and 1 or 2], ARGV[i + 6]
    if value == '' then redis.call('HDEL', key, field)
    else redis.call('HSET', key, field, value) end
end
return 1
"""


class RedisClaims(Store):
    """Claims in the Redis server at `url`, such as "redis://localhost:6379/0".

    For Sentinel or Cluster, give a picklable function that returns a client instead. It is called
    once in each process, on first use.
    """

    def __init__(self, url: str | Callable[[], Any]) -> None:
        try:
            import redis  # noqa: F401
        except ImportError as error:
            raise missing_extra("RedisClaims", "redis") from error
        if not (isinstance(url, str) or callable(url)):
            raise TypeError(
                "url must be a string such as 'redis://localhost', or a function that returns a "
                f"client, not {type(url).__name__}"
            )
        self._source = FromURL(url) if isinstance(url, str) else FromFunction(url)

    def _apply(self, name: bytes, rule: Rule[T]) -> T:
        import redis

        client = self._source.client()
        try:
            with suppress(redis.ConnectionError, redis.TimeoutError):
                return self._transact(client, name, rule)
            # The connection may have gone stale while it was idle, and so may the others.
            with suppress(AttributeError, TypeError):  # Not every client has such a pool.
                client.connection_pool.disconnect(inuse_connections=False)
            return self._transact(client, name, rule)
        except redis.ResponseError as error:
            # A server that does not know the command to log in quotes its arguments.
            message, quoted, _ = str(error).partition(", with args beginning")
            if quoted:
                error.args, error.__context__ = (message,), None
            raise

    def _transact(self, client: Any, name: bytes, rule: Rule[T]) -> T:
        keys = _keys(name)
        while True:
            found, (seconds, microseconds) = client.eval(_READ, 2, *keys)
            if int(found[0] or FORMAT) > FORMAT:
                raise too_new(self, int(found[0]))
            old = _decode(found)
            new, answer = rule(old, int(seconds) * 1_000_000 + int(microseconds))
            if new == old or client.eval(_SWAP, 2, *keys, *found, *_encode(new)):
                return answer

    def __repr__(self) -> str:
        return f"RedisClaims({self._source!r})"


@functools.lru_cache(maxsize=1024)
def _keys(name: bytes) -> tuple[bytes, bytes]:
    """The keys of the record and of the holder, which a cluster needs in one hash slot."""
    from redis.crc import key_slot

    key = b"tickwell:claims:" + name
    if b"}" not in key:
        return key, b"tickwell:holders:{%b}" % key
    slot = key_slot(key)  # A hash tag cannot hold a brace, so find a number that hashes alike.
    tag = next(tag for tag in itertools.count() if key_slot(b"%d" % tag) == slot)
    return key, b"tickwell:holders:{%d}%b" % (tag, name)


def _decode(fields: list[Any]) -> State:
    _, slot, ok, held, token, expires = (f.decode() if isinstance(f, bytes) else f for f in fields)
    return State(
        Record(int(slot), bool(int(ok)) if ok else None) if slot else None,
        Holder(int(held), token, int(expires) if expires else None) if held else None,
    )


def _encode(state: State) -> list[int | str]:
    record = (FORMAT, *state.record) if state.record else (None, None, None)
    fields = (*record, *(state.holder or (None, None, None)))
    return ["" if f is None else f if isinstance(f, str) else int(f) for f in fields]
