"""Recognizes the expressions of other schedulers, and translates them for an error message.

A translation is offered only if it means the same. It is never applied, because the same text
means other weekdays in other schedulers.
"""

import re
from typing import NamedTuple

WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]

_NUMBERING = "weekdays run from 1 (Sunday) to 7 (Saturday), while here 1 is Monday"
_BY_HAND = (
    "Rewrite it as minute, hour, day-of-month, month and day-of-week, with any seconds first: "
    "name the weekdays, put * for ?, and give years with start= and end=. Ranges run upwards, "
    "and days such as 15W and L-2 are not supported"
)
_DAY = rf"([1-7]|{'|'.join(WEEKDAYS)})"
_YEARS = r"\*|\d{4}[-,/\d]*"


class Dialect(NamedTuple):
    origin: str
    fields: list[str]  # The translation, if there is one. The reader must still check it.
    remark: str = ""  # It follows the translation.
    otherwise: str = _BY_HAND  # It takes the translation's place.


def recognize(fields: list[str]) -> Dialect | None:
    """`fields` are in lower case, and are not a valid expression of ours."""
    text = " ".join(fields)
    if rate := re.fullmatch(r"rate\( ?(\d{1,9}) (minute|hour|day)s? ?\)", text):
        every = f"Write '@every {rate[1]}{rate[2][0]}', with start= for the time it counts from"
        return Dialect("that is an AWS rate", [], "", every)
    if text.startswith("cron(") and text.endswith(")"):
        return _aws(text[5:-1].split())
    if any(re.search(r"(^|,)h($|[(/,])", field) for field in fields[:5]):
        return _jenkins(fields)
    if len(fields) == 6 and ("?" in (fields[2], fields[4]) or re.match(r"\d{4}", fields[5])):
        return _aws(fields)
    if len(fields) in (6, 7) and _is_quartz(*fields[3:]):
        return _translate("Quartz", fields[:6], fields[6] if fields[6:] else "*")
    if "?" in fields[:6] or (len(fields) == 5 and _is_quartz(*fields[2:])):
        return Dialect(f"that is Quartz or AWS syntax, where {_NUMBERING}", [])
    return None


def _is_quartz(day: str, _month: str, weekday: str, year: str | None = None) -> bool:
    if year is not None:  # A command can end in * or a number too.
        return bool(re.fullmatch(_YEARS, year) and re.match(rf"[*?0]|l$|{_DAY}", weekday))
    return "?" in (day, weekday) or weekday == "l" or bool(re.search(r"\dw|l-\d", day))


def _aws(fields: list[str]) -> Dialect:
    name = "AWS (the year comes last, and the default zone is UTC)"
    if len(fields) != 6:
        return _translate(name, [], "*")
    return _translate(name, fields[:5], fields[5])


def _translate(name: str, fields: list[str], year: str) -> Dialect:
    origin = f"that is the syntax of {name}, where {_NUMBERING}"
    years = re.fullmatch(r"\*|\d{4}(-\d{4})?", year)
    if not fields or not years:
        return Dialect(origin, [])
    *times, day, month, weekday = ("*" if field == "?" else field for field in fields)
    if "*" not in (day, weekday):  # Neither dialect says what that means.
        return Dialect(origin, [])
    remark = "" if year == "*" else f", and keep it to {year} with start= and end="
    surely_aws = len(fields) == 5 and "?" in fields
    if re.search(r"(?<![#/])\d", weekday) and not surely_aws:
        remark += ". If it comes from a scheduler where 1 is Monday, like Spring, keep the numbers"
    named = weekday if weekday == "*" else ",".join(map(_name_weekdays, weekday.split(",")))
    return Dialect(origin, [*times, day, month, named], remark)


def _name_weekdays(term: str) -> str:
    """One term of a Quartz day-of-week. What cannot be translated becomes an invalid one."""
    term = {"l": "7"}.get(term, term).replace("*", "1-7")
    parts = re.fullmatch(rf"{_DAY}(?:(l|#\d)|(?:-{_DAY})?(?:/([1-7]))?)", term)
    if parts is None:
        return "?"
    first, suffix, last, step = parts.groups()
    start = _weekday_number(first)
    if suffix:
        return f"{start}L" if suffix == "l" else WEEKDAYS[start] + suffix
    end = _weekday_number(last) if last else 6 if step else start
    if start < end and not step:
        return f"{WEEKDAYS[start]}-{WEEKDAYS[end]}"
    days = range(start, start + (end - start) % 7 + 1, int(step or 1))  # Their ranges can wrap.
    return ",".join(WEEKDAYS[day % 7] for day in days)


def _weekday_number(day: str) -> int:
    return int(day) - 1 if day.isdigit() else WEEKDAYS.index(day)


def _jenkins(fields: list[str]) -> Dialect:
    origin = (
        "that is the syntax of Jenkins, where H is a value chosen from the job's name, and "
        "weekdays are numbered as here (0 or 7 is Sunday)"
    )
    otherwise = (
        "Put a number for each H. Jenkins needs both day fields to match, while here either "
        "will do unless one starts with *"
    )
    if len(fields) != 5:
        return Dialect(origin, [], "", otherwise)
    plain = [_replace_hash(field, lowest) for field, lowest in zip(fields, "00110", strict=True)]
    if not (plain[2].startswith("*") or plain[4].startswith("*")):
        plain = []
    return Dialect(origin, plain, ", or other values for H; jitter= spreads jobs out", otherwise)


def _replace_hash(field: str, lowest: str) -> str:
    field = re.sub(r"\bh\((\d+-\d+)\)/", r"\1/", field)
    field = re.sub(r"\bh\((\d+)-\d+\)", r"\1", field)
    return re.sub(r"\bh\b", lowest, field.replace("h/", "*/"))
