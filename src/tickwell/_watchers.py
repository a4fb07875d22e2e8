"""Those who want to know when a future ends.

A callback or listener sits in a dict until somebody pops it. A pop has one winner, so it is called
exactly once, by the completer or by the adder who found the future done. There is no lock.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tickwell._copies import copy_of
from tickwell._errors import call_each

Entries = dict[object, Callable[..., object]]


class Watchers:
    __slots__ = ("bells", "callbacks", "listeners", "views", "waiters")

    def __init__(self) -> None:
        self.bells: set[Any] = set()  # the locks that threads in `result()` sleep on
        self.waiters: Entries = {}  # see `_waiters`
        self.listeners: Entries = {}
        self.callbacks: Entries = {}
        self.views: dict[int, tuple[str, ...]] = {}  # see `_interop`

    def notify(self, future: Any) -> None:
        # Listeners are queued first, so that one who wakes and then submits comes after them.
        if self.listeners:
            self.queue_listeners(future)
        for bell in self.bells.copy():
            ring(bell)
        if self.waiters:
            for waiter, tell in copy_of(self.waiters).items():
                tell(waiter, future)
        if self.callbacks:
            call_each("done-callback", take(self.callbacks), future)

    def queue_listeners(self, future: Any) -> None:
        future._owner.post(partial(self._call_listeners, future))

    def _call_listeners(self, future: Any) -> None:
        call_each("listener", take(self.listeners), future)


def take(entries: Entries) -> Iterator[Callable[..., object]]:
    """Win the present entries one at a time, in the order they were added."""
    for key in copy_of(entries):
        fn = entries.pop(key, None)
        if fn is not None:
            yield fn


def new_bell() -> threading.Lock:
    """A wake-up token: `acquire` sleeps until it is rung, and a ring is never lost."""
    bell = threading.Lock()
    bell.acquire()
    return bell


def ring(bell: threading.Lock) -> None:
    try:
        bell.release()
    except RuntimeError:
        pass  # it was ringing already


class _Late(threading.local):
    chores: deque[Callable[[], object]] | None = None


_late = _Late()


def call_late(chore: Callable[[], object]) -> None:
    """Do a chore here, as there is no loop left. Chains of them queue instead of nesting."""
    if _late.chores is not None:
        _late.chores.append(chore)
        return
    try:
        _late.chores = deque([chore])
        while _late.chores:
            _late.chores.popleft()()
    finally:
        _late.chores = None
