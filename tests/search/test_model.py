"""The engine, held against a sorted list."""

import itertools
import random

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule
from support import SECOND, on_thread

from tickwell.testing import VirtualExecutor

# Ties, neighbours, and distances that land in every width of bucket.
seconds = st.sampled_from([0, 1, 2, 3]) | st.integers(0, 40).map(lambda bits: 2**bits / 2**20)


def ns(delay):
    return int(delay * SECOND + 0.5)


@seed(20)
class Machine(RuleBasedStateMachine):
    jobs = Bundle("jobs")

    def __init__(self):
        super().__init__()
        self.executor = VirtualExecutor(slow_job=None)
        self.futures, self.ran = [], []
        self.now, self.waiting, self.expected = 0, {}, []
        self.calls = itertools.count()

    def call(self, foreign, fn, *args):
        return on_thread(fn, *args) if foreign else fn(*args)

    def record(self, job):
        self.ran.append((job, self.executor.clock.now_ns()))

    @rule(target=jobs, delay=seconds, foreign=st.booleans())
    def schedule(self, delay, foreign):
        job = len(self.futures)
        self.futures.append(self.call(foreign, self.executor.schedule, delay, self.record, job))
        self.waiting[job] = (self.now + ns(delay), next(self.calls), None)
        return job

    @rule(target=jobs, delay=seconds, period=seconds.filter(bool))
    def repeat(self, delay, period):
        job = len(self.futures)
        self.futures.append(
            self.executor.schedule_at_fixed_rate(
                period, self.record, job, initial_delay=delay, times=3
            )
        )
        self.waiting[job] = (self.now + ns(delay), next(self.calls), (ns(period), 3))
        return job

    @rule(job=jobs, foreign=st.booleans())
    def cancel(self, job, foreign):
        expected = self.waiting.pop(job, None) is not None or self.futures[job].cancelled()
        assert self.call(foreign, self.futures[job].cancel) == expected

    @rule(job=jobs, delay=seconds, foreign=st.booleans())
    def reschedule(self, job, delay, foreign):
        assert self.call(foreign, self.futures[job].reschedule, delay) == (job in self.waiting)
        if job in self.waiting:
            self.waiting[job] = (self.now + ns(delay), next(self.calls), self.waiting[job][2])

    @rule(span=seconds)
    def advance(self, span):
        self.executor.advance(span)
        end = self.now + ns(span)
        while self.waiting and min(self.waiting.values())[0] <= end:
            job = min(self.waiting, key=self.waiting.get)
            deadline, order, repeat = self.waiting.pop(job)
            self.expected.append((job, deadline))
            if repeat and repeat[1] > 1:
                self.waiting[job] = (deadline + repeat[0], order, (repeat[0], repeat[1] - 1))
        self.now = end

    @rule()
    def look_ahead(self):
        soonest = min(self.waiting.values())[0] - self.now if self.waiting else None
        assert self.executor.next_scheduled_task_ns() == soonest

    @invariant()
    def agrees(self):
        assert self.ran == self.expected
        assert self.executor.stats().pending == len(self.waiting)
        in_order = sorted(self.waiting, key=self.waiting.get)
        assert self.executor.timers() == [self.futures[job] for job in in_order]


TestMachine = Machine.TestCase
TestMachine.settings = settings(
    max_examples=100, stateful_step_count=60, deadline=None, database=None
)


def test_crowded_buckets_and_a_deep_heap_keep_their_order():
    draw, virtual, ran, expected = random.Random(7), VirtualExecutor(), [], {}
    order, timers = itertools.count(), []
    for _ in range(6):
        for _ in range(8000):
            delay = draw.choice([300 + draw.random() / 4, draw.random() * 1e5, 100])
            if timers and draw.random() < 0.3:
                job = draw.randrange(len(timers))
                if draw.random() < 0.5 and timers[job].cancel():
                    expected.pop(job, None)
                elif timers[job].reschedule(delay):
                    expected[job] = (timers[job].deadline_ns, next(order))
            else:
                timers.append(virtual.schedule(delay, ran.append, len(timers)))
                expected[len(timers) - 1] = (timers[-1].deadline_ns, next(order))
        virtual.advance(75.03)
    virtual.advance(1e6)
    assert ran == sorted(expected, key=expected.get)


@pytest.mark.parametrize("span", [1e-5, 1e-3, 0.1, 1000])
def test_a_late_pass_runs_all_that_is_due_in_order_and_nothing_else(span):
    draw, virtual, ran, waiting = random.Random(3), VirtualExecutor(), [], {}
    order, timers = itertools.count(), []
    for _ in range(30):
        for _ in range(300):
            delay = draw.choice([draw.random(), draw.randrange(4) / 4]) * span
            if waiting and draw.random() < 0.4:  # It often stays in its slot, behind its old place.
                job = draw.choice(list(waiting))
                timers[job].reschedule(timers[job].delay() + delay / draw.choice([1, 1000]))
            else:
                job = len(timers)
                timers.append(virtual.schedule(delay, ran.append, job))
            waiting[job] = (timers[job].deadline_ns, next(order))
        virtual.stall(draw.random() * span)
        virtual.run_due()
        due = [job for job in waiting if waiting[job][0] <= virtual.clock.now_ns()]
        assert ran == sorted(due, key=waiting.pop)
        ran.clear()
