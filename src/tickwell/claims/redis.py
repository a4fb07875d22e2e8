"""A store in Redis, for many hosts."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tickwell._stored.row import (
    CLAIMED,
    NotSentError,
    Reply,
    Row,
    RowId,
    Scan,
    State,
    Swap,
    Swapped,
    queue_of,
)
from tickwell._util.durations import Duration
from tickwell._util.errors import missing_extra, quote
from tickwell.claims import _redis_scripts as scripts
from tickwell.claims._format import FORMAT, Answer, check_format, escape, no_store
from tickwell.claims._redis_scripts import decode, encode_id, encode_rest, text
from tickwell.claims._shared import SharedStore
from tickwell.claims._tally import Tally

_DEFAULT_PREFIX = "tickwell"
_POLICY_CHECK_S = 60


class RedisClaims(SharedStore):
    """A store in Redis 6.2 or later. It needs the `redis` extra.

    Jobs are as durable as the server: set `appendonly yes`, and no `allkeys-*` eviction policy.

    Args:
        url: Such as `redis://user:password@host:6379/0`. For Sentinel or Cluster, give a function
            that returns a client with timeouts of its own. It is called once in each process.
        prefix: What every key begins with. Give each application on one server its own.
        poll: How often an idle process looks for what others have stored.

    Raises:
        ValueError: The URL has a bad part. Nothing connects until first use, or `check()`.
    """

    __module__ = "tickwell.claims"

    def __init__(
        self, url: str | Callable[[], Any], *, prefix: str = _DEFAULT_PREFIX, poll: Duration = 1
    ) -> None:
        try:
            from tickwell.claims import _redis_format1  # noqa: F401  # Our thread must not load it.
            from tickwell.claims._redis_client import Client
        except ImportError as error:
            raise missing_extra("RedisClaims", "redis") from error
        if not (isinstance(url, str) or callable(url)):
            raise TypeError(
                "url must be a string such as 'redis://localhost', or a function that returns a "
                f"client, not {type(url).__name__}"
            )
        if not isinstance(prefix, str):
            raise TypeError(f"prefix must be a string, not {quote(prefix)}")
        if not re.fullmatch(r"[^{}]{1,255}", prefix):
            raise ValueError(f"prefix must be 1 to 255 characters, with no brace: {quote(prefix)}")
        super().__init__(poll=poll)
        self._url, self._prefix = url, prefix
        self._client = Client(url)
        self._keys = [self._key(name) for name in ("format", "rows", "ids")]
        self._is_prepared = False
        self._durable_until = 0.0

    def __repr__(self) -> str:
        prefix = "" if self._prefix == _DEFAULT_PREFIX else f", prefix={self._prefix!r}"
        return f"RedisClaims({self._client.shown}{prefix})"

    def __reduce__(self) -> tuple[object, ...]:
        return self._remake(self._url, prefix=self._prefix)

    def exchange(self, swaps: Sequence[Swap], ids: Sequence[RowId], scans: Sequence[Scan]) -> Reply:
        """Make `swaps`, and then read the rows `ids` and those that `scans` find."""
        for (name, key), expected, _ in swaps:
            if key == CLAIMED and expected is None:
                self._migrate(name)
        repeatable = all(swap.is_repeatable for swap in swaps)
        answer = self._run(scripts.EXCHANGE, *self._pack(swaps, ids, scans), repeatable)
        now, swapped, found, scanned = answer.value
        return Reply(
            int(now),
            [Swapped.DONE if each == "y" else Swapped.CHANGED for each in text(swapped)],
            [*map(decode, found)],
            [[*map(decode, rows)] for rows in scanned],
            answer.repeated,
        )

    def page(
        self, name: str | None, state: State | None, after: RowId | None, limit: int
    ) -> Sequence[Row]:
        """Up to `limit` rows with this `name` and `state` that follow `after`."""
        first, last = b"-", b"+"
        if name is not None:
            first, last = b"[" + encode_id((name, "")), b"(%b\1" % escape(name).encode()
        if after is not None:
            first = b"(" + encode_id(after)
        rows: list[Row] = []
        while len(rows) < limit:  # A script must be brief, so each looks at only so many.
            args = [first, last, state or "", limit - len(rows)]
            reached, found = self._run(scripts.PAGE, self._keys, args).value
            if not reached:
                break
            rows += map(decode, found)
            first = b"(" + text(reached).encode()
        return rows

    def disconnect(self) -> None:
        """Close the connections that are not in use. A later call connects again."""
        self._client.disconnect()

    def check(self) -> None:
        """Connect, and raise with the cause if the store cannot be used, or may evict jobs.

        It migrates nothing.
        """
        self._is_prepared, self._durable_until = False, 0.0
        self._prepare(migrates=False)
        if self._is_prepared:
            self.exchange((), (), ())
        self._check_durable()

    def _check_durable(self) -> None:
        if time.monotonic() < self._durable_until:
            return
        try:
            info = text(self._client.run(scripts.MEMORY_INFO, self._keys).value)
        except ConnectionError as error:
            raise NotSentError(str(error)) from None
        fields = dict(re.findall(r"(\w+):(\S+)", info))
        policy = fields.get("maxmemory_policy", "")
        if fields.get("maxmemory", "0") != "0" and policy.startswith("allkeys-"):
            raise RuntimeError(
                f"{self!r} may evict jobs, since its maxmemory-policy is {policy}: set that to "
                "noeviction or a volatile-* policy, or use another server than the cache"
            )
        self._durable_until = time.monotonic() + _POLICY_CHECK_S

    def _tally(self) -> Iterator[Tally]:
        after = None
        while rows := self.page(None, None, after, 1000):
            yield from map(Tally.of, rows)
            after = rows[-1].id

    def _key(self, name: str) -> bytes:
        return escape(f"{self._prefix}:{{jobs}}:{name}").encode()

    def _pack(
        self, swaps: Sequence[Swap], ids: Sequence[RowId], scans: Sequence[Scan]
    ) -> tuple[list[bytes], list[object]]:
        """The keys and the arguments of `EXCHANGE`."""
        queues: dict[str, int] = {}

        def index(queue: str) -> int:
            return queues.setdefault(queue, len(self._keys) + len(queues) + 1)

        args: list[object] = [len(swaps), len(ids), len(scans)]
        for row_id, expected, row in swaps:
            args += encode_id(row_id), "" if expected is None else expected, index(queue_of(row_id))
            args += (
                ("", "") if row is None else ("" if row.due is None else row.due, encode_rest(row))
            )
        args += map(encode_id, ids)
        for scan in scans:
            args += index(scan.queue), *scan[1:]
        return [*self._keys, *(self._key(f"due:{queue}") for queue in queues)], args

    def _run(
        self, script: str, keys: Sequence[bytes], args: Sequence[object], repeatable: bool = True
    ) -> Answer:
        while True:
            if not self._is_prepared:
                self._prepare()
            try:
                if (answer := self._client.run(script, keys, args, repeatable)).value is not None:
                    return answer
            except ConnectionError:
                self._is_prepared = False  # So a later failure is known to have written nothing.
                raise
            self._is_prepared = False

    def _prepare(self, migrates: bool = True) -> None:
        try:
            found = text(self._client.run(scripts.READ_FORMAT, self._keys).value)
            if found not in ("0", str(FORMAT)):
                check_format(self, int(found) if found.isdecimal() else 0)
                raise RuntimeError(f"{self!r} is damaged: delete the key {self._keys[0].decode()}")
            if self._creates:
                self._client.run(scripts.TRY_COMMANDS, [*self._keys, self._key("absent")])
            elif found == "0":
                raise no_store(self)
            if found == "0":
                names = self._old_names()
                if names and not migrates:
                    return
                for name in names:
                    self._migrate(name)
                self._client.run(scripts.WRITE_FORMAT, self._keys)
        except ConnectionError as error:
            raise NotSentError(str(error)) from None
        self._is_prepared = True

    def _old_names(self) -> list[str]:
        """Those of the jobs in format 1, which had only the one prefix."""
        from tickwell.claims._redis_format1 import names

        return names(self._client) if self._prefix == _DEFAULT_PREFIX else []

    def _migrate(self, name: str) -> None:
        from tickwell.claims._redis_format1 import migrate

        def insert(row: Row) -> None:
            keys, args = self._pack([Swap(row.id, None, row)], (), ())
            self._client.run(scripts.EXCHANGE_UNPREPARED, keys, args)

        if self._prefix == _DEFAULT_PREFIX:
            migrate(self._client, name, insert)
