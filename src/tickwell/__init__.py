"""Run a function after a delay, at a rate or at a time of day, from any thread."""

import sys as _sys
from concurrent import futures as _standard  # noqa: F401  # Our base classes must be the user's.
from importlib import import_module as _import_module

from tickwell._util import imports as _imports
from tickwell._util import process as _process  # noqa: F401  # It hooks exit and fork.

__version__ = "0.3.0"

_sys.meta_path.insert(0, _imports.LoadOnce(_sys.modules[__name__]))

COMPILED: bool = _imports.choose_form()
"""Whether the compiled form loaded, rather than the interpreted one."""

# Each name loads on first use, so a library that may never schedule anything pays little.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tickwell import aio as aio
    from tickwell import claims as claims
    from tickwell import otel as otel
    from tickwell import prometheus as prometheus
    from tickwell import testing as testing
    from tickwell._cron.cron import cron_times as cron_times
    from tickwell._executors.event_executor import AbstractEventExecutor as AbstractEventExecutor
    from tickwell._executors.group import ScheduledExecutorGroup as ScheduledExecutorGroup
    from tickwell._executors.manual import ManualExecutor as ManualExecutor
    from tickwell._executors.protocols import Scheduler as Scheduler
    from tickwell._executors.scheduled_event_executor import (
        AbstractScheduledEventExecutor as AbstractScheduledEventExecutor,
    )
    from tickwell._executors.scheduled_task import ScheduledTask as ScheduledTask
    from tickwell._executors.scope import Scope as Scope
    from tickwell._executors.shared import blocking as blocking
    from tickwell._executors.shared import shared as shared
    from tickwell._executors.signals import wait_for_signal as wait_for_signal
    from tickwell._executors.threaded import ScheduledExecutor as ScheduledExecutor
    from tickwell._futures.future import Future as Future
    from tickwell._futures.promise import Promise as Promise
    from tickwell._helpers.debounce import Debouncer as Debouncer
    from tickwell._helpers.retry import retry as retry
    from tickwell._helpers.timeout import with_timeout as with_timeout
    from tickwell._jobs.periodic_future import PeriodicFuture as PeriodicFuture
    from tickwell._jobs.retry import Retry as Retry
    from tickwell._jobs.run import Run as Run
    from tickwell._jobs.run import current_run as current_run
    from tickwell._jobs.timer import ScheduledFuture as ScheduledFuture
    from tickwell._util.durations import Clock as Clock
    from tickwell._util.durations import now_ns as now_ns
    from tickwell._util.errors import DeadlockError as DeadlockError
    from tickwell._util.errors import QueueFullError as QueueFullError
    from tickwell._util.errors import RejectedError as RejectedError
    from tickwell._util.errors import ShutdownError as ShutdownError
    from tickwell._util.errors import StopRepeating as StopRepeating
else:
    _HOMES = {
        "AbstractEventExecutor": "_executors.event_executor",
        "AbstractScheduledEventExecutor": "_executors.scheduled_event_executor",
        "Clock": "_util.durations",
        "DeadlockError": "_util.errors",
        "Debouncer": "_helpers.debounce",
        "Future": "_futures.future",
        "ManualExecutor": "_executors.manual",
        "PeriodicFuture": "_jobs.periodic_future",
        "Promise": "_futures.promise",
        "QueueFullError": "_util.errors",
        "RejectedError": "_util.errors",
        "Retry": "_jobs.retry",
        "Run": "_jobs.run",
        "ScheduledExecutor": "_executors.threaded",
        "ScheduledExecutorGroup": "_executors.group",
        "ScheduledFuture": "_jobs.timer",
        "ScheduledTask": "_executors.scheduled_task",
        "Scheduler": "_executors.protocols",
        "Scope": "_executors.scope",
        "ShutdownError": "_util.errors",
        "StopRepeating": "_util.errors",
        "blocking": "_executors.shared",
        "cron_times": "_cron.cron",
        "current_run": "_jobs.run",
        "now_ns": "_util.durations",
        "retry": "_helpers.retry",
        "shared": "_executors.shared",
        "wait_for_signal": "_executors.signals",
        "with_timeout": "_helpers.timeout",
    }
    __all__ = ["COMPILED", *_HOMES]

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
