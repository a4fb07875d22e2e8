"""The machine's primitives: clock, thread id, context, collector and atomics.

This module is never compiled. Compiled modules find the same names as C inlines in `native.pxd`,
which is the only place where the two forms differ.

Nothing here blocks, so all of it is safe in a signal handler or a finalizer, and none of it
relies on the GIL.
"""

import contextvars
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from functools import wraps
from types import FunctionType, MethodType
from typing import Any

from tickwell._util import process
from tickwell._util.checks import is_coroutine_function

monotonic_ns = process.monotonic_ns
thread_id = thread_key = threading.get_ident
bit_length = int.bit_length
new_context = contextvars.Context
capture_context = contextvars.copy_context  # Compiled, it gives None for an empty one.


def asyncgen_hook() -> int:
    """The id of this thread's hook on new asynchronous generators."""
    return id(sys.get_asyncgen_hooks()[0])


def qualname(fn: object) -> Any:
    return getattr(fn, "__qualname__", None)


def is_async(fn: object) -> bool:
    return type(fn) in (FunctionType, MethodType) and is_coroutine_function(fn)


def call(context: contextvars.Context, fn: Any, args: Any, raised: list[Any]) -> Any:
    """Return `fn(*args)`, or put what it raises in `raised[0]`."""
    out = [raised]
    next(_call(context, fn, args, out), None)
    return out.pop()


def _call(context: contextvars.Context, fn: Any, args: Any, out: list[Any]) -> Iterator[Any]:
    # A traceback keeps its frames' callers alive, and ours hold the future that holds the error.
    # A generator forgets its caller when it yields, so after an error this one stays there.
    # Otherwise it runs to its end, which spares the exception that would close it.
    try:
        out[0] = context.run(fn, *args)
        return
    except BaseException as error:
        out[0][0] = error
        out[0] = fn = None  # A Debouncer's callable holds the future too.
    yield


def resume(coroutine: Any, thrown: BaseException | None) -> tuple[bool, Any]:
    """Run it on, or throw into it. Returns whether it has returned, and what it gave."""
    try:
        return False, coroutine.send(None) if thrown is None else coroutine.throw(thrown)
    except StopIteration as stop:
        return True, stop.value
    finally:
        thrown = None  # A traceback holds this frame.


def wrap_method(method: Any, explain: Callable[[Any, int, Any], None], home: type) -> Any:
    """A plain function that calls `method`, and lets `explain` replace a TypeError.

    Compiled, it also checks that `self` has the C fields of `home`, the class that defines it.
    """

    @wraps(method)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        try:
            return method(*args, **keywords) if keywords else method(*args)
        except TypeError:
            explain(method, len(args), keywords)
            raise

    return wrapper


# A value is a chain of links, each [value, outcome] and then the next link. The last one counts.


def init(atomic: Any, value: Any) -> None:
    """Set the first value, before any other thread can see `atomic`."""
    atomic._value = [value, None]
    atomic._side = None


def load(atomic: Any) -> int:
    link = atomic._value
    while len(link) > 2:
        link = link[2]
    return link[0]  # type: ignore[no-any-return]


def swap(atomic: Any, old: Any, new: Any, outcome: object = None) -> bool:
    """Compare and swap: replace the value with `new` if it is still `old`."""
    link = atomic._value
    while True:
        while len(link) > 2:
            link = link[2]
        if link[0] != old:
            return False
        mine = [new, outcome]
        link.append(mine)
        if link[2] is mine:  # Of those who append, exactly one is first.
            atomic._value = mine  # This is only a short cut: an older link leads here too.
            return True


complete = swap  # It stores a last value and its outcome in one step.


def outcome(atomic: Any) -> Any:
    link = atomic._value
    while len(link) > 2:
        link = link[2]
    return link[1]


_setting: dict[object, object] = {}


def attach(thing: Any, value: object, field: str = "_side") -> Any:
    """Set a field unless it is set, and return it. Of racing callers, one wins."""
    key = (id(thing), field)
    try:
        first = _setting.setdefault(key, value)
        if getattr(thing, field) is None:
            setattr(thing, field, first)
    finally:
        _setting.pop(key, None)
    return getattr(thing, field)


def _fence() -> None:
    threading.Lock().acquire()  # Any atomic instruction will do.


# It keeps the writes before it from passing the reads after it. The GIL does that too.
fence: Callable[[], object] = _fence if process.FREE_THREADED else tuple

# These do nothing here, and are whichever built-in does that fastest. Compiled:
hide = unhide = is_hidden = type  # Keep the cycle collector from an object that must be alive.
lock = unlock = type  # Let a few of an object's references be read or moved without the GIL.
recycle = type  # Give a class a free list. Whoever makes an instance must then set every field.
prefetch = slice  # Begin to load (a list, from this index, so many items) into the cache.

# A list that one thread owns. It must not be empty for `pop`.
new_list: Callable[[], list[Any]] = list
append: Callable[[list[Any], Any], None] = list.append
pop: Callable[[list[Any]], Any] = list.pop

# A counter only goes up.
counter = itertools.count
bump = next


def count(counter: "itertools.count[int]") -> int:
    return int(repr(counter)[len("count(") : -1])  # The only way to read without advancing.


# A registry is a set that any thread may change or list. An object is in two at most.
registry: Callable[[], Any] = dict
enter: Callable[[Any, Any], object] = dict.setdefault
members: Callable[[Any], list[Any]] = list
size = len


def leave(registry: Any, member: object) -> bool:
    """Returns whether this call removed it."""
    return registry.pop(member, False) is None


enter_second, leave_second = enter, leave
