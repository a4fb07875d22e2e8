"""A shutdown, on each line of a call that it competes with."""

from contextlib import suppress

import pytest
from support import Stepped, interpreted_only, nothing
from support.interleave import intrude, lines_survived

import tickwell

pytestmark = interpreted_only


@pytest.mark.parametrize("cancel_futures", [False, True])
def test_a_job_with_a_final_run_that_meets_a_shutdown_is_not_left_pending(cancel_futures):
    def attempt(line):
        executor = Stepped()
        scope = tickwell.Scope("flusher", parent=executor)

        def schedule():
            with suppress(tickwell.ShutdownError):
                scope.schedule_at_fixed_rate(1, nothing, initial_delay=0, final_run=True)

        reached = intrude(
            schedule, line, lambda _: executor.shutdown(False, cancel_futures=cancel_futures)
        )
        if reached:
            executor.run_due()
        else:
            executor.shutdown()
        assert (executor.stats().pending, executor.is_terminated()) == (0, True), line
        assert scope.close(0), line
        return reached

    assert lines_survived(attempt) > 50


def test_a_pass_never_undoes_a_harder_shutdown_that_is_asked_for_meanwhile():
    def attempt(line):
        executor = Stepped()
        executor.shutdown_gracefully(quiet_period=10, timeout=60)
        reached = intrude(executor.run_due, line, lambda _: executor.shutdown_gracefully(10, 0))
        if reached:
            with pytest.raises(tickwell.ShutdownError):
                executor.submit(nothing)
        executor.shutdown()
        return reached

    assert lines_survived(attempt) > 50
