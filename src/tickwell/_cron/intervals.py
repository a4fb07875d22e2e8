"""Reads the length that follows @every."""

import re
from fractions import Fraction
from typing import NamedTuple

from tickwell._cron.pattern import DAY
from tickwell._util.errors import quote

_UNITS = {
    spelling: seconds
    for seconds, spellings in [
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (DAY, "d day days"),
        (7 * DAY, "w wk wks week weeks"),
    ]
    for spelling in spellings.split()
}
_TERM = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?([A-Za-z]++)"
_LENGTH = re.compile(rf"{_TERM}(?:,? ?(?i:and )?{_TERM})*")
_LONGEST = 36_525 * DAY


class Interval(NamedTuple):
    seconds: int
    calendar: bool  # It was given in whole days or weeks, which follow the local clock.


def read_interval(text: str) -> Interval:
    """`text` has single spaces, and none at its ends."""
    if text.lower() in ("second", "minute", "hour", "day", "week"):
        text = f"1 {text}"
    if re.search(r"\d,\d", text):
        raise ValueError("a comma could mark decimals or thousands: write 1.5h, or 1500s")
    if not _LENGTH.fullmatch(text):
        raise ValueError(
            "@every takes positive numbers with units, as in '@every 90s', '1h30m' or '2 hours'. "
            "For a weekday or a time of day, use cron fields or start="
        )
    terms = re.findall(_TERM, text)
    units = {unit for _, unit in terms}
    if "M" in units and not units & {"H", "S"}:
        raise ValueError("M could be minutes or months: write m, or for months use cron fields")
    parts = [(Fraction(number), _seconds_in(unit)) for number, unit in terms]
    seconds = sum(number * unit for number, unit in parts)
    if not 0 < seconds <= _LONGEST:
        raise ValueError("the interval must be more than 0: give from 1s to 100 years")
    if seconds % 1:
        raise ValueError("the interval must be whole seconds: or use schedule_at_fixed_rate")
    in_days = all(unit >= DAY for number, unit in parts if number)
    return Interval(int(seconds), in_days and seconds % DAY == 0)


def _seconds_in(unit: str) -> int:
    if unit.lower() not in _UNITS:
        raise ValueError(
            f"unknown unit {quote(unit)}: use s (seconds), m (minutes), h, d or w. Months and "
            "years need cron fields, and less than a second needs schedule_at_fixed_rate"
        )
    return _UNITS[unit.lower()]
