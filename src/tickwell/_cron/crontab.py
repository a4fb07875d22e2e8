"""Reads cron expressions as people type them, and says what is wrong."""

import re
from functools import lru_cache
from typing import NamedTuple

from tickwell._cron.dialects import WEEKDAYS, recognize
from tickwell._cron.pattern import DAY, Pattern, parse
from tickwell._util.durations import SECOND
from tickwell._util.errors import quote


class Expression(NamedTuple):
    text: str
    rule: Pattern | int  # For @every, the length in nanoseconds.
    warning: str | None = None


class _Field(NamedTuple):
    name: str
    allowed: str
    size: int
    unit: str


_FIELDS = [
    _Field("second", "0-59", 60, "seconds"),
    _Field("minute", "0-59", 60, "minutes"),
    _Field("hour", "0-23", 24, "hours"),
    _Field("day-of-month", "1-31, L or LW", 31, "days"),
    _Field("month", "1-12 or jan-dec", 12, "months"),
    _Field("day-of-week", "0-7 or sun-sat", 7, "days"),
]
_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
_LONG_NAMES = re.compile(
    r"\b(?:(?:sun|mon|tues|wednes|thurs|fri|satur)day|january|february|march|april|june|july"
    r"|august|september|october|november|december|tues|weds|thurs?|sept)\b"
)
_WORDS = "a schedule in words starts with @, as in '@daily' or '@every 90m'"
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"  # Files and web pages leave these around words.
_SLIPS = [  # These are tried only on an expression that is wrong anyway.
    (r"\\?[\"'`\u2018\u2019\u201c\u201d]", "the quotes are part of the string: remove them"),
    (r"\w+=", "that is a variable, not a time field: for a zone, use tz="),
    (r"#", "the # makes it a comment: remove it"),
    (r"(every|hourly|daily|midnight|weekly|monthly|yearly|annually)\b", _WORDS),
    (r"\d\d?:\d\d", "a time of day is two fields, the minute first: 02:45 daily is '45 2 * * *'"),
    (r"(\S+ ){0,5}\S*(, | ,| and )", "a list cannot have spaces: write it as 9,17"),
    (r"(\S+ ){0,5}\S*( ?- | -| to |\.\.)(\d|\w{3}\b)", "a range is one hyphen, as in mon-fri"),
    (r"(\S+ ){0,5}\S*(/ \d| /\d)", "a step cannot have spaces: write it as */5"),
    (r"(\S+ ){0,4}\S*\*\*", "put a space between fields, as in '*/5 * * * *'"),
    (r"(\S+ ){0,4}\S*\\\*", "the backslashes are part of the string: remove them"),
    (r"(\S+ ){0,5}\S*[\u2010-\u2015\u2212]", "that dash is not a plain hyphen: retype it as -"),
]
_CALENDAR_CYCLE = 28 * 366 * DAY  # Every date falls on every weekday within it.


def read_expression(expression: object) -> Expression:
    if not isinstance(expression, str):
        raise TypeError(
            f"a cron expression is a string such as '30 2 * * *', not {quote(expression)}"
        )
    try:
        return _read(expression)
    except ValueError as problem:
        raise ValueError(f"bad cron expression {_quote(expression, 80)}: {problem}") from None


def _quote(text: str, limit: int = 50) -> str:
    quoted = repr(text)
    return quoted if len(quoted) <= limit else f"{quoted[:limit]}..."


@lru_cache(maxsize=4096)
def _read(expression: str) -> Expression:
    typed = [field for word in expression.split() if (field := word.strip(_INVISIBLE))]
    text = " ".join(typed)
    if text[:6].lower() == "@every":
        return Expression(text, _read_length(text[6:].strip()) * SECOND)
    if text.startswith("@"):
        typed = _expand(typed[0], typed[1:]).split()
    fields = [_LONG_NAMES.sub(lambda name: name[0][:3], field.lower()) for field in typed]
    try:
        return Expression(text, _read_fields(fields), _wide_step(text, fields))
    except ValueError as problem:
        raise ValueError(_diagnose(typed, fields, str(problem))) from None


