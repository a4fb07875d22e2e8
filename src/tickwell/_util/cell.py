"""An immutable value that any thread may replace without a lock."""

from typing import Generic, TypeVar, cast

from tickwell._util import native

T = TypeVar("T")


class Cell(Generic[T]):
    __slots__ = ("_side", "_value")

    def __init__(self, value: T) -> None:
        native.init(self, value)

    def get(self) -> T:
        return cast(T, native.load(self))

    def swap(self, old: T, new: T) -> bool:
        """Replace the value if it is still `old`."""
        return native.swap(self, old, new)


def set_once(thing: object, field: str, value: T) -> T:
    """Set a field that is None, and return it. Of racing callers, one wins."""
    winner: T = native.attach(thing, value, field)
    return winner
