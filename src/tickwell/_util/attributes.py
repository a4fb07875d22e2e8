"""Attributes that a subclass may never have set, as it need not call our `__init__`."""

from collections.abc import Callable
from typing import Any


class OnFirstUse:
    """An attribute that is made when it is first read. Of racing first users, one wins."""

    def __init__(self, make: Callable[[Any], object]) -> None:
        self._make = make

    def __set_name__(self, cls: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, cls: object = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self._name, self._make(instance))


def on_first_use(make: Callable[[Any], object]) -> Any:
    return OnFirstUse(make)


def set_by_init() -> Any:
    """For an attribute that is missing only if a subclass has skipped our `__init__`."""
    return OnFirstUse(_skipped_init)


def _skipped_init(instance: object) -> None:
    raise TypeError(
        f"this {type(instance).__name__} was never set up: its __init__ must call "
        "super().__init__(...) before anything else"
    )
