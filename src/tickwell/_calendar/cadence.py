"""A cron job's way through its slots."""

from __future__ import annotations

from datetime import datetime, tzinfo
from random import Random

from tickwell._calendar.cron import Cron
from tickwell._jobs.cadence import Calendar
from tickwell._util.durations import Duration


class CronCalendar(Calendar):
    def __init__(
        self,
        expression: str,
        tz: str | tzinfo,
        start: datetime | None,
        end: datetime | None,
        jitter: Duration,
        catch_up_ns: int,
        random: Random | None,
    ) -> None:
        self.text = f"{expression} {tz}"
        self._cron = Cron(expression, tz)
        self._catch_up_ns = catch_up_ns
        self._begun = 0

    def first(self, now: int) -> int:
        return self._cron.first(now, self._catch_up_ns)

    def resume(self, now: int) -> int:
        return self._cron.from_now(now)

    def begin(self, deadline: int, now: int) -> tuple[int, int]:
        self._begun, passed = self._cron.begin(deadline, now)
        self.slot = self._cron.slot(self._begun)
        return self._begun, passed

    def missed(self, now: int) -> int:
        return 0

    def after(self, now: int) -> int:
        return self._cron.from_now(self._begun)

    def stepped_back(self, deadline: int, now: int, name: str) -> int:
        return deadline

    def time_of(self, deadline: int) -> datetime:
        return self._cron.slot(deadline)
