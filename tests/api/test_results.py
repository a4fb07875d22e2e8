"""A function that returns its work undone has not succeeded."""

import asyncio
import concurrent.futures as cf
import functools

import pytest
from support import PATIENCE, nothing, running, until

import tickwell
from tickwell.aio import AsyncioExecutor


def generator():
    yield


async def async_generator():
    yield


class Yields:
    def __call__(self):
        yield


class Query:
    """As an ORM's, it does nothing until it is awaited."""

    def __await__(self):
        yield from asyncio.sleep(0).__await__()
        return "rows"


UNDONE = {
    "partial": functools.partial(generator),
    "decorated": lambda: generator(),
    "__call__": Yields(),
    "async": lambda: async_generator(),
    "awaitable": Query,
}


@pytest.mark.parametrize("fn", UNDONE.values(), ids=UNDONE)
def test_where_nobody_reads_the_result_the_run_fails(tolerant, failures, fn):
    tolerant.execute(fn)
    tolerant.schedule_at_fixed_rate(1, fn, times=1).run_now()
    tolerant.schedule_cron("* * * * *", fn, tz="UTC", times=1)
    tolerant.advance(60)
    assert [type(run.error) for run in failures] == [TypeError] * 4


@pytest.mark.parametrize("place", ["blocking", "thread pool", "asyncio"])
def test_wherever_it_runs(place, failures):
    with cf.ThreadPoolExecutor(1) as pool:
        run_on = {"blocking": tickwell.blocking(), "thread pool": pool}.get(place)
        with running("thread" if run_on else place, error_handler=failures.append) as executor:
            executor.schedule_at_fixed_rate(0.001, Yields(), times=1, run_on=run_on, timeout=60)
            until(lambda: failures)
    assert "returned a generator" in str(failures[0].error)


def test_other_results_are_left_alone(virtual):
    assert list(virtual.submit(generator).result()) == [None]
    assert isinstance(virtual.schedule(1, Query).result(), Query)
    for fn in (cf.Future, virtual.new_promise, object, lambda: iter([])):
        assert virtual.schedule_at_fixed_rate(1, fn, times=1).result() is None


def test_on_asyncio_any_awaitable_is_awaited_except_a_future_of_ours(failures):
    async def broken():
        await asyncio.sleep(0)
        raise KeyError

    async def main():
        async with AsyncioExecutor(error_handler=failures.append) as executor:
            assert await executor.submit(Query) == "rows"
            assert await executor.submit(asyncio.create_task, asyncio.sleep(0, "task")) == "task"
            promise = executor.new_promise()
            assert await executor.submit(lambda: promise) is promise
            job = executor.schedule_at_fixed_rate(0.001, lambda: asyncio.gather(broken()), times=2)
            await job
            assert job.failures == 2 and [type(run.error) for run in failures] == [KeyError] * 2

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_an_awaitable_is_cancelled_with_its_job():
    async def main():
        async with AsyncioExecutor(error_handler=nothing) as executor:
            waited_for = asyncio.get_running_loop().create_future()
            with pytest.raises(TimeoutError):
                await executor.schedule(0, lambda: waited_for, timeout=0.01)
            assert waited_for.cancelled()

    asyncio.run(asyncio.wait_for(main(), PATIENCE))
