"""What a job can learn of its run, and a status page of its jobs, in virtual time."""

import pytest
from support import SECOND, nothing

from tickwell import Retry, Scope, current_run


class TestStopRequested:
    @pytest.mark.parametrize("cause", ["timeout", "cancel", "close", "shutdown", "gracefully"])
    def test_what_turns_it_true(self, tolerant, cause):
        scope, seen = Scope("jobs", parent=tolerant), []
        causes = {
            "timeout": lambda: tolerant.stall(11),
            "cancel": lambda: job.cancel(),
            "close": scope.close,
            "shutdown": lambda: tolerant.shutdown(cancel_futures=True),
            "gracefully": lambda: tolerant.stall(5),
        }

        def work():
            run = current_run()
            if cause == "gracefully":
                tolerant.shutdown_gracefully(timeout=5)
            seen.append(run.stop_requested)
            causes[cause]()
            seen.append(run.stop_requested)

        schedule = scope.schedule_at_fixed_rate if cause == "cancel" else scope.schedule
        job = schedule(1, work, timeout=10 if cause == "timeout" else None)
        tolerant.advance(1)
        assert seen == [False, True]

    def test_the_next_try_starts_afresh(self, virtual):
        runs = []

        def work():
            runs.append(current_run())
            virtual.stall(2 if len(runs) == 1 else 0)

        virtual.schedule(0, work, timeout=1, retry=Retry(TimeoutError)).result()
        virtual.advance(10)
        assert [(run.attempt, run.stop_requested) for run in runs] == [(1, True), (2, False)]

    def test_a_plain_run_is_its_own_first_try(self, virtual):
        run = virtual.submit(current_run).result()
        assert (run.attempt, run.stop_requested) == (1, False)


class TestStatus:
    def test_jobs_lists_the_waiting_the_running_and_the_paused(self, stepped, pool):
        waiting = stepped.schedule(99, nothing)
        running = stepped.schedule_at_fixed_rate(30, nothing, run_on=pool)
        paused = stepped.schedule_with_fixed_delay(0.25, nothing)
        nightly = stepped.schedule_cron("30 2 * * *", nothing, tz="Europe/Berlin")
        paused.pause()
        stepped.schedule(1, nothing)
        stepped.advance(31)
        stepped.submit(nothing)
        assert set(stepped.jobs()) == {waiting, running, paused, nightly}
        assert [(j.schedule, j.paused, j.running_since_ns) for j in (running, paused, nightly)] == [
            ("every 30 s", False, 30 * SECOND),
            ("0.25 s after each run", True, None),
            ("30 2 * * * Europe/Berlin", False, None),
        ]
        pool.begin().set_result(None)
        assert running.running_since_ns is None

    @pytest.mark.parametrize("timeout", [None, 5])
    @pytest.mark.parametrize("cron", [False, True])
    def test_a_stuck_run_is_counted_and_named(self, stepped, pool, caplog, cron, timeout):
        options = {"run_on": pool, "name": "poll", "timeout": timeout}
        if cron:
            job = stepped.schedule_cron("*/10 * * * * *", nothing, tz="UTC", **options)
        else:
            job = stepped.schedule_at_fixed_rate(10, nothing, **options)
        stepped.advance(10)
        call, counts = pool.begin(), []
        stepped.advance(19)
        assert caplog.messages == []
        for _ in range(13):
            stepped.advance(10)
            counts.append(job.skipped)
        # A cron job makes one late run, for the latest slot that it missed.
        assert counts == list(range(2 - cron, 15 - cron))
        assert len(caplog.messages) == 3 and all("'poll'" in text for text in caplog.messages)
        assert ("give it a timeout=" in caplog.text) == (timeout is None)
        call.set_result(None)
        assert job.skipped == counts[-1]
        job.cancel()
        stepped.advance(600)
        assert len(caplog.messages) == 3

    def test_a_stuck_extra_run_is_named(self, stepped, pool, caplog):
        stepped.schedule_at_fixed_rate(10, nothing, run_on=pool, name="poll").run_now()
        stepped.advance(19)
        assert caplog.messages == []
        stepped.advance(20)
        pool.begin().set_result(None)
        assert "'poll'" in caplog.text
