"""Those who want to know when a future ends.

A callback's state is its kind, until somebody swaps it for USED and so alone may call it. Most
futures have one callback at most, so the future holds the first, and the first holds the rest.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from tickwell._util import native
from tickwell._util.atomic import Atomic
from tickwell._util.states import LISTENER, USED


class Callback(Atomic):
    __slots__ = ("fn",)

    def take(self) -> Any:
        """Use it up, and return its function; or None, if somebody else has."""
        kind = native.load(self)
        if kind == USED or not native.swap(self, kind, USED):
            return None
        native.lock(self)
        fn = self.fn
        self.fn: Any = None
        native.unlock(self)
        return fn

    def peek(self, kind: int) -> Any:
        """Its function, if it is still of that kind."""
        native.lock(self)
        fn = self.fn
        native.unlock(self)
        return fn if native.load(self) == kind else None


native.recycle(Callback)
_Callback = Callback  # Compiled, `Callback.__new__` would go round the free list.


def new_callback(kind: int, fn: Any) -> Callback:
    callback: Callback = _Callback.__new__(_Callback)
    native.init(callback, kind)
    callback.fn = fn
    return callback


class MoreCallbacks:
    """A future's callbacks after its first, and all of its listeners, in the order added."""

    __slots__ = ("_by_hash", "callbacks", "listeners", "views")

    def __init__(self) -> None:
        self.callbacks: dict[Callback, None] = {}
        self.listeners: dict[Callback, None] = {}
        self.views: dict[int, tuple[str, ...]] = {}  # See `stdlib`.
        self._by_hash: dict[int, OrderedDict[Callback, None]] = {}  # A hint, to spare a search.

    def add_listener(self, fn: Callable[..., object]) -> None:
        listener = new_callback(LISTENER, fn)
        self._by_hash.setdefault(_hash(fn), OrderedDict())[listener] = None
        self.listeners[listener] = None

    def remove_listener(self, fn: Callable[..., object]) -> None:
        key = _hash(fn)
        alike = self._by_hash.get(key)
        if alike is not None:
            try:
                likeliest = alike.popitem(last=False)[0]
            except KeyError:  # Another thread has just emptied it.
                likeliest = None
            if not alike:
                self._by_hash.pop(key, None)
            if likeliest is not None and self._remove_if_equal(likeliest, fn):
                return
        for listener in list(self.listeners):
            if self._remove_if_equal(listener, fn):
                return

    def _remove_if_equal(self, listener: Callback, fn: object) -> bool:
        return listener.peek(LISTENER) == fn and self.take_listener(listener) is not None

    def take_listener(self, listener: Callback) -> Any:
        fn = listener.take()
        self.listeners.pop(listener, None)
        if not self.listeners:
            self._by_hash.clear()
        return fn


def _hash(fn: object) -> int:
    try:
        return hash(fn)
    except TypeError:
        return id(fn)
