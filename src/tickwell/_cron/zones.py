"""Reads a time zone as people name it, and says what is wrong."""

import difflib
import os
import re
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from tickwell._cron.offsets import Zone
from tickwell._util.errors import quote

_POSIX_RULE = re.compile(r"(<[^>]+>|[A-Za-z]{3,})[-+]?\d")  # Such as CET-1CEST,M3.5.0,M10.5.0.


@dataclass(frozen=True)
class _Key:
    identity: Hashable
    tz: tzinfo | None = field(compare=False)  # It is held, so that its id is not reused.


def read_zone(tz: object) -> Zone:
    """Jobs in one zone get one object, and so share their searches."""
    tz = getattr(tz, "zone", None) or tz  # pytz knows no clock change after 2037.
    if isinstance(tz, str):
        tz = _local() if tz.strip().lower() in ("local", "localtime") else _named(tz)
        if tz is None:
            return _shared(_Key((os.environ.get("TZ"), time.tzname, time.timezone), None))
    if not isinstance(tz, tzinfo):
        raise TypeError(
            f"tz must be a zone name such as 'Europe/Berlin', 'local' or a tzinfo, not {quote(tz)}"
        )
    return _shared(_Key((tz, str(tz)) if isinstance(tz, Hashable) else id(tz), tz))


@lru_cache(maxsize=1024)
def _shared(key: _Key) -> Zone:
    return Zone(key.tz)


def _local() -> tzinfo | None:
    """The zone that TZ names, or None to leave it to the C library."""
    name = os.environ.get("TZ", "").removeprefix(":")
    if name in ("", "localtime") or _POSIX_RULE.match(name):
        return None
    if os.path.isabs(name) and os.path.isfile(name):
        return None
    try:
        return _named(name)
    except ValueError as error:  # The C library would fall back to UTC, silently.
        raise ValueError(f"tz='local' follows the TZ environment variable: {error}") from None


@lru_cache(maxsize=1024)
def _named(typed: str) -> tzinfo:
    try:
        return ZoneInfo(typed)
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError, RecursionError):
        pass  # zoneinfo tries the name as a path and as a package, and either can fail.
    wanted = "/".join("_".join(part.split()) for part in typed.lower().split("/"))
    if wanted in ("utc", "etc/utc"):
        return UTC
    zones = {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}
    if wanted in zones:
        return ZoneInfo(zones[wanted])
    raise ValueError(f"unknown time zone {quote(typed)}: {_advice(wanted, zones)}")


def _advice(wanted: str, zones: dict[str, str]) -> str:
    if not any("/" in key for key in zones):
        return "this system has no zone database, so install one with `pip install tzdata`"
    near = [key for key in zones if key.endswith(f"/{wanted}") and not key.startswith("etc/")]
    # AEST is not EST, nor is GMT+2 Etc/GMT+2.
    if not near and 5 < len(wanted) < 100 and not re.search(r"\d", wanted):
        near = difflib.get_close_matches(wanted, zones, 3, 0.8)
    if near:
        return f"did you mean {' or '.join(repr(zones[key]) for key in near)}?"
    return "use an IANA name such as 'Europe/Berlin' or 'UTC', or 'local'"
