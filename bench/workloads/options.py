"""What a job's options cost: the process's CPU time to schedule a timer and run it."""

import gc
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from subjects import Loop, Subject, job

from workloads.common import OPERATIONS, in_passes


def cpu_time(subject: Subject, arm: Callable[[range], None], finish: Callable[[], None]) -> float:
    gc.collect()
    start = time.process_time_ns()
    in_passes(subject, arm, range(OPERATIONS))
    subject.settle()
    finish()
    subject.settle()
    return (time.process_time_ns() - start) / OPERATIONS


def fire(subject: Subject) -> float:
    """Each is written out, since `**options` would cost more than some of them do."""
    import tickwell

    later, policy = subject.later, tickwell.Retry(OSError)

    def plain(batch: range) -> None:
        for _ in batch:
            later(0, job)

    def timeout(batch: range) -> None:
        for _ in batch:
            later(0, job, timeout=30)

    def retry(batch: range) -> None:
        for _ in batch:
            later(0, job, retry=policy)

    cost = cpu_time(subject, {"timeout": timeout, "retry": retry}.get(subject.variant, plain), job)
    assert subject.executor.stats().completed >= OPERATIONS
    return cost


def on_a_pool(subject: Subject) -> float:
    later = subject.later
    if isinstance(subject, Loop):
        pool, run_in_executor = ThreadPoolExecutor(), subject.loop.run_in_executor

        def arm_peer(batch: range) -> None:
            for _ in batch:
                later(0, run_in_executor, pool, job)

        return cpu_time(subject, arm_peer, pool.shutdown)

    from tickwell import blocking

    def arm(batch: range) -> None:
        for _ in batch:
            later(0, job, run_on=blocking())

    def finish() -> None:
        while subject.executor.stats().pending:
            time.sleep(0.001)

    return cpu_time(subject, arm, finish)
