"""A fleet in simulated time: real pollers, on a store and on schedulers that misbehave on demand.

Times are in microseconds. `World.now` is the store's clock.
"""

import heapq
import itertools
from concurrent.futures import CancelledError
from functools import partial

from tickwell._stored.claimed import ClaimedJob
from tickwell._stored.clock import StoreClock
from tickwell._stored.cron_source import CronSource
from tickwell._stored.drivers import REAL_TIME
from tickwell._stored.editor import Change
from tickwell._stored.poller import Poller
from tickwell._stored.row import FOREVER, Swapped
from tickwell._stored.rules import Terms
from tickwell._stored.task_source import TaskSource
from tickwell.claims import MemoryClaims

SECOND = 10**6
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
LEASE, RERUNS, ATTEMPTS, RETRY_WAIT, KEEP = 60 * SECOND, 3, 3, 40 * SECOND, DAY
POLL, WORKERS, CONCURRENCY = SECOND, 3, 2


class World:
    def __init__(self, random, now):
        self.random = random
        self.now = now
        self.store = MemoryClaims()
        self.processes = []
        self.down_until = 0
        self.locked_until = {}
        self._events = []
        self._order = itertools.count()

    def at(self, time, fn, *args):
        heapq.heappush(self._events, (time, next(self._order), fn, args))

    def run_until(self, end):
        steps = 0
        while self._events and self._events[0][0] <= end:
            time, _, fn, args = heapq.heappop(self._events)
            self.now = max(self.now, time)
            fn(*args)
            steps += 1
            assert steps < 50_000, "a poller is spinning"
        self.now = max(self.now, end)

    def exchange(self, swaps, ids, scans, writer=None):
        free = [swap for swap in swaps if self.locked_until.get(swap.id, 0) <= self.now]
        reply = self.store.exchange(free, ids, scans)
        made = dict(zip((swap.id for swap in free), reply.swapped, strict=True))
        for process in self.processes if free else ():
            if process is not writer:
                process.poll_soon()
        return reply._replace(now=self.now, swapped=[made.get(s.id, Swapped.BUSY) for s in swaps])

    def row(self, row_id):
        return next(iter(self.store.exchange((), [row_id], ()).found), None)

    def edit(self, row_id, rule):
        """As a process with none of the code would. Returns whether it changed anything."""
        swap = Change(row_id, rule, False, None)(self.row(row_id), self.now)
        return swap is not None and self.exchange([swap], (), ()).swapped == [Swapped.DONE]


class HostClock:
    def __init__(self, world):
        self._world = world
        self.skew = world.random.choice([0, 0, DAY, -DAY, 45 * SECOND])
        self.suspended = 0

    def now_ns(self):
        return (self._world.now - self.suspended) * 1000

    def wall_ns(self):
        return (self._world.now + self.skew) * 1000


