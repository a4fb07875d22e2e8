"""The machine's primitives: clock, thread id, context, cache, collector and atomics.

This module is never compiled. Compiled modules find the same names as C inlines in
`_native.pxd`, which is the only place where the two forms differ.

Nothing here blocks, so all of it is safe in a signal handler or a finalizer, and none of it
relies on the GIL.
"""

import contextvars
import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

monotonic_ns = time.monotonic_ns
thread_id = threading.get_ident
bit_length = int.bit_length

new_context = contextvars.Context


def capture_context() -> contextvars.Context | None:
    """A copy of the current context, or None if it is empty."""
    return contextvars.copy_context() or None


def call(context: contextvars.Context, fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return context.run(fn, *args)


# An atomic word is a chain of links, [value] or [value, next link]. The last holds the value.


def init(atomic: Any, value: Any) -> None:
    """Set the first value, before any other thread can see `atomic`."""
    atomic._word = [value]


def load(atomic: Any) -> Any:
    link = atomic._word
    while len(link) > 1:
        link = link[1]
    return link[0]


def swap(atomic: Any, old: Any, new: Any) -> bool:
    """Compare and swap: replace the value with `new` if it is still `old`."""
    link = atomic._word
    while True:
        while len(link) > 1:
            link = link[1]
        if link[0] != old:
            return False
        mine = [new]
        link.append(mine)
        if link[1] is mine:  # of those who append, exactly one is first
            atomic._word = mine  # only a short cut: an older link leads here too
            return True


_attaching: dict[object, object] = {}


def attach(thing: Any, side: object) -> None:
    """Set `thing._side` unless it is set. Of racing callers, one wins."""
    try:
        _attach(thing, side)
    except BaseException:  # Ctrl-C: a leftover entry would keep `thing` alive
        _attach(thing, side)
        raise


def _attach(thing: Any, side: object) -> None:
    first = _attaching.setdefault(thing, side)  # not in `vars(thing)`: see `tw_fields`
    if not hasattr(thing, "_side"):
        thing._side = first
    _attaching.pop(thing, None)


def fence() -> None:
    """Keep the writes before this from passing the reads after it."""
    threading.Lock().acquire()  # any atomic instruction will do


def prefetch(things: list[Any], start: int, count: int) -> None:
    """Compiled, begin to load some of `things` into the cache. Only for the list's owner."""


def hide(thing: object) -> None:
    """Compiled, keep the cycle collector from visiting `thing`, which is known to be alive."""


def unhide(thing: object) -> None:
    """Undo `hide`, if it was done."""


# A counter only goes up.
counter = itertools.count
bump = next


def count(counter: "itertools.count[int]") -> int:
    return int(repr(counter)[len("count(") : -1])  # the only way to read without advancing


# A tally counts its members. As a set, it cannot be thrown off by an interrupted call.
tally: Callable[[], set[Any]] = set
enter = set.add
leave = set.discard
size = len
