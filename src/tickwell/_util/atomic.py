"""The fields that the atomic operations of `native` work on."""

TYPE_CHECKING = False  # `import tickwell` loads this module, and `typing` is slow to import.
if TYPE_CHECKING:
    from typing import Any


class Atomic:
    """An integer that any thread may swap, and a reference, `_side`, that is set at most once."""

    __slots__ = ("_side", "_value")

    if TYPE_CHECKING:
        _side: Any
