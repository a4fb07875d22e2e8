"""The system's clock, and how what users give as a time becomes nanoseconds."""

from datetime import UTC, datetime, timedelta
from typing import Any, Protocol, runtime_checkable

from tickwell._util.errors import quote
from tickwell._util.process import ORIGIN_NS, monotonic_ns, wall_ns
from tickwell._util.states import ASAP, NEVER

Duration = float | timedelta

SECOND = 10**9
MINUTE = 60 * SECOND
YEAR = 366 * 86_400 * SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


@runtime_checkable
class Clock(Protocol):
    """Where an executor reads the time: deadlines from `now_ns`, the calendar from `wall_ns`."""

    def now_ns(self) -> int:
        """Monotonic nanoseconds."""

    def wall_ns(self) -> int:
        """Nanoseconds since the Unix epoch."""


Clock.__module__ = "tickwell"


def now_ns() -> int:
    """Monotonic nanoseconds since tickwell was imported."""
    return monotonic_ns() - ORIGIN_NS


class SystemClock:
    def now_ns(self) -> int:
        return monotonic_ns() - ORIGIN_NS

    def wall_ns(self) -> int:
        return wall_ns()


SYSTEM_CLOCK = SystemClock()


def positive_ns(duration: Any, what: str) -> int:
    ns = to_signed_ns(duration, what)
    if ns <= 0:
        raise ValueError(f"{what} must be more than 0, not {quote(duration)}: give it in seconds")
    return refuse_timestamp(duration, min(ns, NEVER), what)


def nonnegative_ns(duration: Any, what: str) -> int:
    ns = to_signed_ns(duration, what)
    if ns < 0:
        raise ValueError(f"{what} must be 0 or more, not {quote(duration)}")
    return refuse_timestamp(duration, min(ns, NEVER), what)


def refuse_timestamp(duration: object, ns: int, what: str) -> int:
    """Returns `ns`, unless the number that it came from is a Unix time given as a duration."""
    if ns > YEAR and not isinstance(duration, timedelta) and abs(ns - wall_ns()) <= YEAR:
        raise ValueError(
            f"{what}={quote(duration)} looks like a Unix timestamp, and would last for decades: "
            "give the seconds from now, or use schedule_at(datetime.fromtimestamp(when, UTC), fn)"
        )
    return ns


def to_signed_ns(duration: Any, what: str) -> int:
    if type(duration) is int:
        return duration * SECOND
    if isinstance(duration, timedelta):  # That of pandas has nanoseconds too.
        return duration // _MICROSECOND * 1000 + int(getattr(duration, "nanoseconds", 0))
    if type(duration).__name__ == "timedelta64":  # NumPy calls it an integer, whatever its unit.
        raise TypeError(
            f"{what} is a NumPy duration: give it in seconds, as {what} / np.timedelta64(1, 's')"
        )
    if isinstance(duration, bool) or not (isinstance(duration, float) or _is_real(duration)):
        hint = "; for a time of day use schedule_at" if isinstance(duration, datetime) else ""
        raise TypeError(
            f"{what} must be seconds or a timedelta, such as 1.5 or timedelta(minutes=5), "
            f"not {quote(duration)}{hint}"
        )
    exact = duration if hasattr(duration, "as_integer_ratio") else float(duration)
    try:
        top, bottom = exact.as_integer_ratio()
    except OverflowError:
        return NEVER if exact > 0 else -NEVER
    except ValueError:
        raise ValueError(f"{what} is NaN: give a number of seconds, or inf for never") from None
    return (int(top) * 2 * SECOND + int(bottom)) // (2 * int(bottom))


def _is_real(value: object) -> bool:
    import numbers  # These are rarely needed, and slow to import.
    from decimal import Decimal

    return isinstance(value, numbers.Real | Decimal)


def clamp(instant: int) -> int:
    """Any integer as a deadline."""
    return min(max(instant, ASAP), NEVER)


def to_instant(ns: Any, what: str) -> int:
    kind = type(ns)
    if kind is bool or not hasattr(kind, "__index__") or kind.__name__ == "timedelta64":
        raise TypeError(
            f"{what} must be an int, on the clock of executor.clock.now_ns(), not {quote(ns)}"
        )
    return clamp(ns.__index__())


def to_deadline(ns: object, clock: Clock) -> int:
    deadline = to_instant(ns, "deadline_ns")
    is_unix_time = deadline > YEAR and abs(deadline - wall_ns()) <= YEAR
    if is_unix_time and abs(deadline - clock.now_ns()) > YEAR:
        raise ValueError(
            f"deadline_ns={deadline} looks like a Unix timestamp, and is decades away on this "
            "clock: count from executor.clock.now_ns(), or use schedule_at() for a time of day"
        )
    return deadline


def to_wall_ns(when: datetime, what: str) -> int:
    if not isinstance(when, datetime):
        raise TypeError(
            f"{what} must be an aware datetime, not {quote(when)}: make one with "
            "datetime.fromtimestamp(seconds, UTC) or datetime.combine(day, time, zone)"
        )
    if when.utcoffset() is None:
        raise ValueError(
            f"{what} is a naive datetime, which names no instant: give it a zone, as in "
            f"{what}.replace(tzinfo=ZoneInfo('Europe/Berlin')), or {what}.astimezone() for local"
        )
    return clamp(to_signed_ns(when - _EPOCH, what))


def to_datetime(wall_ns: int) -> datetime:
    # Imported under freezegun, `_EPOCH` is of its subclass, and would pass that on for good.
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=wall_ns // 1000)
