"""Reads cron expressions as people type them, and says what is wrong."""

import re
from functools import lru_cache
from typing import NamedTuple

from tickwell._cron.dialects import WEEKDAYS, recognize
from tickwell._cron.intervals import Interval, read_interval
from tickwell._cron.pattern import Pattern, matches
from tickwell._util.errors import quote

_LONGEST = 1000


class Expression(NamedTuple):
    text: str  # As it was typed, with single spaces and no comment.
    normal: str  # The same in one case, with short names.
    rule: Pattern | Interval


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
_LONG_NAMES = re.compile(
    r"\b(?:(?:sun|mon|tues|wednes|thurs|fri|satur)day|january|february|march|april|june|july"
    r"|august|september|october|november|december|tues|weds|thurs?|sept)\b"
)
_WORDS = "a schedule in words starts with @, as in '@daily' or '@every 90m'"
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"  # Files and web pages leave these around words.
_SLIPS = [  # These are tried only on an expression that is wrong anyway.
    (r"\\?[\"'`\u2018\u2019\u201c\u201d]", "the quotes are part of the string: remove them"),
    (r"\w+=", "that is a variable, not a time field: for a zone, use tz="),
    (r"\S*( \S+)*#( |$|[a-z]{2})", "put a space before the # of a comment"),
    (r"(every|hourly|daily|midnight|weekly|monthly|yearly|annually)\b", _WORDS),
    (r"\d\d?:\d\d", "a time of day is two fields, the minute first: 02:45 daily is '45 2 * * *'"),
    (r"(\S+ ){0,5}\S*(, | ,| and )", "a list cannot have spaces: write it as 9,17"),
    (r"(\S+ ){0,5}\S*( ?- | -| to |\.\.)(\d|\w{3}\b)", "a range is one hyphen, as in mon-fri"),
    (r"(\S+ ){0,5}\S*(/ \d| /\d)", "a step cannot have spaces: write it as */5"),
    (r"(\S+ ){0,4}\S*\*\*", "put a space between fields, as in '*/5 * * * *'"),
    (r"(\S+ ){0,4}\S*\\\*", "the backslashes are part of the string: remove them"),
    (r"(\S+ ){0,5}\S*[\u2010-\u2015\u2212]", "that dash is not a plain hyphen: retype it as -"),
]
_WEEKDAY = rf"[0-7]|{'|'.join(WEEKDAYS)}"


def read_expression(expression: object) -> Expression:
    if not isinstance(expression, str):
        raise TypeError(
            f"a cron expression is a string such as '30 2 * * *', not {quote(expression)}"
        )
    if len(expression) > _LONGEST:
        raise ValueError(
            f"bad cron expression: it has {len(expression):,} characters, and the limit is "
            f"{_LONGEST:,}. Give one schedule, and shorten its lists with ranges and steps"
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
    typed = _without_comments(expression)
    text = " ".join(typed)
    if text[:6].lower() == "@every":
        length = text[6:].strip()
        return Expression(text, f"@every {length.lower()}", read_interval(length))
    if text.startswith("@"):
        return Expression(text, text.lower(), _read_fields(_expand(typed[0], typed[1:]).split()))
    fields = [_LONG_NAMES.sub(lambda name: name[0][:3], field.lower()) for field in typed]
    try:
        pattern = _read_fields(fields)
    except ValueError as problem:
        raise ValueError(_diagnose(typed, fields, str(problem))) from None
    _check_steps(fields)
    normal = re.sub(r"(?<![a-z])lw?", lambda last: last[0].upper(), " ".join(fields))
    return Expression(text, normal, pattern)


def _without_comments(expression: str) -> list[str]:
    """The words. A comment ends with its line, so that it cannot hide a second schedule."""
    words: list[str] = []
    for line in expression.splitlines():
        text = " ".join(word for typed in line.split() if (word := typed.strip(_INVISIBLE)))
        if nth := re.search(rf"(?i)^[^#@]*\b({_WEEKDAY})[a-z]* #([1-5]\b| [1-5]$)", text):
            raise ValueError(
                f"that # could number a weekday or start a comment: write {nth[1]}#{nth[2].strip()}"
                " with no space, or start the comment with a word"
            )
        words += f" {text}".partition(" #")[0].split()
    if not words and "#" in expression:
        raise ValueError("the # makes it all a comment: remove it")
    return words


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
        return Pattern(fields)
    except ValueError:
        for place, field in enumerate(fields):
            _check_field(place, field)
    day, month = _quote(fields[3], 30), _quote(fields[4], 30)
    raise ValueError(f"the date never comes: day-of-month {day} in month {month}")


def _check_field(place: int, field: str) -> None:
    try:
        matches(" ".join(field if i == place else "*" for i in range(6)))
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
            _check_steps(dialect.fields)  # Or the translation would be refused in its turn.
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
    if re.fullmatch(r"(?i:utc|gmt|z)|[A-Z]{2,3}T|[A-Z][A-Za-z]+(/[A-Z][-+\w]+)+", rest):
        return f"{_quote(rest)} looks like a time zone: give it as tz= instead"
    return f"{_quote(rest)} looks like a command: give only the time fields, and pass the job as fn"


def _check_steps(fields: list[str]) -> None:
    """Refuse the steps that cronsim reads, though not as their writer meant them."""
    for field, (name, _, size, unit) in zip(fields, _FIELDS[-len(fields) :], strict=True):
        for first, digits in re.findall(r"([^,]+)/(\d+)", field):
            if (step := int(digits)) > size:
                raise ValueError(_wide_step(name, step, unit))
            if first in ("l", "lw"):
                raise ValueError(f"{first.upper()} is one day, and takes no step: remove /{step}")
            if name == "day-of-week" and re.fullmatch(rf"0*({_WEEKDAY})", first):
                _check_weekday_step(first, step)


def _wide_step(name: str, step: int, unit: str) -> str:
    problem = f"a step counts only within its field, and this one is wider than the {name} field"
    if unit == "months" or step > 999_999:
        return f"{problem}: use @every with a number of days, and start= for the first run"
    return (
        f"{problem}. For a run every {step} {unit}, write '@every {step}{unit[0]}', "
        "with start= for the first"
    )


def _check_weekday_step(first: str, step: int) -> None:
    """Some crons step on to Saturday and some to Sunday, and a name reads as every other week."""
    day = int(first) if first.isdigit() else WEEKDAYS.index(first)
    to_saturday = [WEEKDAYS[each] for each in range(day % 7, 7, step)]
    to_sunday = [WEEKDAYS[each % 7] for each in range(day, 8, step)]
    readings = [to_saturday] if set(to_saturday) == set(to_sunday) else [to_saturday, to_sunday]
    if len(readings) > 1 or not first.isdigit():
        lists = " or ".join(repr(",".join(reading)) for reading in readings)
        raise ValueError(
            f"the day-of-week {first[-3:]}/{step} is ambiguous: list the days, as {lists}. For one "
            f"day every {step} weeks, write '@every {step}w', with start= for the first"
        )
