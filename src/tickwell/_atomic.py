"""The word that `_native`'s atomic operations work on."""


class Atomic:
    """Compiled, a 64-bit integer. Interpreted, a chain of lists: see `_native.swap`."""

    __slots__ = ("_word",)
