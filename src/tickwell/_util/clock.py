"""The arithmetic of time that every timer needs. `durations` has the rest."""

from typing import Any

from tickwell._util import native
from tickwell._util.durations import refuse_timestamp, to_signed_ns
from tickwell._util.process import ORIGIN_NS
from tickwell._util.states import NEVER

_FAR = NEVER // 2


def system_now() -> int:
    return native.monotonic_ns() - ORIGIN_NS


def to_ns(duration: Any, what: str) -> int:
    """The nearest whole nanosecond, from 0 to NEVER. `what` names the argument in errors."""
    if type(duration) is float and duration >= 0 and duration < 1e6:
        return after(0, duration, what)
    return _convert(duration, what)


def after(instant: int, duration: Any, what: str) -> int:
    """The deadline that is `duration` after `instant`. A Unix time is no duration."""
    if type(duration) is float:
        seconds = duration
        if 0 <= seconds < 1e6 and instant < _FAR:  # Here a double resolves parts of a nanosecond.
            ns = int(seconds * 1e9 + 0.5)
            return instant + ns
    elif type(duration) is int and duration >= 0 and duration < 1_000_000_000:
        ns = int(duration)
        return later(instant, ns * 1_000_000_000)
    return later(instant, refuse_timestamp(duration, _convert(duration, what), what))


def _convert(duration: Any, what: str) -> int:
    return min(max(to_signed_ns(duration, what), 0), NEVER)


def later(instant: int, ns: int) -> int:
    """`instant + ns`, saturating. `ns` is not negative."""
    return NEVER if ns == NEVER or instant > NEVER - ns else instant + ns
