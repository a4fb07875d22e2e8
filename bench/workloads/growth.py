"""Operations that touch `n` things at once. Each returns the cost for one of them."""

import asyncio
import os
import random
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from functools import partial
from typing import Any

from subjects import Hosted, Subject, callback, job

import tickwell
from workloads.common import arm_idle, arm_timeouts, long_delay, timed


def start_periodic(subject: Subject, n: int, **options: Any) -> list[Any]:
    jobs = [subject.every(long_delay(), job, **options) for _ in range(n)]
    subject.settle()
    return jobs


def held_pool() -> tuple[ThreadPoolExecutor, Callable[[], None]]:
    """A pool that keeps all that it is given in flight, and the call that releases it."""
    pool, released = ThreadPoolExecutor(1), threading.Event()
    pool.submit(released.wait)
    return pool, released.set


def await_due_timers(subject: Subject) -> None:
    subject.later(0, job, run_on="loop").result()


def shutdown_in_flight(subject: Subject, n: int) -> float:
    pool, release = held_pool()
    for _ in range(n):
        subject.later(0, job, run_on=pool)
    await_due_timers(subject)

    def work() -> None:
        subject.executor.shutdown(wait=False)
        release()
        subject.executor.await_termination()

    return timed(work, n)


def shutdown_periodic(subject: Subject, n: int) -> float:
    start_periodic(subject, n)
    return timed(subject.executor.shutdown, n)


def shutdown_cancelling(subject: Subject, n: int) -> float:
    arm_idle(subject, n)
    return timed(partial(subject.executor.shutdown, cancel_futures=True), n)


def shutdown_gracefully(subject: Subject, n: int) -> float:
    arm_idle(subject, n)
    return timed(lambda: subject.executor.shutdown_gracefully().result(), n)


def close_scope(subject: Subject, n: int) -> float:
    arm_idle(subject, n)
    return timed(subject.executor.close, n)


def close_scopes(subject: Subject, n: int) -> float:
    scopes = [tickwell.Scope(f"scope {i}", parent=subject.executor) for i in range(n)]
    for scope in scopes:
        scope.schedule(long_delay(), job)
    subject.settle()
    return timed(lambda: [scope.close() for scope in scopes], n, subject.settle)


def fork(subject: Subject, n: int) -> float:
    """From the call of fork until the child's loop is running with the jobs."""
    jobs = start_periodic(subject, n, survive_fork=True)
    reader, writer = os.pipe()
    start = time.monotonic_ns()
    child = os.fork()
    if not child:
        try:
            await_due_timers(subject)
            elapsed = time.monotonic_ns() - start
            assert not any(each.done() for each in jobs), "some jobs did not survive"
            os.write(writer, b"%d" % elapsed)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    return int(os.read(reader, 64)) / n


def cancel_all(subject: Subject, jobs: list[Any]) -> float:
    random.shuffle(jobs)
    return timed(lambda: [each.cancel() for each in jobs], len(jobs), subject.settle)


def cancel_timers(subject: Subject, n: int) -> float:
    return cancel_all(subject, arm_timeouts(subject, n))


def cancel_periodic(subject: Subject, n: int) -> float:
    return cancel_all(subject, start_periodic(subject, n))


def watchers(subject: Subject, kind: str, step: str, n: int) -> float:
    """Time one step in the life of `n` listeners or callbacks on one promise."""
    answer = subject.new_promise()
    attach = answer.add_listener if kind == "listeners" else answer.add_done_callback
    functions = [partial(callback) for _ in range(n)]  # each equal only to itself
    subject.settle()
    adding = timed(lambda: [attach(fn) for fn in functions], n, subject.settle)
    if step == "add":
        return adding
    if step == "call":
        return timed(partial(answer.set_result, None), n, subject.settle)
    random.shuffle(functions)  # so that a search from either end is found out
    return timed(lambda: [answer.remove_listener(fn) for fn in functions], n, subject.settle)


def wait_for_many(subject: Subject, how: str, n: int) -> float:
    answers = [subject.new_promise() for _ in range(n)]

    def complete() -> None:
        for answer in answers:
            answer.set_result(None)

    def work() -> None:
        if how == "wait":
            wait(answers, timeout=0)  # a waiter that gives up, and then one that stays
            subject.post(complete)
            wait(answers)
        else:
            answers[0].set_result(None)
            waiter = as_completed(answers)
            next(waiter)  # it is now attached to all the others
            del answers[0]
            subject.post(complete)
            list(waiter)

    subject.settle()
    return timed(work, n, subject.settle)


def many_waiters(subject: Hosted, n: int) -> float:
    answer = subject.new_promise()

    async def waiter() -> None:
        await answer

    async def work() -> None:
        tasks = [asyncio.create_task(waiter()) for _ in range(n)]
        await asyncio.sleep(0)
        answer.set_result(None)
        await asyncio.gather(*tasks)

    return timed(partial(subject.run, work()), n, subject.settle)


def runs_in_flight(subject: Subject, n: int) -> float:
    pool, release = held_pool()

    def work() -> None:
        jobs = [subject.every(300, job, initial_delay=0, times=1, run_on=pool) for _ in range(n)]
        await_due_timers(subject)
        release()
        wait(jobs)

    return timed(work, n, subject.settle)


def coroutines_in_flight(subject: Hosted, n: int) -> float:
    async def work() -> None:
        released = asyncio.Event()
        jobs = [subject.later(0, released.wait) for _ in range(n)]
        await subject.later(0, job)
        released.set()
        for each in jobs:
            await each

    return timed(partial(subject.run, work()), n, subject.settle)
