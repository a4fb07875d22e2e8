"""Reads cron expressions and zone names as people type them, and says what is wrong."""

import difflib
import re
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FIELDS = {
    "second": "0-59",
    "minute": "0-59",
    "hour": "0-23",
    "day-of-month": "1-31, L or LW",
    "month": "1-12 or jan-dec",
    "day-of-week": "0-7 or sun-sat",
}
_LONG_NAMES = re.compile(
    r"\b(?:(?:sun|mon|tues|wednes|thurs|fri|satur)day|january|february|march|april|june|july"
    r"|august|september|october|november|december)\b"
)
_SLIPS = [  # tried only on an expression that is wrong anyway
    (r"^\w+=", "that is a variable, not a time field: for a zone, use tz="),
    (r"^(\S+ ){3,5}\?", "'?' is Quartz syntax: write * instead, and leave out any year"),
    (r"^(\S+ ){5,6}(\d{4}\S*)$|^(\S+ ){6}\*$", "a year field is Quartz syntax: leave it out"),
    (r"^(\S+ ){0,5}\S*(, | ,)", "a list cannot have spaces: write 9,17"),
    (r"^(\S+ ){0,5}\S*[\u2010-\u2015\u2212]", "that dash is not a plain hyphen: retype it as -"),
]
_ANY_DAY = datetime(2000, 1, 1)


def read_expression(expression: object) -> str:
    """The expression as cronsim takes it."""
    if not isinstance(expression, str):
        raise TypeError(f"a cron expression is a string such as '30 2 * * *', not {expression!r}")
    try:
        return _read(expression)
    except ValueError as problem:
        raise ValueError(f"bad cron expression {expression!r}: {problem}") from None


@lru_cache(maxsize=256)
def _read(expression: str) -> str:
    typed = expression.split()
    if typed and typed[0].startswith("@"):
        return _expand(typed[0], typed[1:])
    fields = [_LONG_NAMES.sub(lambda name: name[0][:3], field.lower()) for field in typed]
    for last in fields[4:6]:  # as the end of a range, Sunday is 7
        fields[fields.index(last, 4)] = re.sub(r"(?<!sun)(?<!0)-sun\b", "-7", last)
    problem = _problem(fields)
    if problem is None:
        return " ".join(fields)
    for pattern, diagnosis in _SLIPS:
        if re.search(pattern, " ".join(fields)):
            raise ValueError(diagnosis)
    for length in (6, 5):
        rest = " ".join(typed[length:])
        if re.match(r"[^\d*]", rest) and _problem(fields[:length]) is None:
            raise ValueError(
                _trailing(rest) + (f" (as a sixth field: {problem})" * (len(typed) == 6))
            )
    raise ValueError(problem)


def _expand(nickname: str, rest: list[str]) -> str:
    if nickname.lower() == "@reboot":
        raise ValueError("@reboot is not a time: to run once at start-up, use submit()")
    if nickname.lower() not in _NICKNAMES:
        raise ValueError(f"unknown {nickname!r}: use one of {', '.join(_NICKNAMES)}")
    if rest:
        raise ValueError(_trailing(" ".join(rest)))
    return _NICKNAMES[nickname.lower()]


def _trailing(rest: str) -> str:
    if rest.startswith("#"):
        return f"{rest!r} is a comment: give only the time fields"
    return f"{rest!r} looks like a command: give only the time fields, and pass the job as fn"


def _problem(fields: list[str]) -> str | None:
    if len(fields) not in (5, 6):
        return (
            f"it has {len(fields)} field(s), and needs 5 (minute, hour, day-of-month, month, "
            "day-of-week), or 6 with seconds first"
        )
    fields = ["0", *fields][-6:]
    for place, (name, allowed) in enumerate(_FIELDS.items()):
        alone = [field if i == place else "*" for i, field in enumerate(fields)]
        try:
            CronSim(" ".join(alone), _ANY_DAY)
        except (CronSimError, TypeError, AssertionError):  # it trips over some steps of L and #
            quartz = place in (3, 5) and re.search(r"\dw|l-\d|^l$", fields[place])
            hint = "that Quartz syntax is not supported; " if quartz else ""
            hint += "a range runs upwards, as in 22-23,0-2; " if "-" in fields[place] else ""
            return f"bad {name} {fields[place]!r}: {hint}use {allowed}, with * , - or /"
    try:
        next(CronSim(" ".join(fields), _ANY_DAY))
    except (CronSimError, StopIteration):
        return f"the date never comes: day-of-month {fields[3]!r} in month {fields[4]!r}"
    return None


def read_zone(tz: object) -> tzinfo:
    tz = getattr(tz, "zone", None) or tz  # a pytz zone cannot be attached with `replace`
    if isinstance(tz, tzinfo):
        return tz
    if not isinstance(tz, str):
        raise TypeError(f"tz must be a zone name such as 'Europe/Berlin' or a tzinfo, not {tz!r}")
    try:
        return ZoneInfo(tz)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return _look_up_zone(tz)


def _look_up_zone(typed: str) -> tzinfo:
    wanted = "/".join("_".join(part.split()) for part in typed.lower().split("/"))
    if wanted == "utc":
        return UTC
    zones = {name.lower(): name for name in sorted(available_timezones())}
    if wanted in zones:
        return ZoneInfo(zones[wanted])
    near = [key for key in zones if key.endswith(f"/{wanted}") and not key.startswith("etc/")]
    if len(wanted) > 5 and not re.search(r"\d", wanted):  # AEST is not EST, nor GMT+2 Etc/GMT+2
        near = near or difflib.get_close_matches(wanted, zones, 3, 0.8)
    hint = f"did you mean {' or '.join(repr(zones[key]) for key in near)}?"
    raise ValueError(
        f"unknown time zone {typed!r}: "
        + (hint if near else "use an IANA name such as 'Europe/Berlin' or 'UTC'")
    )
