"""What a library would keep a timer thread for: an exporter that sends in batches.

It flushes on a period, when its buffer fills, and at close or exit. A forked child goes on
exporting, without its parent's items.
"""

import os
import weakref
from collections import deque
from collections.abc import Callable

import tickwell


class Exporter:
    def __init__(
        self, send: Callable[[list[str]], object], period: float = 5, batch_size: int = 100
    ) -> None:
        self._send = send
        self._batch_size = batch_size
        self._buffer: deque[str] = deque()
        self._closed = False
        _exporters.add(self)
        self._scope = tickwell.Scope("exporter", run_on=tickwell.blocking())
        self._flusher = self._scope.schedule_with_fixed_delay(
            period, self._flush, final_run=True, survive_fork=True
        )

    def export(self, item: str) -> None:
        if self._closed:
            raise RuntimeError("the exporter is closed: make a new one")
        self._buffer.append(item)
        if len(self._buffer) >= self._batch_size:
            self._flusher.run_now()

    def close(self) -> bool:
        """Send what is left. Returns False if that has not ended within ten seconds."""
        self._closed = True
        return self._scope.close()

    def _flush(self) -> None:
        # A job's runs never overlap, so nothing else takes from the buffer.
        while count := min(len(self._buffer), self._batch_size):
            self._send([self._buffer.popleft() for _ in range(count)])


def _drop_the_parents_items() -> None:
    for exporter in _exporters:
        exporter._buffer.clear()


# A fork hook cannot be removed, so there is one for all exporters, which keeps none alive.
_exporters: weakref.WeakSet[Exporter] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_the_parents_items)


if __name__ == "__main__":
    exporter = Exporter(print)
    exporter.export("sent at exit")
