"""Reads a time zone as people name it."""

import os
import re
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from tickwell._cron.offsets import Zone
from tickwell._cron.zone_advice import advise
from tickwell._util.errors import quote

_LONGEST = 255
# People mean their region's clock by these names, but the zones keep standard time all year.
_WITHOUT_SUMMER_TIME = {
    "EST": "'America/New_York', or 'America/Panama'",
    "MST": "'America/Denver', or 'America/Phoenix'",
}


@dataclass(frozen=True)
class _Key:
    identity: Hashable
    tz: tzinfo | None = field(compare=False)  # It is held, so that its id is not reused.


def read_zone(tz: object) -> Zone:
    """Jobs in one zone get one object, and so share their searches."""
    if isinstance(tz, str):
        if len(tz) > _LONGEST:
            raise ValueError(
                f"tz has {len(tz):,} characters, and the limit is {_LONGEST}: give an IANA name, "
                "of the form Area/City"
            )
        if tz.strip().lower() in ("local", "localtime"):
            return _local()
        _check_summer_time(tz)
        return _zone_of(_named(tz))
    if not isinstance(tz, tzinfo):
        raise TypeError(
            f"tz must be a zone name such as 'Europe/Berlin', 'local' or a tzinfo, not {quote(tz)}"
        )
    if isinstance(tz, ZoneInfo):
        _check_summer_time(tz.key or "")
    elif isinstance(name := getattr(tz, "zone", None), str):
        _check_summer_time(name)
        with suppress(ValueError):  # pytz's own data will do, but has no clock change after 2037.
            return _zone_of(_named(name))
    return _zone_of(tz)


def _check_summer_time(name: str) -> None:
    if zones := _WITHOUT_SUMMER_TIME.get(name.strip().upper()):
        raise ValueError(
            f"the time zone {name.strip()!r} has no summer time, so a job would be an hour off "
            f"for most of the year: use {zones} if you do mean standard time all year"
        )


def _zone_of(tz: tzinfo) -> Zone:
    return _shared(_Key((tz, str(tz)) if isinstance(tz, Hashable) else id(tz), tz))


@lru_cache(maxsize=1024)
def _shared(key: _Key) -> Zone:
    return Zone(key.tz)


def _local() -> Zone:
    """The zone of `datetime.astimezone()`. That takes an unknown name in TZ for UTC, silently."""
    setting = os.environ.get("TZ", "")
    if name := re.fullmatch(r":?(?!localtime)([A-Za-z][A-Za-z_/ -]*)", setting):
        try:
            return _zone_of(_named(name[1]))
        except ValueError as error:
            raise ValueError(f"tz='local' follows the TZ environment variable: {error}") from None
    return _shared(_Key((setting, time.tzname, time.timezone), None))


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
    raise ValueError(f"unknown time zone {quote(typed)}: {advise(wanted, zones)}")
