"""What two threads race for in test_races.py, and what must hold afterwards."""

import concurrent.futures as cf
from contextlib import suppress
from functools import partial

import tickwell
from support import SECOND, Clock, Crank, nothing, on_thread

PERIODIC = ["periodic", "rearming", "unseen"]


class World:
    """A sleeping host loop with one job, and the operations that race for it."""

    def __init__(self, target):
        self.clock, self.crank, self.woken = Clock(), Crank(), False
        self.executor = tickwell.ManualExecutor(
            clock=self.clock, wakeup=self.wake, error_handler=nothing
        )
        self.executor.add_shutdown_hook(
            lambda: self.unfinished.extend(j for j in self.jobs if not j.done())
        )
        self.jobs, self.runs, self.unfinished = {}, [], []
        self.cancels, self.moves, self.told, self.watches = [], [], [], []
        self.target, self.pauses, self.extras = target, [], []
        if target == "periodic":
            job = self.add(
                self.executor.schedule_at_fixed_rate,
                10,
                initial_delay=0,
                times=1,
                run_on=self.crank,
            )
        elif target == "rearming":
            job = self.add(self.executor.schedule_at_fixed_rate, 10, initial_delay=0, times=2)
        elif target == "unseen":  # It is still in the inbox.
            self.sleep()
            repeat = partial(self.add, self.executor.schedule_at_fixed_rate, 10, times=2)
            self.job, self.target = on_thread(repeat), "rearming"
            return
        else:
            job = self.add(
                self.executor.schedule,
                5 * (target == "later"),
                run_on=self.crank if target == "away" else None,
            )
        self.job = job
        if target == "away":
            self.executor.run_due()
        self.sleep()

    def wake(self):
        self.woken = True

    def add(self, method, *args, **options):
        key = object()
        with suppress(tickwell.ShutdownError):
            future = method(*args, lambda: self.runs.append((key, self.clock.now)), **options)
            self.jobs[future] = key
            return future

    def start(self):
        self.executor.run_due()
        self.sleep()

    def sleep(self):
        self.woken = False
        self.timeout = self.executor.timeout()

    def schedule(self):
        self.add(self.executor.schedule, 1)

    def submit(self):
        self.add(self.executor.submit)

    def cancel(self):
        self.cancels.append(self.job.cancel())

    def hasten(self):
        self.moves += [2 * SECOND] * self.job.reschedule(2)

    def postpone(self):
        self.moves += [7 * SECOND] * self.job.reschedule(7)

    def pause(self):
        self.pauses.append(self.job.pause())

    def resume(self):
        self.pause()
        self.pauses.append(-self.job.resume())

    def complete(self):
        if self.target in PERIODIC:
            with suppress(tickwell.RejectedError):
                self.extras.append(self.job.run_now())
        self.crank.turn()

    def watch(self):
        already = cf.Future()
        already.set_result(None)
        waiter = cf.as_completed([already, self.job], timeout=5)
        self.watches.append(([next(waiter)], waiter))
        self.job.add_done_callback(self.told.append)
        self.job.add_listener(self.told.append)

    def shutdown(self):
        self.executor.shutdown(wait=False)

    def cancel_futures(self):
        self.executor.shutdown(wait=False, cancel_futures=True)

    def graceful(self):
        self.executor.shutdown_gracefully()

    def play_out(self):
        """Be an honest host, which wakes only when told to or when its timeout runs out."""
        for _ in range(50):
            if self.crank.turn():
                continue
            if not self.woken:
                if self.timeout is None:
                    return
                self.clock.now += round(self.timeout * SECOND)
            self.start()
        raise AssertionError("the loop spins")

    def check(self):
        self.play_out()
        if self.target == "rearming" and sum(self.pauses) and not self.job.cancelled():
            assert self.job.paused, "a lost pause"
        if sum(self.pauses) and self.job.resume():
            self.play_out()
        assert all(extra.done() for extra in self.extras)
        for job, key in self.jobs.items():
            assert job.done(), "a lost wake-up"
            times = [now for ran, now in self.runs if ran is key]
            if isinstance(job, tickwell.PeriodicFuture):
                scheduled = job.runs - len({e for e in self.extras if not e.cancelled()})
                wanted = 1 + (self.target == "rearming")
                assert len(times) == job.runs, "counted twice, or not at all"
                assert scheduled <= wanted and (scheduled == wanted or job.cancelled())
                continue
            assert len(times) == (not job.cancelled()), "completed twice, or not at all"
            assert times in ([], [getattr(job, "deadline_ns", 0)]), "a lost wake-up"
            assert not (times and job is self.job and self.moves) or times[0] in self.moves
        assert all(won == self.job.cancelled() for won in self.cancels), "completed twice"
        assert self.told == [self.job] * 2 * len(self.watches)
        assert all([*seen, *waiter].count(self.job) == 1 for seen, waiter in self.watches)
        assert self.executor.stats().pending == 0 and not self.unfinished
        assert self.executor.is_terminated() == self.executor.is_shutting_down()
        self.executor.shutdown()
