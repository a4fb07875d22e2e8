"""Run a function after a delay, at a rate or at a time of day, from any thread."""

from importlib import import_module as _import_module

from tickwell import _atomic, _process  # noqa: F401  # the latter hooks exit and fork

COMPILED: bool = not _atomic.__file__.endswith((".py", ".pyc"))
"""Whether the compiled form loaded, rather than the interpreted one."""

__all__ = [
    "COMPILED",
    "AbstractEventExecutor",
    "AbstractScheduledEventExecutor",
    "Clock",
    "DeadlockError",
    "Debouncer",
    "Future",
    "ManualExecutor",
    "PeriodicFuture",
    "Promise",
    "QueueFullError",
    "RejectedError",
    "Run",
    "ScheduledExecutor",
    "ScheduledExecutorGroup",
    "ScheduledFuture",
    "ScheduledTask",
    "Scheduler",
    "ShutdownError",
    "StopRepeating",
    "blocking",
    "cron_times",
    "current_run",
    "now_ns",
    "retry",
    "shared",
    "with_timeout",
]

# Each name loads on first use, so a library that may never schedule anything pays little.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tickwell import aio as aio
    from tickwell import claims as claims
    from tickwell import otel as otel
    from tickwell import prometheus as prometheus
    from tickwell import testing as testing
    from tickwell._abstract import AbstractEventExecutor
    from tickwell._calendar.cron import cron_times
    from tickwell._debounce import Debouncer
    from tickwell._errors import (
        DeadlockError,
        QueueFullError,
        RejectedError,
        ShutdownError,
        StopRepeating,
    )
    from tickwell._future import Future
    from tickwell._group import ScheduledExecutorGroup
    from tickwell._manual import ManualExecutor
    from tickwell._periodic import PeriodicFuture
    from tickwell._promise import Promise
    from tickwell._protocols import Clock, Scheduler
    from tickwell._retry import retry
    from tickwell._run import Run, current_run
    from tickwell._scheduled import AbstractScheduledEventExecutor, ScheduledTask
    from tickwell._shared import blocking, shared
    from tickwell._threaded import ScheduledExecutor
    from tickwell._time import now_ns
    from tickwell._timeout import with_timeout
    from tickwell._timer import ScheduledFuture
else:
    _HOMES = {
        "AbstractEventExecutor": "_abstract",
        "AbstractScheduledEventExecutor": "_scheduled",
        "Clock": "_protocols",
        "DeadlockError": "_errors",
        "Debouncer": "_debounce",
        "Future": "_future",
        "ManualExecutor": "_manual",
        "PeriodicFuture": "_periodic",
        "Promise": "_promise",
        "QueueFullError": "_errors",
        "RejectedError": "_errors",
        "Run": "_run",
        "ScheduledExecutor": "_threaded",
        "ScheduledExecutorGroup": "_group",
        "ScheduledFuture": "_timer",
        "ScheduledTask": "_scheduled",
        "Scheduler": "_protocols",
        "ShutdownError": "_errors",
        "StopRepeating": "_errors",
        "blocking": "_shared",
        "cron_times": "_calendar.cron",
        "current_run": "_run",
        "now_ns": "_time",
        "retry": "_retry",
        "shared": "_shared",
        "with_timeout": "_timeout",
    }

    def __getattr__(name: str) -> object:
        if name in ("aio", "claims", "otel", "prometheus", "testing"):
            return _import_module(f"tickwell.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'tickwell' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"tickwell.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
