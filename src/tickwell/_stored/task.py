"""A function whose jobs are kept in a store."""

import functools
from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import Generic, ParamSpec, Protocol, TypeVar, TypeVarTuple, Unpack

from tickwell._stored import edits
from tickwell._stored.arguments import Key
from tickwell._stored.client import Client
from tickwell._stored.task_changes import TaskChanges
from tickwell._stored.view import StoredJob
from tickwell._util.durations import Duration

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
Ts = TypeVarTuple("Ts")


class _Taking(Protocol[Unpack[Ts]]):
    """A `StoredTask` that takes these arguments by position, which a ParamSpec cannot express."""

    _changes: TaskChanges
    _client: Client

    def __call__(self, /, *args: Unpack[Ts]) -> object: ...


class StoredTask(Generic[P, R]):
    """What `store.task` makes of a function. Calling it still calls the function.

    A task and a key name one job, and scheduling that key again replaces the job. Arguments are
    JSON values. With `connection`, a write is part of that connection's transaction.
    """

    __module__ = "tickwell.claims"

    def __init__(self, name: str, fn: Callable[P, R], keep: int, client: Client) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._name = name
        self._fn = fn
        self._changes = TaskChanges(name, fn, keep, client)
        self._client = client

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function, here and now."""
        return self._fn(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<StoredTask {self._name!r}>"

    def schedule(
        self: _Taking[Unpack[Ts]],
        delay: Duration,
        /,
        *args: Unpack[Ts],
        key: Key | None = None,
        connection: object = None,
    ) -> str:
        """Store a job that runs once, after `delay`. Returns its key, by default a random one."""
        change = self._changes.after(delay, args, key)
        return self._client.apply(change, connection, adds=True).key

    def schedule_at(
        self: _Taking[Unpack[Ts]],
        when: datetime,
        /,
        *args: Unpack[Ts],
        key: Key | None = None,
        connection: object = None,
    ) -> str:
        """Store a job that runs once, at the aware datetime `when`. Returns its key."""
        change = self._changes.at(when, args, key)
        return self._client.apply(change, connection, adds=True).key

    def schedule_cron(
        self: _Taking[Unpack[Ts]],
        expression: str,
        /,
        *args: Unpack[Ts],
        tz: str | tzinfo,
        key: Key,
        start: datetime | None = None,
        end: datetime | None = None,
        catch_up: Duration | None = None,
        connection: object = None,
    ) -> str:
        """Store a job that runs at the times that `expression` names in `tz`. Returns its key.

        If the key has this expression and zone already, the job keeps its place. Slots that are
        missed make one late run, unless the latest is more than `catch_up` ago.
        """
        change = self._changes.cron(expression, args, tz, key, start, end, catch_up)
        return self._client.apply(change, connection, adds=True).key

    def cancel(self, key: Key, *, connection: object = None) -> bool:
        """Forget the job, and ask a run in progress to stop. Returns whether it saved a start."""
        change = self._client.apply(self._changes.cancel(key), connection)
        return edits.would_start(change.old, change.now)

    def get(self, key: Key) -> StoredJob | None:
        """The job as the store has it now, or None if there is none."""
        return self._client.get(self._changes.row_id(key))

    async def aschedule(
        self: _Taking[Unpack[Ts]],
        delay: Duration,
        /,
        *args: Unpack[Ts],
        key: Key | None = None,
        connection: object = None,
    ) -> str:
        """As `schedule`, without blocking the asyncio loop."""
        change = self._changes.after(delay, args, key)
        return (await self._client.aapply(change, connection, adds=True)).key

    async def aschedule_at(
        self: _Taking[Unpack[Ts]],
        when: datetime,
        /,
        *args: Unpack[Ts],
        key: Key | None = None,
        connection: object = None,
    ) -> str:
        """As `schedule_at`, without blocking the asyncio loop."""
        change = self._changes.at(when, args, key)
        return (await self._client.aapply(change, connection, adds=True)).key

    async def aschedule_cron(
        self: _Taking[Unpack[Ts]],
        expression: str,
        /,
        *args: Unpack[Ts],
        tz: str | tzinfo,
        key: Key,
        start: datetime | None = None,
        end: datetime | None = None,
        catch_up: Duration | None = None,
        connection: object = None,
    ) -> str:
        """As `schedule_cron`, without blocking the asyncio loop."""
        change = self._changes.cron(expression, args, tz, key, start, end, catch_up)
        return (await self._client.aapply(change, connection, adds=True)).key

    async def acancel(self, key: Key, *, connection: object = None) -> bool:
        """As `cancel`, without blocking the asyncio loop."""
        change = await self._client.aapply(self._changes.cancel(key), connection)
        return edits.would_start(change.old, change.now)

    async def aget(self, key: Key) -> StoredJob | None:
        """As `get`, without blocking the asyncio loop."""
        return await self._client.aget(self._changes.row_id(key))
