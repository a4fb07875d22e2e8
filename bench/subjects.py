"""tickwell and its Python peers, behind the few calls that the workloads make."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any


def job() -> None:
    pass


def callback(future: object) -> None:
    pass


class Subject:
    # Attributes rather than methods, so that a workload times no wrapper of ours.
    executor: Any
    variant = ""
    post: Callable[..., Any]  # from any thread: run a function on the loop
    soon: Callable[..., Any]  # on the loop: run a function in the next pass
    later: Callable[..., Any]  # on the loop: arm a timer, and return something to cancel
    later_from_thread: Callable[..., Any]
    every: Callable[..., Any]  # on the loop: start a fixed-rate job, which counts its `runs`
    new_promise: Callable[[], Any]

    def on_loop(self, fn: Callable[..., Any], *args: Any) -> Any:
        outcome: Future[Any] = Future()

        def call() -> None:
            try:
                outcome.set_result(fn(*args))
            except Exception as error:
                outcome.set_exception(error)

        self.post(call)
        return outcome.result()

    def settle(self) -> None:
        """Return once the loop has made two more passes, and so done its housekeeping."""
        self.on_loop(job)
        self.on_loop(job)

    def clock_origin(self) -> int:
        return 0


class Tickwell(Subject):
    def __init__(self, executor: Any, **periodic_options: Any) -> None:
        self.executor = executor
        self.post = self.soon = executor.execute
        self.later = self.later_from_thread = executor.schedule
        self.every = partial(executor.schedule_at_fixed_rate, **periodic_options)
        self.new_promise = executor.new_promise

    def clock_origin(self) -> int:
        """A lower bound, within a fraction of a microsecond, so lateness is not understated."""
        return max(time.monotonic_ns() - self.executor.clock.now_ns() for _ in range(1000))


class Loop(Subject):
    """An asyncio or uvloop loop, on a thread of its own."""

    def __init__(self, kind: str) -> None:
        if kind == "uvloop":
            import uvloop

            self.loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        else:
            self.loop = asyncio.new_event_loop()
        self.post, self.soon = self.loop.call_soon_threadsafe, self.loop.call_soon
        self.later = self.loop.call_later
        self.later_from_thread = partial(RemoteTimer, self.loop)
        self.every = partial(FixedRate, self.loop)
        self.new_promise = self.loop.create_future
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()


class Hosted(Tickwell):
    """An AsyncioExecutor, called from its host's own callbacks, as its users would."""

    def __init__(self, host: Loop) -> None:
        from tickwell.aio import AsyncioExecutor

        super().__init__(AsyncioExecutor(host.loop, slow_job=60))
        self.post, self.soon, self.run = host.post, host.soon, host.run


class Pool(Subject):
    def __init__(self, threads: int) -> None:
        self.executor = ThreadPoolExecutor(threads)
        self.post = self.executor.submit
        self.new_promise = Future


class RemoteTimer:
    """A loop's timer, armed and cancelled from another thread."""

    __slots__ = ("handle", "loop")

    def __init__(self, loop: asyncio.AbstractEventLoop, delay: float, fn: Any) -> None:
        self.loop = loop
        loop.call_soon_threadsafe(self._arm, delay, fn)

    def _arm(self, delay: float, fn: Any) -> None:
        self.handle = self.loop.call_later(delay, fn)

    def _cancel(self) -> None:
        self.handle.cancel()

    def cancel(self) -> None:
        self.loop.call_soon_threadsafe(self._cancel)


class FixedRate:
    """The least that a loop needs for a job that does not drift and can be cancelled."""

    __slots__ = ("first", "fn", "handle", "loop", "period", "runs")

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        period: float,
        fn: Callable[[], None],
        initial_delay: float,
        missed: str = "burst",  # the only policy that it has
    ) -> None:
        self.loop, self.period, self.fn, self.runs = loop, period, fn, 0
        self.first = loop.time() + initial_delay
        self.handle = loop.call_at(self.first, self._run)

    def _run(self) -> None:
        self.fn()
        self.runs += 1
        self.handle = self.loop.call_at(self.first + self.runs * self.period, self._run)

    def cancel(self) -> None:
        self.handle.cancel()


PEERS: dict[str, Callable[[], Subject]] = {
    "asyncio": partial(Loop, "asyncio"),
    "uvloop": partial(Loop, "uvloop"),
    "pool": partial(Pool, 1),
    "pool of 4": partial(Pool, 4),
    "standard future": partial(Pool, 1),
}


def make(name: str) -> Subject:
    """`name` is a peer, or a form of tickwell with an optional variant, as in compiled+spin."""
    if name in PEERS:
        return PEERS[name]()
    form, _, variant = name.partition("+")
    subject = make_tickwell(form, variant)
    subject.variant = variant
    return subject


def make_tickwell(form: str, variant: str) -> Subject:
    import tickwell

    assert (form == "compiled") == tickwell.COMPILED, f"the {form} form did not load"
    threaded = partial(tickwell.ScheduledExecutor, slow_job=60)
    match variant:
        case "" | "retry":
            return Tickwell(threaded())
        case "spin":
            return Tickwell(threaded(spin=0.0002))
        case "slack":
            return Tickwell(threaded(slack=0.001))
        case "workers":
            return Tickwell(threaded(workers=4))
        case "timeout":
            return Tickwell(threaded(), timeout=30)
        case "scope":
            return Tickwell(tickwell.Scope("bench", parent=threaded()))
        case "asyncio" | "uvloop":
            return Hosted(Loop(variant))
        case "subclass" | "subclass in bulk":
            from polling import PollingExecutor

            return Tickwell(PollingExecutor(in_bulk=variant != "subclass"))
        case "group":
            return Tickwell(tickwell.ScheduledExecutorGroup(2, slow_job=60))
        case "prometheus":
            from tickwell.prometheus import instrument

            subject = Tickwell(threaded())
            instrument(subject.executor)
            return subject
    raise ValueError(f"there is no variant {variant!r}")
