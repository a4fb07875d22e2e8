"""Turns a call on a stored task into a change to one row, or refuses it."""

import os
from collections.abc import Callable
from datetime import datetime, tzinfo

from tickwell._cron.cron import Cron
from tickwell._stored import edits
from tickwell._stored.arguments import Key, checked_key, encode
from tickwell._stored.client import Client
from tickwell._stored.editor import Change, Rule
from tickwell._stored.job import Job, Owed
from tickwell._stored.options import optional_duration
from tickwell._stored.row import FOREVER, RowId
from tickwell._stored.rules import later
from tickwell._stored.schedule import Schedule
from tickwell._util.checks import check_arguments
from tickwell._util.clock import after
from tickwell._util.durations import Duration, to_wall_ns
from tickwell._util.errors import quote


class TaskChanges:
    def __init__(self, name: str, fn: Callable[..., object], keep: int, client: Client) -> None:
        self._name = name
        self._fn = fn
        self._keep = keep
        self._client = client
        self._arities: set[int] = set()  # The numbers of arguments that `fn` is known to take.

    def row_id(self, key: Key) -> RowId:
        return self._name, checked_key(key)

    def after(self, delay: Duration, args: tuple[object, ...], key: Key | None) -> Change:
        wait = -(-after(0, delay, "delay") // 1000)
        return self._once(lambda now: later(now, wait), args, key)

    def at(self, when: datetime, args: tuple[object, ...], key: Key | None) -> Change:
        instant = min(max(to_wall_ns(when, "when") // 1000, 0), FOREVER)
        return self._once(lambda now: instant, args, key)

    def _once(
        self, time: Callable[[int], int], args: tuple[object, ...], key: Key | None
    ) -> Change:
        job = self._job(os.urandom(16).hex() if key is None else key, args)
        return self._replace(
            job.id,
            lambda old, now: edits.replace(old, job._replace(owed=Owed(time(now), time(now)))),
        )

    def cron(
        self,
        expression: str,
        args: tuple[object, ...],
        tz: str | tzinfo,
        key: Key,
        start: datetime | None,
        end: datetime | None,
        catch_up: Duration | None,
    ) -> Change:
        schedule = Schedule(Cron(expression, tz, start, end))
        if schedule.spec is None:
            raise ValueError(
                f"the zone {quote(tz)} has no name by which another process could find it: give "
                "an IANA name such as 'Europe/Berlin'"
            )
        job = self._job(key, args)._replace(catch_up=optional_duration(catch_up, "catch_up"))
        return self._replace(
            job.id, lambda old, now: edits.schedule_cron(old, job, schedule, self._keep, now)
        )

    def cancel(self, key: Key) -> Change:
        return self._replace(self.row_id(key), edits.cancel)

    def _replace(self, row_id: RowId, rule: Rule) -> Change:
        return self._client.change(row_id, rule, overwrites=True, keep=self._keep)

    def _job(self, key: Key, args: tuple[object, ...]) -> Job:
        if len(args) not in self._arities:
            check_arguments(self._fn, args)
            self._arities.add(len(args))
        return Job(*self.row_id(key), encode(args))
