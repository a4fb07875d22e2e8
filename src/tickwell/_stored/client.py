"""This process's side of one store object: its edits, and the pollers that hear of them."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

from tickwell._executors import shared
from tickwell._executors.triggered import TriggeredJob
from tickwell._jobs.job_loop import JobLoop
from tickwell._stored.adapters import ExecutorLoop, in_virtual_time
from tickwell._stored.drivers import PollerDriver, PollerThread, PollerTimers
from tickwell._stored.editor import Change, Editor, Rule
from tickwell._stored.poller import Backend
from tickwell._stored.row import Edit, Row, RowId
from tickwell._stored.view import StoredJob, view
from tickwell._util import process
from tickwell._util.durations import Clock
from tickwell._util.errors import quote

T = TypeVar("T")


class JoinableBackend(Backend, Protocol):
    _poll_ns: int

    def _edit_through(self, connection: object, row_id: RowId, edit: Edit) -> None: ...

    async def _aedit_through(self, connection: object, row_id: RowId, edit: Edit) -> None: ...


class _Drivers:
    """Those of one process. Each lives for as long as a job's future, or its own work, does."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # The key 0 stands for real time.
        self.by_loop: WeakValueDictionary[int, PollerDriver] = WeakValueDictionary()


class Client:
    def __init__(self, store: JoinableBackend) -> None:
        self._store = store
        self._editor = Editor(store)
        self._drivers: dict[int, _Drivers] = {}  # A forked child starts with none.
        self._names: dict[tuple[int, str], TriggeredJob] = {}

    def driver(self, loop: JobLoop) -> PollerDriver:
        """All the loops in real time share one."""
        drivers = self._drivers.get(process.forks)
        drivers = drivers or self._drivers.setdefault(process.forks, _Drivers())
        key = id(loop) if in_virtual_time(loop) else 0
        with drivers.lock:
            if (driver := drivers.by_loop.get(key)) is None:
                driver = drivers.by_loop[key] = self._new_driver(loop)
        return driver

    def _new_driver(self, loop: JobLoop) -> PollerDriver:
        if in_virtual_time(loop):
            return PollerTimers(self._store, ExecutorLoop(loop))
        driver = PollerThread(self._store, self._store._poll_ns)
        shared.add_helper(driver)
        return driver

    def _busy_drivers(self) -> list[PollerDriver]:
        drivers = self._drivers.get(process.forks)
        found = [ref() for ref in drivers.by_loop.valuerefs()] if drivers else []
        return [driver for driver in found if driver is not None and not driver.poller.is_idle()]

    def _virtual_clock(self) -> Clock | None:
        """That of `virtual_time()`, or of an executor in virtual time that has our jobs."""
        if (executor := shared.stand_in.get("shared")) is not None:
            clock: Clock = executor.clock
            return clock
        drivers, block = self._busy_drivers(), shared.stand_in.get("block")
        clocks = [driver.loop.clock for driver in drivers if isinstance(driver, PollerTimers)]
        if len(clocks) < len(drivers):  # It is served in real time too.
            clocks = [each for each in clocks if block is not None and each is block.clock]
        return max(clocks, key=lambda each: each.wall_ns(), default=None)

    def reserve_name(self, job: TriggeredJob) -> None:
        key = id(job._config.loop), job.name
        if (other := self._names.setdefault(key, job)) is not job and other._is_open():
            raise ValueError(
                f"a job named {quote(job.name)} is already scheduled on this executor with this "
                "store, and the two would share their slots: rename one, or cancel the first"
            )
        self._names[key] = job

    def release_name(self, job: TriggeredJob) -> None:
        key = id(job._config.loop), job.name
        if self._names.get(key) is job:
            self._names.pop(key, None)

    def read(self, row_id: RowId) -> Row | None:
        return self._editor.read(row_id)

    def get(self, row_id: RowId) -> StoredJob | None:
        row = self.read(row_id)
        return row and view(row)

    async def aget(self, row_id: RowId) -> StoredJob | None:
        return await self._off_loop(partial(self.get, row_id))

    def change(
        self, row_id: RowId, rule: Rule, *, overwrites: bool = False, keep: int = 0
    ) -> Change:
        return Change(row_id, rule, overwrites, self._virtual_clock(), keep)

    def apply(self, change: Change, connection: object = None, *, adds: bool = False) -> Change:
        """A change that `adds` a task's job needs a store that will not evict it."""
        if connection is None:
            self._editor.apply(change, self._store._check_durable if adds else None, adds)
        else:
            self._store._edit_through(connection, change.id, change)
        self._tell_pollers(change)
        return change

    async def aapply(self, change: Change, connection: object, *, adds: bool = False) -> Change:
        if connection is None:
            return await self._off_loop(partial(self.apply, change, adds=adds))
        await self._store._aedit_through(connection, change.id, change)
        self._tell_pollers(change)
        return change

    async def _off_loop(self, call: Callable[[], T]) -> T:
        import asyncio

        # A loop in virtual time would leap ahead while it waited for a thread.
        return call() if self._virtual_clock() is not None else await asyncio.to_thread(call)

    def _tell_pollers(self, change: Change) -> None:
        if change.swap is not None:
            due = change.swap.row and change.swap.row.due
            for driver in self._busy_drivers():
                driver.poller.post(partial(driver.poller.edited, change.id, due))
