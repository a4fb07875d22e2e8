"""A scope's `around`, its observers, and its name in the log."""

import asyncio
import concurrent.futures as cf
import contextlib
import contextvars
import threading

import pytest
from support import PATIENCE, Clock, fail, nothing, running

import tickwell
from tickwell import Retry, Scope
from tickwell.aio import AsyncioExecutor


def noting(events, where=threading.get_ident):
    @contextlib.contextmanager
    def around():
        events.append(("enter", where()))
        try:
            yield
        finally:
            events.append(("exit", where()))

    return around


@pytest.mark.parametrize("place", ["parent", "blocking", "thread pool"])
def test_it_is_entered_around_each_try_where_that_runs(executor, place):
    events = []

    def work():
        events.append(("work", threading.get_ident()))
        return tickwell.current_run().attempt == 2 or fail(OSError())

    with cf.ThreadPoolExecutor(1) as pool:
        run_on = {"blocking": tickwell.blocking(), "thread pool": pool}.get(place)
        scope = Scope("app", parent=executor, run_on=run_on, around=noting(events))
        job = scope.schedule(0, work, retry=Retry(OSError, first=0), timeout=PATIENCE)
        assert job.result(PATIENCE) is True
    assert [name for name, _ in events] == ["enter", "work", "exit"] * 2
    assert all(len({thread for _, thread in each}) == 1 for each in (events[:3], events[3:]))


def test_it_covers_every_kind_of_job_but_no_timer_of_a_helper(virtual):
    events = []
    scope = Scope("app", parent=virtual, around=noting(events))
    scope.execute(nothing), scope.submit(nothing), tickwell.Debouncer(scope, 1, nothing)()
    scope.schedule_at_fixed_rate(1, nothing, final_run=True).run_now()
    tickwell.with_timeout(scope, scope.new_promise(), 1)
    virtual.advance(1)
    assert scope.close() and len(events) == 2 * 6


@pytest.mark.parametrize("kind", ["plain", "async"])
@pytest.mark.parametrize("as_run_on", [False, True])
def test_it_spans_a_coroutine_in_that_ones_task(kind, as_run_on, threaded):
    events = []
    plain = noting(events, asyncio.current_task)

    @contextlib.asynccontextmanager
    async def asynchronous():
        await asyncio.sleep(0)
        with plain():
            yield

    async def work():
        await asyncio.sleep(0)
        events.append(("work", asyncio.current_task()))
        return "done"

    async def main():
        async with AsyncioExecutor() as host:
            where = {"parent": threaded, "run_on": host} if as_run_on else {"parent": host}
            scope = Scope("app", around=plain if kind == "plain" else asynchronous, **where)
            assert await scope.submit(work) == "done"

    asyncio.run(main())
    assert [name for name, _ in events] == ["enter", "work", "exit"]
    assert len({task for _, task in events}) == 1


@pytest.mark.parametrize(
    ("around", "advice"),
    [
        (contextlib.AsyncExitStack, "not on an asyncio loop"),
        (list, "must return a context manager"),
    ],
)
def test_one_that_does_not_fit_fails_the_run(virtual, around, advice):
    job = Scope("app", parent=virtual, around=around).submit(pytest.fail)
    assert advice in str(job.exception())


@pytest.mark.parametrize("around", [contextlib.nullcontext(), noting([])()])
def test_a_context_manager_in_its_place_is_refused(around):
    with pytest.raises(TypeError, match="around"):
        Scope("app", around=around)


def test_it_cannot_follow_a_job_into_another_process():
    around = contextlib.nullcontext
    with cf.ProcessPoolExecutor(1) as pool, running("thread", run_on=pool) as parent:
        for call in (
            lambda: Scope("app", around=around, run_on=pool),
            lambda: Scope("app", around=around, parent=parent),
            lambda: Scope("app", around=around).schedule(0, int, run_on=pool),
        ):
            with pytest.raises(ValueError, match="another process"):
                call()


def test_its_observers_hear_of_its_own_runs_alone(virtual):
    scope, own, everything = Scope("app", parent=virtual), [], []
    scope.add_observer(own.append)
    virtual.schedule(1, nothing, name="other"), scope.schedule_at_fixed_rate(1, nothing, name="own")
    virtual.advance(1)
    virtual.add_observer(everything.append)
    virtual.advance(1)
    scope.remove_observer(own.append)
    virtual.advance(1)
    assert [run.name for run in own] == [run.name for run in everything] == ["own", "own"]


def test_the_log_says_whose_job_it_is(caplog):
    with tickwell.ManualExecutor(clock=(clock := Clock())) as executor:
        scope = Scope("billing", parent=executor)
        scope.schedule(0, fail, KeyError(), name="sync")
        scope.schedule(0, setattr, clock, "now", 10**10, name="hog")
    assert [message[:34] for message in caplog.messages] == [
        "scope 'billing': job 'sync' failed",
        "scope 'billing': job 'hog' held th",
    ]


def test_it_comes_after_the_context_of_a_debounced_call(virtual):
    who = contextvars.ContextVar("who")

    @contextlib.contextmanager
    def around():
        token = who.set("around")
        yield
        who.reset(token)

    debouncer = tickwell.Debouncer(Scope("app", parent=virtual, around=around), 1, who.get)
    contextvars.Context().run(lambda: who.set("request") and debouncer())
    assert debouncer.flush().result() == "around"


def test_on_asyncio_a_plain_job_keeps_its_turn():
    async def main():
        async with AsyncioExecutor() as host:
            order, scope = [], Scope("app", parent=host, around=contextlib.nullcontext)
            scope.execute(order.append, 1)
            await host.submit(order.append, 2)
            assert order == [1, 2] and await scope.submit(lambda: asyncio.sleep(0, 3)) == 3

    asyncio.run(main())
