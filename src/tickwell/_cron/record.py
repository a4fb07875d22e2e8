"""What both stores keep for each job name. Times are microseconds since the Unix epoch.

A slot can be claimed only if it is later than the record's, so a store never grows with time.
"""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple, TypeVar

from tickwell._util.durations import to_datetime, to_wall_ns
from tickwell._util.errors import quote

T = TypeVar("T")

FORMAT = 1
TIMEOUT_S = 5


class Record(NamedTuple):
    """The latest claimed slot, and how it ended. Version 0.1 reads and writes only this."""

    slot: int
    ok: bool | None


class Holder(NamedTuple):
    """The last run to make a claim. Its slot is behind the record's if version 0.1 came after."""

    slot: int
    token: str
    expires: int | None  # It is None if the run took no lease, or has finished.


class State(NamedTuple):
    record: Record | None
    holder: Holder | None


# From a state and the store's time, the next state and an answer. It may be called again.
Rule = Callable[[State, int], tuple[State, T]]


def encode_name(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {quote(name)}")
    return name.encode("utf-8", "surrogatepass")


def encode_slot(slot: datetime) -> int:
    return to_wall_ns(slot, "slot") // 1000


def decode_slot(slot: int) -> datetime:
    return to_datetime(slot * 1000)


def too_new(store: object, found: int) -> RuntimeError:
    return RuntimeError(
        f"{store!r} is in format {found}, from a newer tickwell, and this one reads format "
        f"{FORMAT}: upgrade tickwell"
    )
