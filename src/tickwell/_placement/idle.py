"""When the threads of a ScheduledExecutor end for want of work."""

from tickwell._util.states import NEVER


class IdlePolicy:
    def __init__(self, timeout_ns: int) -> None:
        self.pinned = False  # Whether `start()` has been called.
        self.hurry: set[object] = set()  # The callers who are waiting for the threads to end.
        self._timeout_ns = timeout_ns

    def timeout_ns(self, essential: bool) -> int:
        """For one thread. The loop's and the first worker are the `essential` ones."""
        if essential and self.pinned:
            return NEVER
        return 0 if self.hurry else self._timeout_ns
