"""Each workload takes a subject and the URL of an empty store, and gives its figures by title."""

import statistics
import time
from contextlib import ExitStack

from stored.process import Process
from stored.servers import copy_the_job

Figures = dict[str, float]
STORED, DRAINED, CRONS, PUNCTUAL = 1000, 3000, 5000, 50
_HOUR = 3600


def store(subject: str, url: str) -> Figures:
    with Process(subject, url) as client:
        client.ask("store", 10, _HOUR, _HOUR)
        return {"store (µs a job)": client.ask("store", STORED, _HOUR, _HOUR) / STORED * 1e6}


def drain(subject: str, url: str) -> Figures:
    return {"drain (µs a job)": _drain(subject, url, 1)}


def scale(subject: str, url: str) -> Figures:
    with Process(subject, url) as client:
        client.ask("store", 1, _HOUR, _HOUR)
    copy_the_job(url, 1_000_000)
    cost = statistics.median(_drain(subject, url, 1) for _ in range(3))
    return {"drain, beside a million (µs a job)": cost}


def four(subject: str, url: str) -> Figures:
    return {"drain, four processes (µs a job)": _drain(subject, url, 4)}


def punctuality(subject: str, url: str) -> Figures:
    with Process(subject, url) as server, Process(subject, url) as client:
        server.ask("serve")
        time.sleep(0.3)
        client.ask("store", PUNCTUAL, 1.1, 2.1)
        (starts,) = _wait_for([server], PUNCTUAL)
    lateness = statistics.median(started - due for due, started in starts)
    return {"punctuality (median, ms late)": lateness * 1e3}


def busy(subject: str, url: str) -> Figures:
    with ExitStack() as stack:
        fleet = [stack.enter_context(Process(subject, url)) for _ in range(3)]
        due = int(time.time()) + 8
        for member in fleet:
            member.ask("crons", CRONS, due)
        shares = _wait_for(fleet, CRONS)
    return {
        "a busy minute (s to the last start)": max(s for each in shares for _, s in each) - due,
        "a busy minute (% in one process)": max(map(len, shares)) / CRONS * 100,
    }


def _drain(subject: str, url: str, processes: int) -> float:
    """From the first job's start to the last one's."""
    with ExitStack() as stack:
        with Process(subject, url) as client:
            client.ask("store", DRAINED, 0, 0)
        fleet = [stack.enter_context(Process(subject, url)) for _ in range(processes)]
        for member in fleet:
            member.ask("serve")
        times = [started for each in _wait_for(fleet, DRAINED) for _, started in each]
    return (max(times) - min(times)) / DRAINED * 1e6


def _wait_for(fleet: list[Process], count: int) -> list[list[list[float]]]:
    give_up = time.monotonic() + 60
    while (started := sum(member.ask("count") for member in fleet)) < count:
        if time.monotonic() > give_up:
            raise RuntimeError(f"only {started} of {count} jobs started")
        time.sleep(0.1)
    if started > count:
        raise RuntimeError(f"{count} jobs started {started} times")
    return [member.ask("starts") for member in fleet]
