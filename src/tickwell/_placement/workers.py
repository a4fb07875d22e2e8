# cython: boundscheck=True, wraparound=True
"""Our own worker threads, and the queues of jobs that they serve.

They are not a ThreadPoolExecutor, which refuses work once the main thread has returned and runs
none in a forked child. A pool serves any loop, and each queue may have so many of its workers.

A job belongs to whoever takes it out of its loop's `waiting`: a worker, or its canceller. So a
queue may hold it twice, or hold one that has gone.

A caller takes no lock, and each of its steps can be repeated. It adds a job, lists the queue as
ready, and then reads who is idle. A worker says that it is idle, or that it is leaving, and then
reads what is ready. The worker that went idle last is woken first, so that the others can retire.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial

from tickwell._jobs.config import Placement, ScopeState
from tickwell._jobs.run import running_on
from tickwell._jobs.task import Task
from tickwell._loop.runner import WORKER, Runner
from tickwell._placement.idle import IdlePolicy
from tickwell._util import native, process
from tickwell._util.cell import set_once
from tickwell._util.errors import log
from tickwell._util.states import NEVER, URGENT
from tickwell._util.threads import (
    START_PATIENCE_S,
    Wakeup,
    start_thread,
    threads_are_green,
    yield_gil,
)


class WorkQueue(Placement):
    def __init__(self, pool: WorkerPool, limit: int, spare: WorkQueue | None = None) -> None:
        """With a `spare`, each scope gets a queue like this one, so that none starves another.

        An urgent job goes to the spare if all of its own queue's workers are busy.
        """
        Placement.__init__(self, True, False)
        self.limit = limit
        self.tasks: deque[Task] = deque()
        self.workers: dict[Worker, None] = {}
        self.taken = 0  # It is racy, and only says whether a warning is due.
        self.is_watched = False
        self._pool = pool
        self._spare = spare

    def start(self, job: Task, state: int) -> bool:
        task = job
        if self._pool.stopped:
            return False
        if task._flags & URGENT and self._spare is not None and len(self.workers) >= self.limit:
            return self._spare.start(task, state)
        waiting = task._config.loop.waiting
        waiting[task] = state
        if task._flags & URGENT:
            self.tasks.appendleft(task)
        else:
            self.tasks.append(task)
        native.fence()
        if native.load(task) != state and task.done():  # Its canceller was too early to find it.
            task._take_back()
        try:
            self._pool.offer(self)
        except RuntimeError as error:
            if self._pool.can_manage(error) or waiting.pop(task, None) is None:
                return True
            if not process.exiting:
                raise
            return False
        return True

    def hasten(self, job: Task) -> None:
        self.tasks.append(job)
        self._pool.offer_quietly(self)

    def free_workers(self) -> int:
        return max(self.limit - len(self.workers) - len(self.tasks), 0)

    def can_start(self) -> bool:
        return len(self.tasks) > 0 and len(self.workers) < self.limit

    def for_scope(self, scope: ScopeState) -> Placement:
        if self._spare is None:
            return self
        return scope.share or set_once(
            scope, "share", WorkQueue(self._pool, self.limit, self._spare)
        )


class Worker:
    def __init__(self, number: int) -> None:
        self.number = number
        self.runner = Runner(WORKER)
        self.wakeup = Wakeup()
        self.queue: WorkQueue | None = None  # The one that it is serving.
        self.job: Task | None = None  # For this one, it is in a loop's `in_flight`.
        self.thread: threading.Thread | None = None

    def run_job(self) -> None:
        """Run `job`, unless it has been taken back. This can be repeated after `recover`."""
        task, runner = self.job, self.runner
        if task is None:
            return
        loop = task._config.loop
        loop.in_flight[runner] = task
        state = loop.waiting.pop(task, None)
        if state is not None:
            runner.held = task
            runner.now = loop.now()
            runner.run(task, state)
        loop.remove_run(runner)
        self.job = task = None
        if loop.is_behind:
            loop.reporter.wait_for_room()


class WorkerPool:
    def __init__(
        self,
        name: str,
        limit: int,
        idle: IdlePolicy,
        on_backlog: Callable[[WorkQueue], None] | None,
    ) -> None:
        self.stopped = False
        self._name = name
        self._limit = limit
        self._idle_policy = idle
        self._on_backlog = on_backlog  # It hears of a job that has to wait.
        self._workers: dict[int, Worker] = {}  # By number, from before their threads start.
        self._ready: deque[WorkQueue] = deque()
        self.after_fork()

    def after_fork(self) -> None:
        inherited, self._workers = self._workers, {}
        self._running: dict[Worker, None] = {}
        self._idle: list[Worker] = []
        self._leaving: deque[weakref.ref[threading.Thread]] = deque(maxlen=self._limit)
        self._growing = threading.RLock()  # It is taken only to start a thread.
        self._choosing = threading.Lock()  # Only workers take it.
        self._cramped = False
        for queue in [*self._ready, *(worker.queue for worker in inherited.values())]:
            if queue is not None:
                queue.tasks.clear()
                queue.workers.clear()
                queue.is_watched = False
        self._ready.clear()
        for worker in inherited.values():  # Green threads outlive a fork, and must see that.
            worker.wakeup.set()

    # From any thread.

    def offer(self, queue: WorkQueue) -> None:
        """See that a worker comes to `queue`, if it may have one. It raises if none can start."""
        if queue.can_start():
            self._list(queue)
            if self._wake():
                return
        if self._on_backlog is not None and not queue.is_watched and queue.tasks:
            self._on_backlog(queue)

    def offer_quietly(self, queue: WorkQueue) -> None:
        try:
            self.offer(queue)
        except RuntimeError as error:
            self.can_manage(error)

    def _list(self, queue: WorkQueue) -> None:
        """A worker unlists a queue and then reads it, so it need not be listed twice."""
        try:
            if self._ready and self._ready[-1] is queue:
                return
        except IndexError:
            pass
        self._ready.append(queue)
        native.fence()

    def _wake(self) -> bool:
        """Returns False if every worker is busy, and there can be no other."""
        try:
            idle = self._idle[-1] if self._idle else None
        except IndexError:
            idle = None
        if idle is not None:
            idle.wakeup.set()
        elif len(self._running) >= self._limit:
            return False
        elif self._startable():
            self._grow(self._limit)
        return True

    def _startable(self) -> int:
        """How many of the queued jobs could start."""
        queues = set(self._ready.copy())
        return sum([max(min(len(q.tasks), q.limit - len(q.workers)), 0) for q in queues])

    def can_manage(self, error: RuntimeError) -> bool:
        """A thread could not be started. Returns whether others will do its work in time."""
        if process.exiting or not self._workers:
            return False
        if not self._cramped:
            self._cramped = True
            log.warning("%s has only %d workers: %s", self._name, len(self._workers), error)
        return True

    def ensure_first(self) -> None:
        if 1 not in self._workers:
            self._grow(1)

    def _grow(self, highest: int) -> bool:
        """Start another worker, if a number up to `highest` is free."""
        worker = None
        try:  # The lock is taken inside it, or Ctrl-C could leave it held.
            self._growing.acquire(timeout=START_PATIENCE_S)
            number = next((n for n in range(1, highest + 1) if n not in self._workers), 0)
            worker = Worker(number)
            if self.stopped or not number or self._workers.setdefault(number, worker) is not worker:
                return False
            name = f"{self._name}-worker-{number}"
            worker.thread = start_thread(name, partial(self._work, worker))
            return True
        except BaseException:
            if worker is not None:
                self._leave(worker)
            raise
        finally:
            try:
                self._growing.release()
            except RuntimeError:
                pass

    def is_busy(self) -> bool:
        workers = list(self._workers.values())
        return self._startable() > 0 or any(w.runner.calling() is not None for w in workers)

    def threads(self) -> list[threading.Thread]:
        threads = [worker.thread for worker in list(self._workers.values())]
        return [*filter(None, threads + [ref() for ref in self._leaving.copy()])]

    def wake_all(self) -> None:
        for worker in list(self._workers.values()):
            worker.wakeup.set()

    def stop(self) -> None:
        self.stopped = True
        self.wake_all()

    # On a worker.

    def _work(self, worker: Worker) -> None:
        runner, fault = worker.runner, None
        runner.thread, worker.thread = threading.get_ident(), threading.current_thread()
        running_on[runner.thread] = runner
        self._running[worker] = None
        while self._is_member(worker):
            try:
                if fault is not None:
                    runner.recover(fault)
                    fault = None
                    worker.run_job()
                queue = self._wait_for_work(worker) if worker.queue is None else worker.queue
                if queue is None:
                    self._retire(worker)
                else:
                    self._serve(worker, queue)
            except BaseException as error:
                if fault is not None:
                    time.sleep(0.05)
                fault = error
        self._leave(worker)
        if self._ready:  # We may have been woken for a job, or have made way for another worker.
            self._call_another()
        running_on.pop(runner.thread, None)

    def _is_member(self, worker: Worker) -> bool:
        """It is not after a fork, or if Ctrl-C hit whoever was starting it."""
        return self._workers.get(worker.number) is worker

    def _wait_for_work(self, worker: Worker) -> WorkQueue | None:
        if worker not in self._idle:
            self._idle.append(worker)
        while self._is_member(worker):
            native.fence()
            if self._ready:
                self._recruit()
                if self._choose(worker):
                    return worker.queue
            timeout_ns = self._idle_policy.timeout_ns(worker.number == 1)
            if self.stopped or timeout_ns == 0:
                break
            woken = worker.wakeup.wait(timeout_ns)
            if not woken and self._idle_policy.timeout_ns(worker.number == 1) != NEVER:
                break
        return None

    def _recruit(self) -> None:
        """The last idle worker starts the others that a burst needs, before it takes a job itself.

        Meanwhile nobody else starts any, so jobs that are short are done before there are many.
        """
        try:
            while len(self._idle) == 1 and len(self._workers) < self._limit:
                if self._startable() < 2 or not self._grow(self._limit):
                    return
        except RuntimeError as error:
            self.can_manage(error)

    def _choose(self, worker: Worker) -> bool:
        with self._choosing:
            while self._ready:
                queue = self._ready.popleft()
                if queue.can_start():
                    worker.queue = queue
                    queue.workers[worker] = None
                    return True
        return False

    def _serve(self, worker: Worker, queue: WorkQueue) -> None:
        self._unlist(worker)
        green, turn = threads_are_green(), 0
        while queue.tasks:
            try:
                worker.job = queue.tasks.popleft()
            except IndexError:
                break
            queue.taken += 1
            native.fence()
            if queue.tasks:
                self.offer_quietly(queue)
            if self._ready and not self._call_another():
                turn = -1  # Other queues are waiting for a worker, so they get their turn.
            worker.run_job()
            if turn < 0 or not self._is_member(worker):
                break
            turn += 1
            if green:
                time.sleep(0)  # Nothing else would make way for the other greenlets.
            elif turn & 63 == 0:
                yield_gil()
        self._idle.append(worker)  # First, so that nobody starts a thread in our place.
        queue.workers.pop(worker, None)
        native.fence()
        if queue.can_start():
            self._list(queue)
        worker.queue = None

    def _call_another(self) -> bool:
        try:
            return self._wake()
        except RuntimeError as error:
            self.can_manage(error)
            return False

    def _retire(self, worker: Worker) -> None:
        if not self._is_member(worker):
            return
        self._leaving.append(weakref.ref(threading.current_thread()))
        self._leave(worker)
        native.fence()
        try:  # A job, or `start()`, may have come as we were leaving.
            if self._ready:
                self._wake()
            if worker.number == 1 and self._idle_policy.pinned:
                self.ensure_first()
        except RuntimeError:  # No thread can be started, so this one stays.
            if self._workers.setdefault(worker.number, worker) is worker:
                self._running[worker] = None

    def _unlist(self, worker: Worker) -> None:
        try:
            self._idle.remove(worker)
        except ValueError:
            pass

    def _leave(self, worker: Worker) -> None:
        self._unlist(worker)
        self._running.pop(worker, None)
        if self._is_member(worker):
            del self._workers[worker.number]
            worker.wakeup.set()
