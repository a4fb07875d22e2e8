"""Claims in Redis, for many hosts."""

from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from tickwell._util.errors import missing_extra
from tickwell.claims._record import (
    FORMAT,
    TIMEOUT_S,
    Last,
    decode,
    encode_name,
    encode_slot,
    too_new,
)

_PREFIX = b"tickwell:claims:"

# A script is atomic. Each answers with the record's format, and then its own result.
_READ = f"""
local format, slot, ok = unpack(redis.call('HMGET', KEYS[1], 'format', 'slot', 'ok'))
if tonumber(format) and tonumber(format) > {FORMAT} then return {{format}} end
if redis.call('EXISTS', KEYS[1]) == 1 and not (tonumber(format) and tonumber(slot)) then
    return redis.error_reply('ERR this claims record is damaged: delete its key')
end
"""
_CLAIM = f"""{_READ}
if slot and tonumber(slot) >= tonumber(ARGV[1]) then return {{{FORMAT}, 0}} end
redis.call('HSET', KEYS[1], 'format', {FORMAT}, 'slot', ARGV[1])
redis.call('HDEL', KEYS[1], 'ok')
return {{{FORMAT}, 1}}
"""
_FINISH = f"""{_READ}
if slot == ARGV[1] then redis.call('HSET', KEYS[1], 'ok', ARGV[2]) end
return {{{FORMAT}}}
"""
_LAST = f"""{_READ}
return {{{FORMAT}, slot or '', ok or ''}}
"""


class RedisClaims:
    """Claims in the Redis server at `url`, such as "redis://localhost:6379/0"."""

    def __init__(self, url: str) -> None:
        try:
            from redis import Redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError as error:
            raise missing_extra("RedisClaims", "redis") from error
        if not isinstance(url, str):
            raise TypeError(f"url must be a string such as 'redis://localhost', not {url!r:.60}")
        self._url = url.strip()
        self._redis = Redis.from_url(
            self._url,
            socket_timeout=TIMEOUT_S,
            socket_connect_timeout=TIMEOUT_S,
            retry=Retry(NoBackoff(), 0),  # a repeated claim would lose to itself, silently
        )

    def claim(self, name: str, slot: datetime) -> bool:
        """Whether the caller, and nobody else, may run this slot."""
        return bool(self._run(_CLAIM, name, encode_slot(slot))[0])

    def finish(self, name: str, slot: datetime, ok: bool) -> None:
        """Record how a claimed run ended, unless a later slot has been claimed."""
        self._run(_FINISH, name, encode_slot(slot), int(bool(ok)))

    def last(self, name: str) -> Last:
        """The latest claimed slot, in UTC, and its outcome: None while it is unfinished."""
        slot, ok = self._run(_LAST, name)
        return decode(slot, ok or None) if slot else None

    def _run(self, script: str, name: str, *values: int) -> list[Any]:
        redis: Any = self._redis
        found, *result = redis.eval(script, 1, _PREFIX + encode_name(name), *values)
        if int(found) > FORMAT:
            raise too_new(self, int(found))
        return list(result)

    def __reduce__(self) -> tuple[Any, ...]:
        return RedisClaims, (self._url,)

    def __repr__(self) -> str:
        url = urlsplit(self._url)  # shown without its password
        return f"RedisClaims('{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}')"
