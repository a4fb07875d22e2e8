"""What `run_on` may name, and what is known of each kind of executor."""

from __future__ import annotations

from concurrent.futures import Executor
from typing import TYPE_CHECKING, Literal, NoReturn

from tickwell._jobs.config import JobConfig, Placement
from tickwell._loop.event_loop import EventLoop
from tickwell._util.errors import quote

RunOn = Executor | Literal["loop"] | None


class HasLoops:
    """The shipped executors and groups."""

    __slots__ = ()

    _run_on: Executor | None = None  # Where its own jobs go, if that is to another executor.

    if TYPE_CHECKING:

        @property
        def _job_config(self) -> JobConfig: ...

    def _loops(self) -> list[EventLoop]:
        raise NotImplementedError

    def _first_loop(self) -> EventLoop:
        """That of its promises."""
        raise NotImplementedError

    def _own_workers(self) -> Placement | None:
        """For `blocking()`, whose workers serve other loops directly."""
        return None


def check_run_on(run_on: object) -> Executor | None:
    """The executor that `run_on` names, or None for the loop."""
    if isinstance(run_on, Executor):
        return run_on
    if isinstance(run_on, str) and run_on.strip().lower() == "loop":
        return None
    if callable(run_on):
        raise TypeError(f"run_on must be an executor, not {quote(run_on)}: call it to get one")
    raise (ValueError if isinstance(run_on, str) else TypeError)(
        'run_on must be "loop" or a concurrent.futures.Executor, such as tickwell.blocking() '
        f"or Dask's client.get_executor(), not {quote(run_on)}"
    )


# These go by the names of modules, so that none has to be imported.


def is_thread_pool(target: object) -> bool:
    kind = type(target)
    return (kind.__module__, kind.__name__) == ("concurrent.futures.thread", "ThreadPoolExecutor")


def is_dask(target: object) -> bool:
    return any(cls.__module__.startswith("distributed.") for cls in type(target).__mro__)


def is_in_another_process(target: object) -> bool:
    if isinstance(target, HasLoops):
        return target._run_on is not None and is_in_another_process(target._run_on)
    names = [cls.__name__ for cls in type(target).__mro__]
    return "ProcessPoolExecutor" in names or is_dask(target)


def refuse_around() -> NoReturn:
    raise ValueError(
        "a scope's around() cannot follow a job into another process: enter it in the job "
        "itself, and schedule that in a scope with no around"
    )
