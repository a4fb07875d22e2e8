"""A check of this machine: threads arm timeouts and cancel most, beside a heartbeat."""

import platform
import random
import time
from bisect import bisect_right
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from typing import Any

import tickwell

_EDGES_US = (10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000)
_BURST = 100
_KEPT = 10  # of each burst
_BEAT_S = 0.01
_PATIENCE_S = 30

Timers = list[tickwell.ScheduledFuture[int]]


def measure(timers: int, threads: int, seconds: float) -> dict[str, Any]:
    """Each job returns the time at which it ran, which is checked against its deadline."""
    shares = [len(range(i, timers, threads)) for i in range(threads)]
    with tickwell.ScheduledExecutor() as executor, ThreadPoolExecutor(threads) as pool:
        heartbeat = executor.schedule_at_fixed_rate(_BEAT_S, int, initial_delay=0)
        results = list(pool.map(lambda share: _arm(executor, share, seconds), shares))
        futures = [future for mine, _ in results for future in mine]
        wait([future for future in futures if not future.done()], _PATIENCE_S)
        heartbeat.cancel()
        ran = [future for future in futures if future.done() and not future.cancelled()]
        cancelled = sum(future.cancelled() for future in futures)
        executor.shutdown(cancel_futures=True)

    late_us = sorted((future.result() - future.deadline_ns) / 1000 for future in ran)
    bins = Counter(bisect_right(_EDGES_US, late) for late in late_us)
    labels = [f"{low}-{high}" for low, high in pairwise((0, *_EDGES_US))] + [f">{_EDGES_US[-1]}"]
    return {
        "form": "compiled" if tickwell.COMPILED else "interpreted",
        "python": platform.python_version(),
        "timers": timers,
        "threads": threads,
        "ns_per_timer": round(sum(spent for _, spent in results) / timers),
        "fired": len(ran),
        "cancelled": cancelled,
        "lost": timers - len(ran) - cancelled,
        "early": sum(late < 0 for late in late_us),
        "heartbeats": heartbeat.runs,
        "median_lateness_us": late_us[len(late_us) // 2] if late_us else None,
        "lateness_us": {label: bins[i] for i, label in enumerate(labels)},
    }


def _arm(executor: tickwell.ScheduledExecutor, count: int, seconds: float) -> tuple[Timers, int]:
    """Arm `count` timers in bursts spread over `seconds`. Returns them, and the time it cost."""
    futures: Timers = []
    spent, began = 0, time.monotonic()
    while len(futures) < count:
        delays = [random.uniform(0.02, 0.1) for _ in range(min(_BURST, count - len(futures)))]
        start = time.perf_counter_ns()
        burst = [executor.schedule(delay, tickwell.now_ns) for delay in delays]
        for future in burst[_KEPT:]:
            future.cancel()
        spent += time.perf_counter_ns() - start
        futures += burst
        time.sleep(max(began + seconds * len(futures) / count - time.monotonic(), 0))
    return futures, spent


def render(report: dict[str, Any]) -> str:
    tallest = max(*report["lateness_us"].values(), 1)
    summary = (
        "tickwell, {form}, on Python {python}\n\n"
        "{threads} threads armed {timers:,} timeouts, beside {heartbeats:,} heartbeats\n"
        "{ns_per_timer:,} ns per timer, to arm it and nine times in ten cancel it\n"
        "{fired:,} fired + {cancelled:,} cancelled: {lost} lost, {early} early\n\n"
        "lateness in microseconds"
    )
    bars = (
        f"{label:>12} {count:>7,} {'#' * -(-40 * count // tallest)}".rstrip()
        for label, count in report["lateness_us"].items()
    )
    return "\n".join([summary.format_map(report), *bars])
