"""Sends runs off the loop, and sees every run that is not a plain success to its end.

A job stays in `flights` until its report is queued, which keeps the executor from terminating.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import Context
from functools import partial
from threading import get_ident
from types import CoroutineType
from typing import Any, Literal

from tickwell._codes import CANCELLED, ELSEWHERE, FAILED, LAP, SUBMITTED, SUCCEEDED
from tickwell._completion import Owner
from tickwell._copies import copy_of
from tickwell._errors import RejectedError, SlotTaken
from tickwell._flight import Errand, Flight
from tickwell._ledger import Ledger
from tickwell._monitor import Monitor
from tickwell._run import awaited_run
from tickwell._task import Task

RunOn = Executor | Literal["loop"] | None


def nothing() -> None:
    """Posted to make the loop take another look."""


def check_run_on(run_on: object) -> Executor | None:
    """The executor that `run_on` names, or None for the loop."""
    if isinstance(run_on, Executor):
        return run_on
    if isinstance(run_on, str) and run_on.strip().lower() == "loop":
        return None
    if callable(run_on):
        raise TypeError(f"run_on must be an executor, not {run_on!r:.60}: call it to get one")
    raise (ValueError if isinstance(run_on, str) else TypeError)(
        'run_on must be "loop" or a concurrent.futures.Executor, such as tickwell.blocking() '
        f"or Dask's client.get_executor(pure=False), not {run_on!r:.60}"
    )


class Dispatch:
    def __init__(self, owner: Owner, ledger: Ledger) -> None:
        self.monitor = Monitor(owner.clock, ledger.observers)
        self.default: Executor | None = None  # the executor's `run_on`
        self.workers: Any = None  # its own pool
        self.spawn: Callable[..., Any] | None = None  # makes an asyncio task, where we can
        self.stay_on_loop = False  # ignore `run_on`
        self.flights: dict[Task, Flight] = {}
        self._owner = owner
        self._ledger = ledger

    def target(self, run_on: object) -> Executor | None:
        target = check_run_on(run_on)
        if hasattr(target, "_will_serve"):
            target._will_serve()  # type: ignore[union-attr]
        return None if self.stay_on_loop else target

    def awaits(self, run_on: object) -> bool:
        """Whether a job with this `run_on` runs on an asyncio loop."""
        target = self.default if run_on is None else self.target(run_on)
        return self.spawn is not None if target is None else hasattr(target, "_asyncio_loop")

    def _held(self) -> dict[int, Task]:
        return self.workers.held if self.workers else {}

    def away(self) -> list[Task]:
        """The jobs that are running off the loop, or waiting for a worker."""
        return [*copy_of(self.flights), *copy_of(self._held()).values()]

    def busy(self) -> bool:
        return bool(self.flights or self._held())

    def holds_this_thread(self) -> bool:
        """Whether this thread is one that `busy` is waiting for."""
        threads = [*copy_of(self.flights).values(), *(self.workers.runners if self.workers else ())]
        return any(runner.thread == get_ident() for runner in threads)

    def check_on_hosts(self) -> bool:
        """Whether we wait for an asyncio loop. Asking makes its executor notice if it closed."""
        remotes = [flight.remote for flight in copy_of(self.flights).values()]
        hosts: set[Any] = {remote._owner for remote in remotes if isinstance(remote, Task)}
        guests = [host for host in hosts if host.dispatch.spawn is not None]
        for guest in guests:
            guest.in_loop()
        return bool(guests)

    def send(self, task: Task, started: int) -> None:
        """Hand a started job to another executor."""
        target, fn = task._fn if isinstance(task._fn, Errand) else (self.default, task._fn)
        assert target is not None
        context = Context() if task._context is None else task._context
        flight = Flight(task._describe(started, None, None), context, partial(fn, *task._args))
        self._take_off(task, flight, partial(target.submit, flight))

    def _await(self, task: Task, coroutine: Any, started: int, context: Context) -> None:
        assert self.spawn is not None
        flight = Flight(task._describe(started, None, None), context)
        runs = flight.runs
        if isinstance(task._fn, Flight) and task._fn.context is not None:
            runs, context = task._fn.runs, task._fn.context  # we are its `run_on`
        context.run(awaited_run.set, runs)
        self._take_off(task, flight, partial(self.spawn, coroutine, context=context))

    def _take_off(self, task: Task, flight: Flight, start: Callable[[], Any]) -> None:
        self.flights[task] = flight
        try:
            flight.remote = start()
        except Exception as refusal:
            self.conclude(task, None, refusal, flight.started_ns)
        else:
            flight.remote.add_done_callback(partial(self._landed, task, flight))

    def _landed(self, task: Task, flight: Flight, remote: Any) -> None:
        flight.thread = get_ident()  # callbacks run here, and one may call shutdown()
        value = error = None
        if not remote.cancelled():
            error = remote.exception()
            value = remote.result() if error is None else None
            if type(error) is TypeError and "pickle 'coroutine'" in str(error):
                error = _not_awaited(task._name)  # in another process
        elif task._traits & ELSEWHERE and not flight.stopping:
            error = RejectedError(f"job {task._name!r} was cancelled by its run_on executor")
        elif task._traits & LAP and not (flight.stopping or remote.cancelling()):
            error = RejectedError(f"job {task._name!r} awaited something that was cancelled")
        else:
            self.abort(task)
            return
        self.conclude(task, value, error, flight.started_ns)

    def stop(self, task: Task) -> None:
        """On the loop: ask a running coroutine to stop, once."""
        flight = self.flights.get(task)
        remote = None if flight is None else flight.remote
        if flight is None or remote is None or flight.stopping:
            return
        if isinstance(remote, Task):
            flight.stopping = True
            remote._owner.interrupt(remote)
        elif not task._traits & ELSEWHERE:
            flight.stopping = True
            remote.cancel()

    def write_off(self, task: Task) -> None:
        """At exit: do not wait for this job, if a worker has it."""
        held = self._held()
        for ticket, holding in copy_of(held).items():
            if holding is task:
                held.pop(ticket, None)

    def abort(self, task: Task) -> None:
        """End a running job as cancelled."""
        try:
            task._end(CANCELLED, None)
        finally:
            self._forget(task)

    def conclude(
        self,
        task: Task,
        value: Any,
        error: BaseException | None,
        started: int,
        context: Context | None = None,
    ) -> None:
        """End a run, on any thread. `context` is given only by the thread that made the call."""
        if type(value) is CoroutineType:
            if self.spawn is not None and context is not None:
                self._await(task, value, started, context)
                return
            value.close()
            value, error = None, _not_awaited(task._name)
        try:
            if task in self.flights:
                self.flights[task].land()
            if task.running():
                self._end(task, value, error, started)
        finally:
            self._forget(task)

    def _end(self, task: Any, value: Any, error: BaseException | None, started: int) -> None:
        finished = self._owner.now()
        if task._traits & LAP:
            if isinstance(error, SlotTaken):
                task._skip()
                return
            error = task._judge(error, finished)
        self._ledger.count_run(error)
        to_handler = error is not None and not task._traits & SUBMITTED
        try:
            task._end(SUCCEEDED if error is None else FAILED, value if error is None else error)
        finally:
            if to_handler or self._ledger.observers:
                runs = [task._describe(started, finished, error)]
                if self._owner.in_loop():
                    self.monitor.report(runs, to_handler)
                else:
                    self._owner.post(partial(self.monitor.report, runs, to_handler))

    def _forget(self, task: Task) -> None:
        flight = self.flights.pop(task, None)
        if flight is not None:
            flight.land()
            if self._owner.closing:
                self._owner.post(nothing)


def _not_awaited(name: str) -> TypeError:
    return TypeError(
        f"job {name!r} returned a coroutine, and nothing here awaits it: run it on the loop of "
        "a tickwell.aio.AsyncioExecutor, either scheduled there or with that as its run_on"
    )
