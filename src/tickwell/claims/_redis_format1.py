"""Moves records of format 1 to rows, one job at a time.

A record is first marked as format 2, after which old releases refuse the job and so cannot change
it. Then its row is made, unless it has one, and then it is marked as moved. Any process can take up
where another stopped. The record stays, for going back.
"""

import itertools
from collections.abc import Callable
from typing import Any

from redis.crc import key_slot

from tickwell._stored.format1 import migrated
from tickwell._stored.row import Row
from tickwell.claims._format import FORMAT
from tickwell.claims._redis_client import Client
from tickwell.claims._redis_scripts import text

_RECORD = b"tickwell:claims:"

# A job with no record gets one too, or an old release could still begin to run it.
_CLOSE = f"""
local record = redis.call('HMGET', KEYS[1], 'format', 'slot', 'ok', 'moved')
if (tonumber(record[1]) or 0) < {FORMAT} then redis.call('HSET', KEYS[1], 'format', {FORMAT}) end
if record[4] or not tonumber(record[2]) then return {{}} end
local holder = redis.call('HMGET', KEYS[2], 'slot', 'expires')
return {{record[2], record[3] or '', holder[1] == record[2] and holder[2] or ''}}
"""
_MARK_MOVED = "return redis.call('HSET', KEYS[1], 'moved', 1)"


def names(client: Client) -> list[str]:
    def scan(redis: Any) -> list[bytes]:
        return list(redis.scan_iter(_RECORD + b"*", count=10_000, _type="hash", NEVER_DECODE=True))

    keys = client.call(scan).value
    return [key.removeprefix(_RECORD).decode("utf-8", "surrogatepass") for key in keys]


def migrate(client: Client, name: str, insert: Callable[[Row], object]) -> None:
    encoded = name.encode("utf-8", "surrogatepass")
    key = _RECORD + encoded
    if record := client.run(_CLOSE, [key, _holder_key(key, encoded)]).value:
        slot, ok, expires = map(text, record)
        insert(
            migrated(name, int(slot), ok == "1" if ok else None, int(expires) if expires else None)
        )
        client.run(_MARK_MOVED, [key])


def _holder_key(key: bytes, name: bytes) -> bytes:
    """Format 1 tagged it with the record's key, or else with the first number that hashes alike."""
    if b"}" not in key:
        return b"tickwell:holders:{%b}" % key
    slot = key_slot(key)
    tag = next(tag for tag in itertools.count() if key_slot(b"%d" % tag) == slot)
    return b"tickwell:holders:{%d}%b" % (tag, name)
