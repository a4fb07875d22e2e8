"""The public objects, a right value for every parameter of theirs, and many wrong ones."""

import asyncio
import concurrent.futures as cf
import contextlib
import copy
import functools
import inspect
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import tickwell
from support import nothing
from tickwell.aio import AsyncioExecutor
from tickwell.testing import LoopClock, VirtualExecutor

LONG = "x" * 5000


class Unprintable:
    def __repr__(self):
        raise LookupError


WRONG = [
    *(None, True, -1, 0, 1.5, 10**30, -(10**30), 10**5000, float("nan"), float("inf"), 1j),
    *(Decimal("NaN"), Decimal("sNaN"), Fraction(1, 3), timedelta.max, timedelta.min),
    *("", "5", LONG, "\0", "\ud800", b"5", [], [LONG], {}, (), object(), Unprintable(), int),
    *(datetime.max, datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC), date.min),
]


def would_wait(method, parameter, value):
    """Whether it is a right way to ask for a long wait."""
    if method in ("result", "exception", "join", "await_termination", "close", "advance"):
        return (
            value is None
            or (type(value) in (int, float, Fraction) and value > 0)
            or (value is timedelta.max)
        )
    return (method, parameter) == ("shutdown", "wait")


class World:
    """Makes the objects, and shuts them all down afterwards."""

    def __init__(self, stack):
        self.stack = stack
        self.virtual = self.keep(VirtualExecutor(error_handler=nothing))

    def keep(self, thing):
        if isinstance(thing, cf.Executor):
            self.stack.callback(self._shut_down, thing)
        return thing

    def retire(self, thing):
        """Before `thing` is set up again, and so forgets its first loop."""
        self.keep(copy.copy(thing) if isinstance(thing, cf.Executor) else None)
        return thing

    def _shut_down(self, executor):
        with contextlib.suppress(TypeError):  # It may never have been set up.
            executor.shutdown(wait=False, cancel_futures=True)

    def right(self, name):
        if name == "loop":
            return self.stack.enter_context(contextlib.closing(asyncio.new_event_loop()))
        if name == "future":
            return self.virtual.new_promise()
        if name in ("executor", "parent"):
            return self.virtual
        return RIGHT[name]

    def arguments(self, fn, /, **changes):
        """A right call of `fn`, but for `changes`."""
        args, keywords = [], {}
        for name, parameter in parameters(fn).items():
            if parameter.default is parameter.empty or name in changes or name in ALWAYS_GIVEN:
                if name in ("timeout", "wait") and parameter.kind is parameter.KEYWORD_ONLY:
                    value = changes.get(name)
                else:
                    value = changes[name] if name in changes else self.right(name)
                if parameter.kind is parameter.POSITIONAL_ONLY:
                    args.append(value)
                else:
                    keywords[name] = value
        return args, keywords

    def call(self, fn, /, **changes):
        args, keywords = self.arguments(fn, **changes)
        return self.keep(fn(*args, **keywords))

    def make(self, cls):
        if cls in FROM_AN_EXECUTOR:
            return FROM_AN_EXECUTOR[cls](self.virtual)
        return self.call(cls)


ALWAYS_GIVEN = {"loop", "parent", "timeout", "wait"}
RIGHT = {
    **dict.fromkeys(["delay", "period", "size", "key", "result", "deadline_ns"], 2),
    **dict.fromkeys(["timeout", "duration", "wait"], 0),
    "fn": nothing,
    "name": "name",
    "on": LookupError,
    "exception": LookupError(),
    "expression": "0 0 * * *",
    "tz": UTC,
    "when": datetime(2100, 1, 1, tzinfo=UTC),
}


def parameters(fn):
    """Those that have a name of their own, less `self`."""
    return _parameters(getattr(fn, "__func__", fn))


@functools.cache
def _parameters(fn):
    found = inspect.signature(fn).parameters.items()
    return {n: p for n, p in found if n != "self" and not p.kind.name.startswith("VAR")}


def _polled(virtual):
    virtual.schedule(0, nothing)
    return virtual.poll_scheduled_task()


FROM_AN_EXECUTOR = {
    tickwell.Future: lambda virtual: virtual.submit(nothing),
    tickwell.Promise: lambda virtual: virtual.new_promise(),
    tickwell.ScheduledFuture: lambda virtual: virtual.schedule(1, nothing),
    tickwell.PeriodicFuture: lambda virtual: virtual.schedule_at_fixed_rate(1, nothing),
    tickwell.ScheduledTask: _polled,
}
EXECUTORS = [
    *(tickwell.ScheduledExecutor, tickwell.ScheduledExecutorGroup, tickwell.ManualExecutor),
    *(VirtualExecutor, AsyncioExecutor, tickwell.Scope),
]
CONSTRUCTED = [*EXECUTORS, tickwell.Debouncer, tickwell.Retry, LoopClock]
CLASSES = [*CONSTRUCTED, *FROM_AN_EXECUTOR]
FUNCTIONS = [tickwell.retry, tickwell.with_timeout, tickwell.cron_times]


def members(cls):
    """The names of its public methods and properties, less those that are coroutines."""
    names = [name for name in dir(cls) if name[0] != "_" and name != "aclose"]
    return names + ["__call__"] * (cls is tickwell.Debouncer)