def _read_length(text: str) -> int:
    """What follows @every, in seconds."""
    if not re.fullmatch(r"([0-9]{1,12} ?[a-z]++ ?)++", text.lower()):
        raise ValueError("@every takes whole numbers with units, as in '@every 90s' or '1h30m'")
    if "M" in text and not re.search("[HS]", text):
        raise ValueError("M could be minutes or months: write m, or for months use cron fields")
    seconds = 0
    for number, unit in re.findall(r"(\d+) ?([a-z]+)", text.lower()):
        if unit not in _UNITS:
            raise ValueError(
                f"unknown unit {_quote(unit)}: use s (seconds), m (minutes), h, d or w. Months and "
                "years need cron fields, and less than a second needs schedule_at_fixed_rate"
            )
        seconds += int(number) * _UNITS[unit]
    if not 0 < seconds <= 36_525 * DAY:
        raise ValueError("the interval must be more than 0: give from 1s to 100 years")
    return seconds


def _expand(nickname: str, rest: list[str]) -> str:
    if nickname.lower() == "@reboot":
        raise ValueError("@reboot is not a time: to run once at start-up, use submit()")
    if nickname.lower() not in _NICKNAMES:
        raise ValueError(f"unknown {_quote(nickname)}: use {', '.join(_NICKNAMES)} or @every")
    if rest:
        raise ValueError(_trailing(" ".join(rest)))
    return _NICKNAMES[nickname.lower()]


def _read_fields(fields: list[str]) -> Pattern:
    if len(fields) not in (5, 6):
        raise ValueError(
            f"it has {len(fields)} field(s), and needs 5 (minute, hour, day-of-month, month, "
            "day-of-week), or 6 with seconds first"
        )
    fields = ["0", *fields][-6:]
    fields[5] = re.sub(r"(?<!sun)(?<!0)-sun\b", "-7", fields[5])  # Ending a range, Sunday is 7.
    try:
        pattern = Pattern(fields)
    except ValueError:
        for place, field in enumerate(fields):
            _check_field(place, field)
    else:
        if pattern.first(0, _CALENDAR_CYCLE) is not None:
            return pattern
    day, month = _quote(fields[3], 30), _quote(fields[4], 30)
    raise ValueError(f"the date never comes: day-of-month {day} in month {month}")


def _check_field(place: int, field: str) -> None:
    try:
        parse([field if i == place else "*" for i in range(6)])
    except ValueError:
        name, allowed, *_ = _FIELDS[place]
        hint = "a range runs upwards, as in 22-23,0-2; " if "-" in field else ""
        raise ValueError(
            f"bad {name} {_quote(field)}: {hint}use {allowed}, with * , - or /"
        ) from None


def _problem(fields: list[str]) -> str | None:
    try:
        _read_fields(fields)
    except ValueError as problem:
        return str(problem)
    return None


def _diagnose(typed: list[str], fields: list[str], problem: str) -> str:
    """The likeliest cause, which is often not the first field that cannot be read."""
    for pattern, diagnosis in _SLIPS:
        if re.match(pattern, " ".join(fields)):
            return diagnosis
    if dialect := recognize(fields):
        fits = len(dialect.fields) in (5, 6) and len(translation := " ".join(dialect.fields)) < 100
        if fits and _problem(dialect.fields) is None:
            return f"{dialect.origin}. Here, write {translation!r}{dialect.remark}"
        return f"{dialect.origin}. {dialect.otherwise}"
    for length in (6, 5):
        rest = " ".join(typed[length:])
        # To call a mistyped last field a command would shift the meaning of all the others.
        is_field = re.match(rf"$|[\d*]|({'|'.join(WEEKDAYS)})\b", " ".join(fields[length:]))
        if not is_field and _problem(fields[:length]) is None:
            return _trailing(rest) + (f" (as a sixth field: {problem})" * (len(typed) == 6))
    return problem


def _trailing(rest: str) -> str:
    if rest.startswith("#"):
        return f"{_quote(rest)} is a comment: give only the time fields"
    if re.fullmatch(r"(?i:utc|gmt|z)|[A-Z]{2,3}T|[A-Z][A-Za-z]+(/[A-Z][-+\w]+)+", rest):
        return f"{_quote(rest)} looks like a time zone: give it as tz= instead"
    return f"{_quote(rest)} looks like a command: give only the time fields, and pass the job as fn"


def _wide_step(text: str, fields: list[str]) -> str | None:
    for field, (name, _, size, unit) in zip(fields, _FIELDS[-len(fields) :], strict=True):
        for step in re.findall(r"/0*(\d{1,12})", field):
            if int(step) > size:
                every = "@every, in days" if unit == "months" else f"'@every {step}{unit[0]}'"
                return (
                    f"in the cron expression {_quote(text, 80)}, the step {step} is wider than "
                    f"the {name} field, so it matches only its first value. For a run every "
                    f"{step} {unit}, whatever the time and day, use {every}; start= sets the first"
                )
    return None
