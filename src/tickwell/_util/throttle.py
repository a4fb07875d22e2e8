"""Keeps a repeated message from flooding the log."""

from collections.abc import Hashable

from tickwell._util.durations import MINUTE


class Throttle:
    """Lets each message through once a minute, and counts those it holds back."""

    _REMEMBERED = 64

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[int, int]] = {}  # Last let through, and held back since.

    def admit(self, key: Hashable, now: int) -> str | None:
        """None to keep quiet, or else a remark to end the message with."""
        last, held = self._seen.get(key, (now - MINUTE, 0))
        if now - last < MINUTE:
            self._seen[key] = (last, held + 1)
            return None
        self._seen[key] = (now, 0)
        if len(self._seen) > self._REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return f" ({held + 1} times since the last report)" if held else ""
