"""This process's side of one store object: its edits, and the pollers that hear of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from tickwell._executors.shared import stand_in
from tickwell._stored.drivers import Driver, ThreadDriver, VirtualDriver, VirtualLoop
from tickwell._stored.editor import Change, Editor, Rule
from tickwell._stored.row import Edit, Reply, Row, RowId, Scan, Swap
from tickwell._stored.view import StoredJob, view
from tickwell._util import process
from tickwell._util.durations import Clock

T = TypeVar("T")


class Backend(Protocol):
    """A store, without what `Store` builds on this module."""

    _poll_ns: int

    def exchange(
        self, swaps: Sequence[Swap], ids: Sequence[RowId], scans: Sequence[Scan]
    ) -> Reply: ...

    def disconnect(self) -> None: ...

    def _check_durable(self) -> None: ...

    def _edit_through(self, connection: object, row_id: RowId, edit: Edit) -> None: ...

    async def _aedit_through(self, connection: object, row_id: RowId, edit: Edit) -> None: ...


class Client:
    def __init__(self, store: Backend) -> None:
        self._store = store
        self._editor = Editor(self._exchange)
        self._drivers: dict[int, dict[object, Driver]] = {}  # A forked child starts with none.

    def _exchange(
        self, swaps: Sequence[Swap], ids: Sequence[RowId], scans: Sequence[Scan]
    ) -> Reply:
        return self._store.exchange(swaps, ids, scans)

    def driver(self, loop: VirtualLoop | None) -> Driver:
        """The one for real time, or else the one for a loop in virtual time."""
        store, drivers = self._store, self._drivers.setdefault(process.forks, {})
        if (found := drivers.get(loop)) is not None:
            return found
        if loop is None:
            made = ThreadDriver(
                self._exchange, store._check_durable, store.disconnect, store._poll_ns
            )
            return drivers.setdefault(loop, made)
        return drivers.setdefault(loop, VirtualDriver(self._exchange, store._check_durable, loop))

    def _busy_drivers(self) -> list[Driver]:
        drivers = list(self._drivers.get(process.forks, {}).values())
        return [driver for driver in drivers if not driver.poller.is_idle()]

    def _virtual_clock(self) -> Clock | None:
        if (executor := stand_in.get("shared")) is not None:
            clock: Clock = executor.clock
            return clock
        return None

    def read(self, row_id: RowId) -> Row | None:
        return self._editor.read(row_id)

    def get(self, row_id: RowId) -> StoredJob | None:
        row = self.read(row_id)
        return row and view(row)

    async def aget(self, row_id: RowId) -> StoredJob | None:
        return await self._off_loop(partial(self.get, row_id))

    def change(self, row_id: RowId, rule: Rule, *, overwrites: bool = False) -> Change:
        return Change(row_id, rule, overwrites, self._virtual_clock())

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
