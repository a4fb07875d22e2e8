"""A cron schedule in a row's terms: microseconds, and None for no slot."""

from datetime import datetime, timedelta, timezone
from functools import lru_cache

from tickwell._cron.cron import Cron
from tickwell._stored.job import CronSpec
from tickwell._util.durations import to_datetime
from tickwell._util.states import NEVER


class Schedule:
    """`text` is the same in all processes that have this expression and zone.

    `spec` makes the schedule again, and is None if its zone is known only to this process.
    """

    def __init__(self, cron: Cron) -> None:
        self.cron = cron
        tz = cron.to_datetime(0).tzinfo
        zone: str | int | None = cron.zone_name
        if zone is None and isinstance(tz, timezone):
            zone = int(tz.utcoffset(None).total_seconds())
            tz = timezone(timedelta(seconds=zone))  # Its name, such as CET, is not stored.
        self.text = f"{cron.expression} {cron.zone_name or _describe(tz)}"
        start, end = (None if t is None else t // 1000 for t in (cron.start, cron.end))
        self.spec = None if zone is None else (cron.expression, zone, start, end)

    def next_slot(self, after: int) -> int | None:
        slot = self.cron.next_slot(_last_ns(after))
        return None if slot == NEVER else slot // 1000

    def latest_slot(self, after: int, until: int) -> int | None:
        slot = self.cron.latest_slot(_last_ns(after), _last_ns(until))
        return None if slot is None else slot // 1000

    def count_slots(self, after: int, until: int) -> int:
        return self.cron.count_slots(_last_ns(after), _last_ns(until))

    def gap_after(self, slot: int) -> int:
        return self.cron.gap_after(_last_ns(slot)) // 1000 + 1

    def to_datetime(self, instant: int) -> datetime:
        return self.cron.to_datetime(instant * 1000)


def _last_ns(microsecond: int) -> int:
    """A slot counts as being at the start of its microsecond."""
    return microsecond * 1000 + 999


def _describe(tz: object) -> str:
    text = str(tz)
    return type(tz).__name__ if " at 0x" in text else text  # An address differs in each process.


@lru_cache(maxsize=1024)
def from_spec(spec: CronSpec) -> Schedule:
    expression, zone, *limits = spec
    tz = zone if isinstance(zone, str) else timezone(timedelta(seconds=zone))
    start, end = (None if t is None else to_datetime(t * 1000) for t in limits)
    return Schedule(Cron(expression, tz, start, end))
