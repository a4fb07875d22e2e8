"""tickwell is first used inside somebody's `mock.patch.dict(sys.modules)`."""

import pytest
from support import run_script


@pytest.mark.parametrize("before", ["import tickwell", "pass"])
def test_what_was_loaded_inside_it_is_not_loaded_again(before):
    result = run_script(f"""
        import sys, threading
        from unittest import mock
        {before}

        def use():
            import tickwell
            from tickwell.testing import virtual_time
            scope = tickwell.Scope("library", run_on=tickwell.blocking())
            scope.schedule_at_fixed_rate(60, print, "flushed", final_run=True, timeout=30)
            scope.schedule_cron("@daily", int, tz="UTC")
            tickwell.Debouncer(scope, 60, int)()
            return scope, tickwell.shared(), tickwell.Scope, virtual_time

        with mock.patch.dict(sys.modules):
            first = use()
        second = use()
        assert first[1:] == second[1:] and first[0].close() and second[0].close()
        assert threading.active_count() == 1
        use()
    """)
    assert (result.stdout.split(), result.stderr) == (["flushed"] * 3, "")
