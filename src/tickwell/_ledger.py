"""An executor's counts. Any thread may add to them."""

from typing import Any

from tickwell import _native


class Ledger:
    def __init__(self) -> None:
        self.observers: list[Any] = []  # those who want a `Run` for every run
        self.reset()

    def reset(self) -> None:
        self.pending = _native.tally()
        self.completed = _native.counter()
        self.failed = _native.counter()
        self.cancelled = _native.counter()
        self.rejected = _native.counter()

    def count_run(self, error: Any) -> None:
        _native.bump(self.completed if error is None else self.failed)

    def count_refusal(self) -> None:
        _native.bump(self.rejected)

    def counts(self) -> tuple[int, int, int, int, int]:
        return (
            _native.size(self.pending),
            _native.count(self.completed),
            _native.count(self.failed),
            _native.count(self.cancelled),
            _native.count(self.rejected),
        )
