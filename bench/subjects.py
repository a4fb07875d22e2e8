"""tickwell and its Python peers, behind the few calls that the workloads make."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any


def job() -> None:
    pass


class Subject:
    slow = False  # measured at a smaller count
    executor: Any
    later: Callable[..., Any]  # on the loop: arms a timer, and returns something to cancel
    later_from_thread: Callable[..., Any]
    soon: Callable[..., Any]

    def on_loop(self, fn: Callable[..., Any], *args: Any) -> Any:
        return fn(*args)

    def settle(self) -> None:
        """Return once the loop has made two more passes, and so done its housekeeping."""
        self.on_loop(job)
        self.on_loop(job)

    def clock_origin(self) -> int:
        return 0


class Tickwell(Subject):
    def __init__(self, executor: Any) -> None:
        self.executor = executor
        self.later = self.later_from_thread = executor.schedule
        self.soon = executor.execute

    def on_loop(self, fn: Callable[..., Any], *args: Any) -> Any:
        return self.executor.schedule(0, fn, *args, run_on="loop").result()

    def clock_origin(self) -> int:
        """A lower bound, within a fraction of a microsecond, so lateness is not understated."""
        return max(time.monotonic_ns() - self.executor.clock.now_ns() for _ in range(1000))


class Asyncio(Subject):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.later, self.soon = loop.call_later, loop.call_soon
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def on_loop(self, fn: Callable[..., Any], *args: Any) -> Any:
        future: Future[Any] = Future()
        self.loop.call_soon_threadsafe(lambda: future.set_result(fn(*args)))
        return future.result()

    def later_from_thread(self, delay: float, fn: Callable[[], None]) -> Any:
        return Remote(self.loop, delay, fn)


class Remote:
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


class Pool(Subject):
    def __init__(self, threads: int) -> None:
        self.executor = ThreadPoolExecutor(threads)


class Timers(Subject):
    slow = True

    def later(self, delay: float, fn: Callable[[], None]) -> Any:
        timer = threading.Timer(delay, fn)
        timer.start()
        return timer

    later_from_thread = later


class APScheduler(Subject):
    slow = True

    def __init__(self) -> None:
        from apscheduler.job import Job
        from apscheduler.schedulers.background import BackgroundScheduler

        Job.cancel = Job.remove
        self.scheduler = BackgroundScheduler(timezone=UTC)
        self.scheduler.start()

    def later(self, delay: float, fn: Callable[[], None]) -> Any:
        when = datetime.now(UTC) + timedelta(seconds=delay)
        return self.scheduler.add_job(fn, "date", run_date=when)

    later_from_thread = later


def new_loop(kind: str) -> asyncio.AbstractEventLoop:
    if kind == "asyncio":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def make(name: str) -> Subject:
    """`name` is a peer, or a form of tickwell with an optional variant, as in compiled+spin."""
    peers: dict[str, Callable[[], Subject]] = {
        "asyncio": lambda: Asyncio(new_loop(name)),
        "uvloop": lambda: Asyncio(new_loop(name)),
        "ThreadPoolExecutor(1)": lambda: Pool(1),
        "ThreadPoolExecutor(4)": lambda: Pool(4),
        "threading.Timer": Timers,
        "APScheduler": APScheduler,
    }
    if name in peers:
        return peers[name]()

    import tickwell

    form, _, variant = name.partition("+")
    assert (form == "compiled") == tickwell.COMPILED, f"the {form} form did not load"
    if variant in ("asyncio", "uvloop"):
        host = Asyncio(new_loop(variant))
        guest = Tickwell(tickwell.aio.AsyncioExecutor(host.loop))
        guest.on_loop = host.on_loop  # from the host's own callbacks, as its users would
        return guest
    options: Any = {"spin": {"spin": 0.0002}, "workers": {"workers": 4}}.get(variant, {})
    executor = tickwell.ScheduledExecutor(slow_job=60, **options)
    if variant == "prometheus":
        tickwell.prometheus.instrument(executor)
    return Tickwell(executor)
