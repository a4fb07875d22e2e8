"""An immutable value that any thread may replace without a lock."""

from typing import Generic, TypeVar

from tickwell import _native

T = TypeVar("T")


class Cell(Generic[T]):
    __slots__ = ("_word",)

    def __init__(self, value: T) -> None:
        _native.init(self, value)

    def get(self) -> T:
        value: T = _native.load(self)
        return value

    def swap(self, old: T, new: T) -> bool:
        """Replace the value if it is still `old`."""
        return _native.swap(self, old, new)
