"""Tasks, promises and what waits for them."""

import asyncio
from concurrent.futures import wait
from functools import partial
from typing import Any

from subjects import Hosted, Loop, Subject, callback, job

from workloads.common import OPERATIONS, in_passes, long_delays, timed

SLOW_OPERATIONS = 10_000  # for work that takes tens of microseconds


def submit(subject: Subject) -> float:
    send = subject.executor.submit
    futures: list[Any] = []

    def work() -> None:
        futures.extend([send(job) for _ in range(OPERATIONS)])
        wait(futures[-8:])  # with several workers, the last need not end last

    cost = timed(work, OPERATIONS, subject.settle)
    assert all(future.exception() is None for future in futures)
    return cost


def submit_with_callback(subject: Subject) -> float:
    send = subject.executor.submit

    def work() -> None:
        for _ in range(OPERATIONS):
            send(job).add_done_callback(callback)

    return timed(work, OPERATIONS, subject.settle)


def round_trip(subject: Subject) -> float:
    send = subject.executor.submit

    def work() -> None:
        for _ in range(SLOW_OPERATIONS):
            send(job).result()

    return timed(work, SLOW_OPERATIONS, subject.settle)


def promise(subject: Subject) -> float:
    new_promise = subject.new_promise

    def step(batch: range) -> None:
        for _ in batch:
            answer = new_promise()
            answer.set_result(None)
            answer.result()

    work = partial(in_passes, subject, step, range(OPERATIONS))
    return timed(work, OPERATIONS, subject.settle)


def timeout(subject: Subject) -> float:
    new_promise, delays, per_pass = subject.new_promise, long_delays(SLOW_OPERATIONS), 10

    if isinstance(subject, Loop):

        async def guard_all() -> None:
            for start in range(0, len(delays), per_pass):
                for delay in delays[start : start + per_pass]:
                    answer = new_promise()
                    async with asyncio.timeout(delay):
                        answer.set_result(None)
                        await answer
                await asyncio.sleep(0)

        return timed(partial(subject.run, guard_all()), len(delays), subject.settle)

    from tickwell import with_timeout

    executor = subject.executor

    def guard(batch: list[float]) -> None:
        for delay in batch:
            answer = new_promise()
            guarded = with_timeout(executor, answer, delay)
            answer.set_result(None)
            guarded.result()

    return timed(partial(in_passes, subject, guard, delays, per_pass), len(delays), subject.settle)


def coroutine(subject: Hosted | Loop) -> float:
    async def async_job() -> None:
        pass

    async def sleep_then_run() -> None:
        await asyncio.sleep(0)
        await async_job()

    async def await_tasks() -> None:
        create_task = asyncio.get_running_loop().create_task
        for _ in range(SLOW_OPERATIONS):
            await create_task(sleep_then_run())

    async def await_timers() -> None:
        schedule = subject.later
        for _ in range(SLOW_OPERATIONS):
            await schedule(0, async_job)

    work = await_tasks() if isinstance(subject, Loop) else await_timers()
    return timed(partial(subject.run, work), SLOW_OPERATIONS, subject.settle)


def coroutine_with_timeout(subject: Hosted | Loop) -> float:
    async def async_job() -> None:
        await asyncio.sleep(0)

    async def sleep_then_run() -> None:
        await asyncio.sleep(0)
        async with asyncio.timeout(30):
            await async_job()

    async def await_tasks() -> None:
        create_task = asyncio.get_running_loop().create_task
        for _ in range(SLOW_OPERATIONS):
            await create_task(sleep_then_run())

    async def await_timers() -> None:
        schedule = subject.later
        for _ in range(SLOW_OPERATIONS):
            await schedule(0, async_job, timeout=30)

    work = await_tasks() if isinstance(subject, Loop) else await_timers()
    return timed(partial(subject.run, work), SLOW_OPERATIONS, subject.settle)


def await_timer(subject: Hosted | Loop) -> float:
    later, new_future = subject.later, subject.new_promise

    def run(future: asyncio.Future[None]) -> None:
        future.set_result(job())

    async def await_futures() -> None:
        for _ in range(SLOW_OPERATIONS):
            future = new_future()
            later(0, run, future)
            await future

    async def await_timers() -> None:
        for _ in range(SLOW_OPERATIONS):
            await later(0, job)

    work = await_futures() if isinstance(subject, Loop) else await_timers()
    return timed(partial(subject.run, work), SLOW_OPERATIONS, subject.settle)
