"""What both stores keep: for each job name, its latest claimed slot and how that ended.

A slot can be claimed only if it is later than that one, so a store never grows with time.
"""

from datetime import datetime

from tickwell._util.durations import to_datetime, to_wall_ns

FORMAT = 1
TIMEOUT_S = 5

Last = tuple[datetime, bool | None] | None


def encode_name(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r:.60}")
    return name.encode("utf-8", "surrogatepass")


def encode_slot(slot: datetime) -> int:
    """Microseconds since the Unix epoch."""
    return to_wall_ns(slot, "slot") // 1000


def decode(slot: int | bytes, ok: int | bytes | None) -> Last:
    return to_datetime(int(slot) * 1000), None if ok is None else bool(int(ok))


def too_new(store: object, found: int) -> RuntimeError:
    return RuntimeError(
        f"{store!r} is in format {found}, from a newer tickwell, and this one reads format "
        f"{FORMAT}: upgrade tickwell"
    )
