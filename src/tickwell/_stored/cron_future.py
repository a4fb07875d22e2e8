"""The future of `schedule_cron(claims=...)`: this process's part in the job."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future as StandardFuture
from datetime import datetime
from functools import partial
from typing import Any

from tickwell._executors.repeating import Repeating
from tickwell._executors.triggered import TriggeredJob
from tickwell._futures.future import Future
from tickwell._futures.promise import Promise, new_promise
from tickwell._jobs.config import JobConfig
from tickwell._jobs.cron_schedule import CronSchedule
from tickwell._stored.adapters import JobLauncher, TryRequest
from tickwell._stored.claimed import ClaimedJob
from tickwell._stored.client import Client
from tickwell._stored.drivers import PollerDriver
from tickwell._stored.rules import Terms
from tickwell._stored.slots import Offer
from tickwell._util.durations import to_wall_ns
from tickwell._util.errors import RejectedError
from tickwell._util.states import NEVER


def schedule_claimed(
    client: Client, options: Repeating, config: JobConfig, offer: Offer, terms: Terms
) -> TriggeredJob:
    job = ClaimedFuture.make(options, config)
    job.set_up(client, offer, terms)
    client.reserve_name(job)
    job.add_done_callback(ClaimedFuture._leave_fleet)
    options.start(job)
    try:
        job.join_fleet()
    except BaseException:
        job._withdraw()
        raise
    return job


class _Slots(CronSchedule):
    """The engine asks it only for text, and whether a run is holding up the next."""

    running_for = NEVER

    def missed(self, now: int) -> int:
        return self.cron.count_slots(self.running_for, now)


class _Asked:
    """One `run_now()`, or several that came before it began."""

    def __init__(self, promise: Promise[Any]) -> None:
        self.promise = promise
        self.begun = False
        self.in_try = False


class ClaimedFuture(TriggeredJob):
    _driver: PollerDriver
    _claimed: ClaimedJob | None  # It points back to us, so it is dropped when the job ends.
    _skipped_in_all = 0
    _joins_later = False
    _asked: deque[_Asked]  # Oldest first. Only the first is ever tried.

    def set_up(self, client: Client, offer: Offer, terms: Terms) -> None:
        self._client, self._offer, self._terms = client, offer, terms
        self._cron = self._slots = _Slots(offer.schedule.cron, 0, None)
        self._make_claimed()

    def _make_claimed(self) -> None:
        config = self._config
        self._asked, self._driver = deque(), self._client.driver(config.loop)
        launcher = JobLauncher(self, self._name, config, config.retry, self._launch)
        clock, end = self._driver.poller.clock, self._out_of_slots
        self._claimed = ClaimedJob(
            self._name, self._offer, self._terms, launcher, clock, self._wants_extra, end
        )

    def join_fleet(self) -> None:
        if (claimed := self._claimed) is not None:
            self._driver.join(claimed.launcher, partial(self._driver.add_job, claimed))
            if self._claimed is None:  # It has ended meanwhile.
                self._post(self._driver.cron_source.remove, claimed)

    def _post(self, action: Callable[[ClaimedJob], object], claimed: ClaimedJob | None) -> None:
        if claimed is not None:
            self._driver.poller.post(partial(action, claimed))

    def _out_of_slots(self) -> None:
        self._config.loop.post(self._end_quietly)  # Its callbacks must not hold up the poller.

    def _end_quietly(self) -> None:
        if not self.done():
            self._end_now(None)

    def _leave_fleet(self) -> None:
        self._client.release_name(self)
        self._skipped_in_all = self.skipped
        claimed, self._claimed = self._claimed, None
        self._post(self._driver.cron_source.remove, claimed)
        self._cancel_asked()

    def _restart_after_fork(self) -> None:
        for asked in self._asked:
            asked.promise._disown()
        self._make_claimed()
        self._joins_later = True

    def _returned(self, _: object = None) -> None:
        """In a forked child, this first comes once the fork and all its hooks have returned."""
        super()._returned()
        if self._joins_later:
            self._joins_later = False
            self.join_fleet()

    @property
    def skipped(self) -> int:
        """How many slots this process has not run, as they were missed or run by another."""
        claimed = self._claimed
        return self._skipped_in_all if claimed is None else claimed.skipped()

    @property
    def next_time(self) -> datetime | None:
        """When this process next offers a slot, or None when it is paused or done."""
        due = NEVER if self.done() else self._due()
        return None if due == NEVER else self._slots.time_of(due)

    def _due(self) -> int:
        claimed = self._claimed
        deadline = None if claimed is None or self.paused else claimed.next_deadline()
        return NEVER if deadline is None else deadline * 1000

    def _sort_key(self) -> tuple[int, int]:
        due = self._due()
        return NEVER if due == NEVER else self._config.loop.from_wall(due), 0

    def _restart(self, old: int) -> bool:
        resume = partial(ClaimedJob.resume, resumed=self._driver.poller.clock.instant())
        self._post(resume, self._claimed)  # First, or the poller might offer a slot of the pause.
        changed = self._change(old, NEVER)
        self._look_again()
        return changed

    def _look_again(self) -> None:
        self._post(self._driver.cron_source.refresh, self._claimed)

    def run_now(self) -> Future[Any]:
        """Ask for one extra run in this process, as soon as no process holds the job."""
        if not self._is_open():
            raise RejectedError(f"{self!r} has ended: schedule a new job instead")
        waiting = (a for a in list(self._asked) if not a.begun and not a.promise.done())
        if (asked := next(waiting, None)) is None:
            self._asked.append(asked := _Asked(new_promise(Promise, self._config.loop)))
            self._look_again()
        if self.done():
            self._cancel_asked()
        return asked.promise

    def _wants_extra(self) -> bool:
        while self._asked and self._asked[0].promise.done():
            self._asked.popleft()
        return bool(self._asked)

    def _launch(self, attempt: TryRequest, args: tuple[object, ...]) -> None:
        asked = self._asked[0] if attempt.extra and self._wants_extra() else None
        if attempt.extra:
            attempt.is_wanted = partial(_begin, asked)
        self._slots.running_for = (
            self._config.loop.clock.wall_ns()
            if attempt.slot is None
            else to_wall_ns(attempt.slot, "slot")
        )
        run = self._start_run(attempt)
        if asked is not None:
            run.add_done_callback(partial(self._answer, asked))

    def _answer(self, asked: _Asked, run: StandardFuture[Any]) -> None:
        if run.cancelled():  # It is to be tried again, unless the job has ended.
            asked.in_try = False
            if self.done():
                self._cancel_asked()
        elif (error := run.exception()) is not None:
            asked.promise.try_set_exception(error)
        else:
            asked.promise.try_set_result(run.result())

    def _cancel_asked(self) -> None:
        for asked in list(self._asked):
            if not asked.in_try:
                asked.promise.cancel()


def _begin(asked: _Asked | None) -> bool:
    if asked is None or asked.promise.done():
        return False
    asked.begun = asked.in_try = True
    return True
