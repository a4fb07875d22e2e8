"""The clock, and the one place where durations become nanoseconds."""

import time
from datetime import UTC, datetime, timedelta
from typing import Any

from tickwell import _native
from tickwell._codes import ASAP, NEVER
from tickwell._process import ORIGIN_NS

Duration = float | timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def now_ns() -> int:
    """Monotonic nanoseconds since tickwell was imported."""
    return _native.monotonic_ns() - ORIGIN_NS


class SystemClock:
    def now_ns(self) -> int:
        return now_ns()

    def wall_ns(self) -> int:
        return time.time_ns()


SYSTEM_CLOCK = SystemClock()


def to_ns(duration: Any, what: str) -> int:
    """The nearest whole nanosecond, from 0 to NEVER. `what` names the argument in errors."""
    kind = type(duration)
    if kind is float:
        seconds = duration
        if 0 <= seconds < 1e6:  # here a double still resolves fractions of a nanosecond
            ns = int(seconds * 1e9 + 0.5)
            return ns  # noqa: RET504  # compiled, the typed variable makes it a C cast
    elif kind is int and duration >= 0 and duration < 1_000_000_000:
        ns = int(duration)
        return ns * 1_000_000_000
    return min(max(to_signed_ns(duration, what), 0), NEVER)


def positive_ns(duration: Any, what: str) -> int:
    ns = to_ns(duration, what)
    if ns == 0:
        raise ValueError(f"{what} must be more than 0, not {duration!r}: give it in seconds")
    return ns


def nonnegative_ns(duration: Any, what: str) -> int:
    if to_signed_ns(duration, what) < 0:
        raise ValueError(f"{what} must be 0 or more, not {duration!r}")
    return to_ns(duration, what)


def to_signed_ns(duration: Any, what: str) -> int:
    if isinstance(duration, timedelta):
        return duration // _MICROSECOND * 1000
    if type(duration) is int:
        return duration * 1_000_000_000
    if isinstance(duration, bool) or not (isinstance(duration, float) or _is_real(duration)):
        hint = "; for a time of day use schedule_at" if isinstance(duration, datetime) else ""
        raise TypeError(
            f"{what} must be seconds or a timedelta, such as 1.5 or timedelta(minutes=5), "
            f"not {duration!r:.60}{hint}"
        )
    exact = duration if hasattr(duration, "as_integer_ratio") else float(duration)
    try:
        top, bottom = exact.as_integer_ratio()
    except OverflowError:
        return NEVER if exact > 0 else -NEVER
    except ValueError:
        raise ValueError(f"{what} is NaN: give a number of seconds, or inf for never") from None
    return int((top * 2_000_000_000 + bottom) // (2 * bottom))


def _is_real(value: object) -> bool:
    import numbers  # rarely needed, and slow to import
    from decimal import Decimal

    return isinstance(value, numbers.Real | Decimal)


def later(instant: int, ns: int) -> int:
    """`instant + ns`, saturating. `ns` is not negative."""
    return NEVER if ns == NEVER or instant > NEVER - ns else instant + ns


def clamp(instant: int) -> int:
    """Any integer as a deadline."""
    return min(max(instant, ASAP), NEVER)


def to_wall_ns(when: datetime, what: str) -> int:
    if not isinstance(when, datetime):
        raise TypeError(
            f"{what} must be an aware datetime, not {when!r:.60}: make one with "
            "datetime.fromtimestamp(seconds, UTC) or datetime.combine(day, time, zone)"
        )
    if when.utcoffset() is None:
        raise ValueError(
            f"{what} is a naive datetime, which names no instant: give it a zone, as in "
            f"{what}.replace(tzinfo=ZoneInfo('Europe/Berlin')), or {what}.astimezone() for local"
        )
    return clamp((when - _EPOCH) // _MICROSECOND * 1000)


def to_datetime(wall_ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=wall_ns // 1000)
