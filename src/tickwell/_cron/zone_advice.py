"""Says what to write for a time zone that is unknown.

People paste what a message suggests, so a name that merely looks alike is worse than none:
Asia/Dubai is 90 minutes from Mumbai.
"""

import re

_IANA = "an IANA name, of the form Area/City"
_AREAS = ("africa", "america", "asia", "atlantic", "australia", "europe", "indian", "pacific")
_OFFSET = re.compile(r"(?:utc|gmt)?_?([-+\u2212])_?(\d\d?)(?::?([0-5]\d))?h?", re.ASCII)
_SHORTEST_CITY = 6  # A slip in a shorter name is too often another city: Orsk and Omsk.


def advise(wanted: str, zones: dict[str, str]) -> str:
    """`wanted` and the keys of `zones` are in lower case, with an underscore for each space."""
    if offset := _OFFSET.fullmatch(wanted):
        return _for_offset(offset[1] == "+", int(offset[2]), int(offset[3] or 0), zones)
    if (
        wanted.endswith(("_standard_time", "_daylight_time", "_summer_time"))
        or wanted[:4] == "(utc"
    ):
        return (
            f"tickwell does not know the names that Windows uses. Give {_IANA} (the tzlocal "
            "package can find it), or 'local' for this machine's zone"
        )
    if not any("/" in key for key in zones):
        return "this system has no zone database, so install one with `pip install tzdata`"
    near = [name for key, name in zones.items() if _could_mean(wanted, key)]
    if near:
        return f"did you mean {' or '.join(map(repr, near))}?"
    return (
        f"use {_IANA}, or 'UTC' or 'local'. A zone is named after the largest city that keeps its "
        "time; zoneinfo.available_timezones() lists them"
    )


def _for_offset(ahead: bool, hours: int, minutes: int, zones: dict[str, str]) -> str:
    advice = f"an offset has no summer time, so prefer {_IANA}"
    if hours > 14:
        return advice
    if not (hours or minutes):
        return f"{advice}. For that offset all year, use 'UTC'"
    reversed_name = f"Etc/GMT{'-' if ahead else '+'}{hours}"
    if not minutes and reversed_name.lower() in zones:
        return f"{advice}. For that offset all year, use {reversed_name!r} (its sign is reversed)"
    length = f"{'' if ahead else '-'}timedelta(hours={hours}, minutes={minutes})"
    return f"{advice}. For that offset all year, pass timezone({length})"


def _could_mean(wanted: str, key: str) -> bool:
    """Whether it is that zone's city alone, or its whole name with a slip of the fingers."""
    area, city = key.partition("/")[0], key.rpartition("/")[2]
    if area not in _AREAS or city in ("north", "south", "west"):
        return False
    wanted_area, _, wanted_city = wanted.replace("\\", "/").rpartition("/")
    if wanted_city.replace("-", "_") == city.replace("-", "_"):
        return wanted_area in ("", area) or _is_slip(wanted_area, area)
    return len(city) >= _SHORTEST_CITY and _is_slip(wanted, key)


def _is_slip(typed: str, name: str) -> bool:
    """One letter is extra, missing or swapped with the next.

    A changed letter does not count (Ajman is not Amman), nor half a double (Monterey, Monterrey).
    """
    if any(typed[:i] + typed[i + 1 :] == name for i in range(len(typed))):
        return True
    for i, letter in enumerate(name):
        before, after = name[:i], name[i + 1 :]
        if typed == before + after:
            return letter != after[:1]
        if typed == before + after[:1] + letter + after[1:]:
            return True
    return False
