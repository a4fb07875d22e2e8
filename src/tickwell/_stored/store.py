"""The base class of stores."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import ParamSpec, Self, TypeVar, get_args

from tickwell._cron.cron import Cron
from tickwell._executors.protocols import Scheduler
from tickwell._executors.repeating import Repeating
from tickwell._futures.future import Future
from tickwell._jobs.config import JobConfig
from tickwell._jobs.periodic_future import PeriodicFuture
from tickwell._jobs.retry import Retry
from tickwell._placement.run_on import RunOn
from tickwell._stored import edits
from tickwell._stored.arguments import Key, checked_job_name, checked_key
from tickwell._stored.client import Client
from tickwell._stored.cron_future import schedule_claimed
from tickwell._stored.editor import Rule
from tickwell._stored.job import to_job
from tickwell._stored.options import check_task_options, checked_terms, duration, optional_duration
from tickwell._stored.row import CLAIMED, Edit, Reply, Row, RowId, Scan, State, Swap
from tickwell._stored.schedule import Schedule
from tickwell._stored.serving import Registered, Tasks
from tickwell._stored.slots import Offer
from tickwell._stored.task import StoredTask
from tickwell._stored.view import StoredJob, moment, view
from tickwell._util.checks import check_not_generator, checked_name, not_callable, whole_number
from tickwell._util.durations import SECOND, Duration, positive_ns
from tickwell._util.errors import quote

P = ParamSpec("P")
R = TypeVar("R")

_PAGE = 200


class Store(ABC):
    """Where a fleet keeps its jobs.

    A store of your own implements `exchange` and `page`, and knows no rule. Both are called from
    several threads at once, and must raise rather than wait for more than a few seconds.
    `MemoryClaims` is the model.

    Args:
        poll: How often an idle process looks for what others have stored.
    """

    __module__ = "tickwell.claims"

    _poll_ns = SECOND
    __client: Client  # These names are mangled, since a subclass may well have a `_client`.
    __tasks: Tasks

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        for method in ("exchange", "page"):
            if inspect.iscoroutinefunction(getattr(cls, method)):
                raise TypeError(
                    f"{cls.__name__}.{method} is an `async def`, and nothing would await it: "
                    "use a blocking client, since a store is never called on an asyncio loop"
                )

    def __new__(cls, *args: object, **options: object) -> Self:
        store = super().__new__(cls)  # Here, so that an unpickled store gets its own as well.
        store.__client = Client(store)
        store.__tasks = Tasks(store.__client)
        return store

    def __getstate__(self) -> object:
        return {name: value for name, value in vars(self).items() if "_Store__" not in name}

    def __init__(self, *, poll: Duration = 1) -> None:
        self._poll_ns = positive_ns(poll, "poll")

    @abstractmethod
    def exchange(self, swaps: Sequence[Swap], ids: Sequence[RowId], scans: Sequence[Scan]) -> Reply:
        """Make `swaps` durably, and then read the rows `ids` and those that `scans` find.

        Each swap is atomic, and stands or falls alone; no two are of one row. Never wait for a
        locked row. Any of the three may be empty. If a reply is lost, raise a `ConnectionError`,
        or send the call again, provided that each swap `is_repeatable`.
        """

    @abstractmethod
    def page(
        self, name: str | None, state: State | None, after: RowId | None, limit: int
    ) -> Sequence[Row]:
        """Up to `limit` rows that follow `after`, in a fixed order of names and then keys.

        Only those with this `name` and `state` count, where given. No rows means the end.
        """

    def disconnect(self) -> None:  # noqa: B027
        """Close the connections that are not in use. A later call connects again."""

    def check(self) -> None:
        """Connect, and raise with the cause if the store cannot be used. It migrates nothing."""
        self.exchange((), (), ())
        self._check_durable()

    def task(
        self,
        name: str,
        *,
        run_on: RunOn = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
        lease: Duration | None = None,
        reruns: int = 3,
        keep: Duration = 86400,
    ) -> Callable[[Callable[P, R]], StoredTask[P, R]]:
        """A decorator that registers a function under `name`, which is all that the store keeps.

        Args:
            run_on: Where it runs. By default, on the scheduler's `run_on`, or else `blocking()`.
            timeout: The limit for each try.
            retry: Which errors are tried again. The wait between tries is kept in the store.
            lease: How long after its process dies a run is repeated: 60 seconds by default.
            reruns: How many such repeats it may have. 0 means that it runs at most once.
            keep: How long a job stays in the store once it has succeeded.
        """
        if callable(name):
            raise TypeError('a task needs a name that never changes: write @store.task("name")')
        name = checked_job_name(name, 255)
        kept = duration(keep, "keep")
        terms = checked_terms(lease, reruns)._replace(keep=kept)
        check_task_options(run_on, timeout, retry)

        def register(fn: Callable[P, R]) -> StoredTask[P, R]:
            if not callable(fn):
                raise not_callable(fn, "store.task(name)(fn)")
            check_not_generator(fn)
            self.__tasks.register(Registered(name, fn, run_on, timeout, retry, terms))
            return StoredTask(name, fn, kept, self.__client)

        return register

    def serve(self, scheduler: Scheduler, *, concurrency: int = 10) -> Future[None]:
        """Run the due jobs of this store's tasks on `scheduler`, at most `concurrency` at once.

        It goes on until the future is cancelled, or the scheduler is closed.
        """
        return self.__tasks.serve(scheduler, whole_number(concurrency, "concurrency", least=1))

    def jobs(self, name: str | None = None, *, state: State | None = None) -> Iterator[StoredJob]:
        """The jobs in the store, or those with this `name` and `state`, read a page at a time."""
        return _jobs(self, None if name is None else checked_name(name), _checked_state(state))

    def pause(self, name: str, key: Key | None = None) -> bool:
        """Have no process start the job until `resume`. Returns whether anything changed.

        Here and below, no `key` means the job that `schedule_cron(claims=...)` made.
        """
        return _edit(self.__client, name, key, edits.pause)

    def resume(self, name: str, key: Key | None = None) -> bool:
        """Go on from the next slot, or run an overdue one-shot. Returns whether it was paused."""
        return _edit(self.__client, name, key, edits.resume)

    def run_now(self, name: str, key: Key | None = None) -> bool:
        """Have some process run a cron job's latest slot, or a waiting or failed one-shot.

        Its tries start again from the first. Returns whether anything changed.
        """
        return _edit(self.__client, name, key, edits.run_now)

    def cancel(self, name: str, key: Key | None = None) -> bool:
        """Forget the job, and ask a run in progress to stop. Returns whether there was one.

        A cron job that some process still schedules comes back as new.
        """
        return _edit(self.__client, name, key, edits.cancel)

    def last(self, name: str) -> tuple[datetime, bool | None] | None:
        """The last slot that a claimed job took, and whether it succeeded: None until it ends."""
        row = self.__client.read(_row_id(name, None))
        job = row and to_job(row)
        return None if job is None or job.taken is None else (moment(job.taken), job.ok)

    def _schedule_cron(
        self,
        job: Repeating,
        config: JobConfig,
        cron: Cron,
        jitter_ns: int,
        catch_up: Duration | None,
        lease: Duration | None,
        reruns: int,
    ) -> PeriodicFuture:
        if job.name is None:
            raise ValueError(
                "a job with claims needs a name, which is the same in every process and outlasts "
                "any renaming of its function: add name="
            )
        checked_job_name(job.name, 1000)
        limit = optional_duration(catch_up, "catch_up")
        offer = Offer(Schedule(cron), jitter=jitter_ns // 1000, catch_up=limit)
        return schedule_claimed(self.__client, job, config, offer, checked_terms(lease, reruns))

    def _get(self, name: str, key: Key | None) -> StoredJob | None:
        return self.__client.get(_row_id(name, key))

    def _check_durable(self) -> None:  # noqa: B027
        """Raise a `RuntimeError` if the store may evict rows. It precedes each write of a task."""

    def _edit_through(self, connection: object, row_id: RowId, edit: Edit) -> None:
        """Read and lock the row in the caller's transaction, and make the swap that `edit` gives.

        If that swap loses a race, start again.
        """
        raise self._no_transactions()

    async def _aedit_through(self, connection: object, row_id: RowId, edit: Edit) -> None:
        raise self._no_transactions()

    def _no_transactions(self) -> TypeError:
        return TypeError(
            f"{type(self).__name__} cannot join a transaction: leave out connection=, and make "
            "the call after the commit, or keep the jobs in PostgreSQL or SQLite"
        )


def _jobs(store: Store, name: str | None, state: State | None) -> Iterator[StoredJob]:
    after = None
    while rows := store.page(name, state, after, _PAGE):
        yield from filter(None, map(view, rows))
        after = rows[-1].id


def _edit(client: Client, name: str, key: Key | None, rule: Rule) -> bool:
    change = client.change(_row_id(name, key), rule, overwrites=rule is edits.cancel)
    return client.apply(change).swap is not None


def _row_id(name: str, key: Key | None) -> RowId:
    return checked_name(name), CLAIMED if key is None else checked_key(key)


def _checked_state(state: object) -> State | None:
    states: tuple[State, ...] = get_args(State)
    typed = state.strip().lower() if isinstance(state, str) else state
    found = next((each for each in states if each == typed), None)
    if found is None and state is not None:
        raise ValueError(f"unknown state {quote(state)}: use one of {', '.join(states)}")
    return found
