"""Threads for the calls to one store, so that a store in trouble holds up nothing else.

They start on demand, and end as soon as no call is waiting.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from tickwell._util import process
from tickwell._util.threads import start_thread

T = TypeVar("T")

_MOST_THREADS = 8

_in_use: WeakValueDictionary[tuple[int, int], _Threads] = WeakValueDictionary()


def call_store(store: object, call: Callable[[], T]) -> Future[T]:
    """Make `call`, which uses `store`, on one of that store's threads."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    _in_use.setdefault((id(store), process.forks), _Threads()).add(future, call)
    return future


class _Threads:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._count = 0

    def add(self, future: Future[T], call: Callable[[], T]) -> None:
        with self._lock:
            if self._count < _MOST_THREADS:
                try:
                    start_thread("tickwell-claims", self._work)
                    self._count += 1
                except RuntimeError as error:
                    if not self._count:
                        future.set_exception(error)
                        return
            self._calls.append((future, call))

    def _work(self) -> None:
        while self._call_next():
            pass

    def _call_next(self) -> bool:
        with self._lock:
            if not self._calls:
                self._count -= 1
                return False
            future, call = self._calls.popleft()
        try:
            result = call()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
        del future, call  # A traceback holds this frame.
        return True
