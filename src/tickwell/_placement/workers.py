"""An executor's own worker threads.

They are not a ThreadPoolExecutor, which refuses work once the main thread has returned and runs
none in a forked child.

A caller appends to the queue and then reads who is idle. A worker says that it is idle, or that it
is leaving, and then reads the queue. The worker that went idle last is woken first, so that the
others can reach their `idle_timeout`.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from tickwell._futures.run import running_on
from tickwell._jobs.placement import Placement
from tickwell._jobs.task import Task
from tickwell._loop.reporter import Throttle
from tickwell._loop.runner import Runner
from tickwell._loop.shutdown import some_of
from tickwell._util.clock import system_now
from tickwell._util.durations import SECOND
from tickwell._util.errors import log
from tickwell._util.states import ASAP, NEVER, OPEN
from tickwell._util.threads import START_PATIENCE_S, Wakeup, start_thread, threads_are_green

if TYPE_CHECKING:
    from tickwell._loop.event_loop import EventLoop
    from tickwell._placement.idle import IdlePolicy

_RETRY_NS = 50_000_000  # Between attempts to start a worker for jobs that have none.


class Worker:
    def __init__(self, loop: EventLoop) -> None:
        self.runner = Runner(loop, None, loop.reporter)
        self.wakeup = Wakeup()
        self.busy = False
        self.thread: threading.Thread | None = None


class Workers(Placement):
    def __init__(self, name: str, limit: int, idle: IdlePolicy, warn_when_full: bool) -> None:
        self._name = name
        self._limit = limit
        self._idle_policy = idle
        self._warn_when_full = warn_when_full
        self._warnings = Throttle()
        self._workers: dict[int, Worker] = {}  # By number.
        self._stopped = False
        self.after_fork()

    def after_fork(self) -> None:
        inherited, self._workers = self._workers, {}
        self._queue: deque[tuple[Task, int, int]] = deque()  # With its word, and since when.
        self._idle: list[Worker] = []
        self._leaving: deque[weakref.ref[threading.Thread]] = deque(maxlen=self._limit)
        self._growing = threading.RLock()  # It is taken only to start a thread.
        self._cramped = self._retrying = False
        self._should_watch = self._warn_when_full  # It is False while `_check_wait` is due.
        for worker in inherited.values():  # Green threads outlive a fork, and must see that.
            worker.wakeup.set()

    def start(self, job: Task, word: int) -> None:
        loop: Any = job._owner.loop
        if not self._workers:
            self.grow(loop)  # If there can be no worker at all, the job is never queued.
        self._queue.append((job, word, system_now()))
        try:
            self._wake(loop)
        except RuntimeError:
            pass  # The last worker has just left, and `grow` will try again.

    def offer(self, task: Task) -> bool:
        self.start(task, ASAP)
        return True

    def _wake(self, loop: EventLoop) -> None:
        if self._idle:
            try:  # A slice would crash Python 3.11 if the list shrank during a collection.
                self._idle[-1].wakeup.set()
                return
            except IndexError:
                pass
        if len(self._workers) < self._limit:
            try:
                self.grow(loop)
                return
            except RuntimeError as error:
                if not self._workers:
                    raise
                if not self._cramped:
                    log.warning("%s has only %d workers: %s", self._name, len(self._workers), error)
                self._cramped = True
        if self._should_watch:
            self._should_watch = False
            loop.call_at(loop.now() + SECOND, partial(self._check_wait, loop))

    def ensure_first(self, loop: EventLoop) -> None:
        if 1 not in self._workers:
            self.grow(loop, True)

    def grow(self, loop: EventLoop, only_first: bool = False) -> None:
        """Start another worker, unless there are enough."""
        worker, number = Worker(loop), 0
        try:  # The lock is taken inside it, or Ctrl-C could leave it held.
            self._growing.acquire(timeout=START_PATIENCE_S)
            for number in range(1, 2 if only_first else self._limit + 1):
                if not self._stopped and self._workers.setdefault(number, worker) is worker:
                    work = partial(self._work, loop, number, worker)
                    worker.thread = start_thread(f"{self._name}-worker-{number}", work)
                    break
        except BaseException:
            self._leave(number, worker)
            if self._queue and not (self._workers or self._retrying):
                self._retrying = True
                loop.call_at(loop.now() + _RETRY_NS, partial(self._grow_again, loop))
            raise
        finally:
            with suppress(RuntimeError):
                self._growing.release()

    def _grow_again(self, loop: EventLoop) -> None:
        self._retrying = False
        with suppress(RuntimeError):
            self.ensure_first(loop)

    def _leave(self, number: int, worker: Worker) -> None:
        if self._workers.get(number) is worker:
            del self._workers[number]
            worker.wakeup.set()

    def _work(self, loop: EventLoop, number: int, worker: Worker) -> None:
        runner, queue, fault = worker.runner, self._queue, None
        runner.thread, worker.thread = threading.get_ident(), threading.current_thread()
        running_on[runner.thread] = runner
        while self._workers.get(number) is worker:
            try:
                if fault is not None:
                    runner.recover(fault)
                    fault = None
                self._drain(loop, worker, queue)
                if queue is self._queue and not self._rest(loop, worker, number == 1):
                    self._leaving.append(weakref.ref(worker.thread))
                    self._leave(number, worker)
            except BaseException as error:
                if fault is not None:
                    time.sleep(0.05)
                fault = error
        running_on.pop(runner.thread, None)
        if queue is not self._queue or self._stopped:
            return
        try:  # A job, or `start()`, may have come as we were leaving.
            if queue:
                self._wake(loop)
            elif number == 1 and self._idle_policy.is_pinned(loop):
                self.ensure_first(loop)
        except RuntimeError:  # No thread can be started, so this one stays.
            if self._workers.setdefault(number, worker) is worker:
                self._work(loop, number, worker)

    def _drain(self, loop: EventLoop, worker: Worker, queue: deque[tuple[Task, int, int]]) -> None:
        runner, green = worker.runner, threads_are_green()
        worker.busy = True  # First, so that shutdown always finds a job in one place or the other.
        while queue is self._queue and runner.take(queue):
            if queue and (self._idle or len(self._workers) < self._limit or self._should_watch):
                self._wake(loop)
            runner.run_taken()
            loop.reporter.wait_for_room()
            if green:
                time.sleep(0)  # Nothing else would make way for the other greenlets.
        worker.busy = False
        if loop.state() != OPEN:
            loop.request_pass()

    def _rest(self, loop: EventLoop, worker: Worker, keeps: bool) -> bool:
        """Wait for work, or return False to end. `keeps` marks the one that `start()` keeps."""
        self._idle.append(worker)
        try:
            if self._queue:
                return True
            timeout = self._idle_policy.timeout_ns(loop, keeps)
            if self._stopped or timeout == 0:
                return False
            deadline = system_now() + timeout
            while not worker.wakeup.wait(timeout):
                if (timeout := deadline - system_now()) <= 0:
                    return self._idle_policy.timeout_ns(loop, keeps) == NEVER
            return True
        finally:
            with suppress(ValueError):  # A fork has replaced the list.
                self._idle.remove(worker)

    def _check_wait(self, loop: EventLoop) -> None:
        """On the loop: name the jobs that hold every worker, if another has waited a second."""
        self._should_watch = True
        waiting = next((entry for entry in self._queue.copy() if not entry[0].done()), None)
        if waiting is None:
            return
        holders = [task._name for runner in self.runners() if (task := runner.calling())]
        if (
            system_now() - waiting[2] >= SECOND
            and self._warnings.admit(None, loop.now()) is not None
        ):
            log.warning(
                "job %s has waited %.0f s for a worker of blocking(), since all %d are held by %s: "
                "give their calls a time limit, or give them an executor of their own",
                some_of([waiting[0]._name]),
                (system_now() - waiting[2]) / 1e9,
                len(holders),
                some_of(holders),
            )
        self._wake(loop)

    def is_idle(self, loop: EventLoop) -> bool:
        if self._queue and not (loop.exiting and all(job.done() for job, *_ in self._queue.copy())):
            with suppress(RuntimeError):
                self._wake(loop)  # A signal handler may be holding up whoever was about to.
            return False
        busy = [worker.runner for worker in list(self._workers.values()) if worker.busy]
        return all(loop.exit.ignores(runner.calling()) for runner in busy)

    def runners(self) -> list[Runner]:
        return [worker.runner for worker in list(self._workers.values())]

    def wake_all(self) -> None:
        for worker in list(self._workers.values()):
            worker.wakeup.set()

    def threads(self) -> list[threading.Thread]:
        threads = [worker.thread for worker in list(self._workers.values())]
        return [*filter(None, threads + [ref() for ref in self._leaving.copy()])]

    def after_termination(self) -> None:
        self._stopped = True
        self.wake_all()
