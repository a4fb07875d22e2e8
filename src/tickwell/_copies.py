"""Copying a list or a dict that another thread, or a finalizer, may be changing.

Their own `copy` is not atomic on Python 3.11. It can run the collector between measuring the
original and reading it, which corrupts a dict's copy and can crash a list's. Sets and deques
are safe.
"""

from typing import Any, TypeVar

C = TypeVar("C", bound=list[Any] | dict[Any, Any])


def copy_of(shared: C) -> C:
    kind: Any = type(shared)
    copy: C = kind(shared)  # this allocates before it looks
    return copy
