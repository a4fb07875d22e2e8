"""A run that has left the loop: on another executor, or as an asyncio task."""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple

from tickwell._run import Run, here


class Errand(NamedTuple):
    """Stands in for the callable of a job that has its own `run_on`."""

    target: Any
    fn: Callable[..., Any]


class Flight:
    """Calling it makes the job's call. Pickling it leaves behind all but that call."""

    def __init__(self, run: Run, context: Context, call: Callable[[], Any] | None = None) -> None:
        self.runs = [run]  # emptied on landing
        self.__qualname__ = run.name  # what the other executor will call it
        self.started_ns = run.started_ns
        self.context: Context | None = context
        self.call = call
        self.remote: Any = None  # the other executor's future, or the asyncio task
        self.thread = 0  # set while a thread of this process is in the call
        self.stopping = False

    def __call__(self) -> Any:
        assert self.context is not None and self.call is not None
        outer = here.runner
        try:
            here.runner, self.thread = self, get_ident()
            return self.context.run(self.call)
        finally:
            here.runner, self.thread = outer, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.call,)

    def current(self) -> Run | None:
        return next(iter(self.runs), None)

    def land(self) -> None:
        """Let go of the job: the other executor may hold on to us for a while."""
        self.runs.clear()
        self.context = self.call = self.remote = None