class Process:
    def __init__(self, world, judge, offers, tasks):
        self.world, self.judge, self.offers = world, judge, offers
        self.born = world.now
        self.alive = self.open = True
        self.frozen_until = self.cut_off_until = self.broken_until = 0
        self.troubled_at = 0  # When it last could not act, or reach a store that others could.
        self.mishaps = []  # What befalls its next writes.
        self.busy = self.holds = 0
        self.host = HostClock(world)
        self._timer, self._timer_at, self._poll_at = None, FOREVER, 0
        self._stepping = False
        clock = StoreClock(self.host)
        self.poller = poller = Poller(self, clock, self._wake, REAL_TIME)
        self._cron = CronSource(poller.leases, clock, world.random)
        self._tasks = TaskSource(poller.leases, clock, FOREVER, world.random, CONCURRENCY)
        self._jobs = [
            ClaimedJob(name, offer, Terms(LEASE, RERUNS), self, clock, bool, lambda: None)
            for name, offer in offers.items()
        ]
        for job in self._jobs:
            self._cron.add(job)
        for name in tasks:
            self._tasks.add(name, Terms(LEASE, RERUNS, KEEP), self)
        poller.add(self._cron)
        poller.add(self._tasks)
        world.processes.append(self)
        self._wake()

    # What befalls it.

    def kill(self):
        if self.alive:
            self.alive, self.troubled_at = False, FOREVER
            self.world.processes.remove(self)

    def close(self):
        """A deploy: it exits once it has given back what it holds, or its time is up."""
        self.open = False
        self._tasks.finish()
        for job in self._jobs:
            self._cron.remove(job)
        self.world.at(self.world.now + 15 * SECOND, self.kill)
        self._wake()

    def freeze(self, duration, suspend=False):
        if self.frozen_until <= self.world.now:
            self.frozen_until = self.world.now + duration
            self.troubled_at = max(self.troubled_at, self.frozen_until)
            self.host.suspended += duration * suspend
            self.poll_soon()

    def cut_off(self, duration):
        self.cut_off_until = max(self.cut_off_until, self.world.now + duration)
        self.troubled_at = max(self.troubled_at, self.cut_off_until)
        self.poll_soon()

    # Its driver. It makes only those polls that could find something, or the days would crawl.

    def after(self, delay, fn, *args):
        self.world.at(self.world.now + delay, self._when_able, fn, args)

    def _when_able(self, fn, args):
        if self.alive and self.frozen_until > self.world.now:
            self.world.at(self.frozen_until, self._when_able, fn, args)
        elif self.alive:
            fn(*args)

    def poll_soon(self):
        now = self.world.now
        if self._poll_at <= now:
            self._poll_at = now + self.world.random.randrange(1, POLL)
            self.after(self._poll_at - now, self._poll)

    def _poll(self):
        self.poller.post(self.poller.look)

    def _wake(self):
        self._set_timer(self.world.random.randrange(1, 2000))

    def _set_timer(self, delay):
        if self.world.now + delay < self._timer_at:
            self._timer, self._timer_at = object(), self.world.now + delay
            self.after(delay, self._step, self._timer)

    def _step(self, timer):
        if timer is not self._timer:
            return
        self._timer_at = FOREVER
        if self._stepping:
            return
        self._stepping = True
        try:
            wait = self.poller.step()
        except Killed:
            return
        self._stepping = False
        if wait != FOREVER:
            self._set_timer(wait + self.world.random.randrange(1, 2000))
        if not self.open and not self.holds:
            self.kill()

    def _check_durable(self):
        pass

    def exchange(self, swaps, ids, scans):
        world = self.world
        mishap = self.mishaps.pop() if swaps and self.mishaps else None
        if mishap == "frozen before":
            self._freeze_here()
        if world.now < max(world.down_until, self.cut_off_until):
            raise ConnectionError("the store is down")
        if mishap == "repeated":
            world.exchange(swaps, (), (), self)
        reply = world.exchange(swaps, ids, scans, self)
        if mishap == "lost reply":
            raise ConnectionError("the reply is lost")
        if mishap == "frozen after":
            self._freeze_here()
        if mishap == "killed after":
            self.judge.deaths += 1  # It may have found a lapse, and had no time to say so.
            self.kill()
            raise Killed
        return reply

    def _freeze_here(self):
        self.freeze(self.world.random.choice([5, 70, 200]) * SECOND)
        self.world.run_until(self.frozen_until)
        if not self.alive:
            raise Killed
        self.after(1, self._wake)

    # Its scheduler, which is the `Launcher` of all its jobs.

    pool = audience = None

    def is_open(self):
        return self.open

    def is_paused(self):
        return False

    def free_workers(self):
        return WORKERS - self.busy

    def retry_wait(self, error, failures):
        return RETRY_WAIT if failures < ATTEMPTS else None

    def report(self, error, key=""):
        self.judge.reported(self, error)

    def hold(self):
        self.holds += 1
        return self._let_close

    def _let_close(self):
        self.holds -= 1

    def start(self, request, late):
        if self.world.now < self.broken_until:
            raise BrokenPipeError("the pool is broken")
        self.busy += 1
        assert self.busy <= WORKERS, "a full process took a job"
        self.after(self.world.random.randrange(1, 5000), self._begin, request)
        return SECOND

    def _begin(self, request):
        if request.may_start():
            run = self.judge.started(self, request)
            self._work(run, request, run.duration)
        else:
            self._end(request, CancelledError())

    def _work(self, run, request, left):
        if left <= 0:
            error = OSError("it failed") if run.fails else None
            failed = "failed" if self.open else "interrupted"
            self.judge.ended(run, failed if error else "succeeded")
            self._end(request, error)
        elif run.heeds_stop and request.stop_requested():
            self.judge.ended(run, "interrupted")
            self._end(request, InterruptedError())
        else:
            step = min(left, 10 * SECOND) if run.heeds_stop else left
            self.after(step, partial(self._work, run, request, left - step))

    def _end(self, request, error):
        self.busy -= 1
        request.ended(error)
        request.returned()


class Killed(BaseException):
    """It unwinds the step of a process that dies in the middle of one."""
