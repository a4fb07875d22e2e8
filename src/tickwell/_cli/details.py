"""Single jobs as text: a list of them, and all about one."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from tickwell._cli.text import WIDTH, clip, command, exact, printable, relative, span, table_row
from tickwell._stored.view import StoredJob, StoredTry

_WIDTHS = [38, 7, 19, 10]  # The first has room for a UUID.
_MOST_DESCRIBED = 5


def listing(jobs: Iterable[StoredJob], now: datetime) -> Iterator[str]:
    """Each line is given as its job is read, so a million jobs take no more memory than ten."""
    name = failed = None
    for job in jobs:
        if name is None:
            yield from table_row([["NAME AND KEY"], ["STATE"], ["DUE OR ENDED (UTC)"]], _WIDTHS)
        if job.name != name:
            yield printable(name := job.name)
        key = "  (no key)" if job.key is None else f"  {printable(job.key)}"
        if len(key) > _WIDTHS[0]:  # A key is never cut short, since the next command needs it.
            yield key
            key = ""
        if job.state == "failed":
            failed = name
        last = job.history[-1] if job.history else None
        when = job.due or (last.finished if last and job.state != "running" else None)
        times = [[exact(when)], [relative(when, now)]] if when else [["-"]]
        yield from table_row([[key], [job.state], *times], _WIDTHS)
        if job.holder is not None:
            yield f"    on {clip(job.holder, WIDTH - 7)}"
        elif last and last.error:
            yield f"    {clip(last.error.strip().rpartition(chr(10))[2], WIDTH - 4)}"
    if name is None:
        yield "No job is in that state."
    if failed is not None:
        yield ""
        yield f"To see why jobs failed: {command('show', failed, option='--failed')}"


def describe_failed(name: str, jobs: Iterable[StoredJob], now: datetime) -> Iterator[str]:
    found = list(islice(jobs, _MOST_DESCRIBED + 1))
    if not found:
        yield f"No job of {printable(name)} has failed."
    for number, job in enumerate(found[:_MOST_DESCRIBED]):
        if number:
            yield "-" * WIDTH
        yield from describe(job, now)
    if found[_MOST_DESCRIBED:]:
        yield f"More have failed: {command('jobs', name, option='--state failed')}"
    if found[1:]:
        yield f"To run them all: {command('run', name, option='--failed')}"


def describe(job: StoredJob, now: datetime) -> Iterator[str]:
    fields = {
        "name": job.name,
        "key": job.key,
        "state": job.state,
        "due": job.due and _time(job.due, now),
        "schedule": job.schedule,
        "args": json.dumps(job.args, ensure_ascii=False) if job.args else None,
        "attempt": job.attempt,
        "holder": job.holder,
    }
    for label, value in fields.items():
        if value is not None:
            yield f"{label:<10}{clip(str(value), 2000)}"
    for each in job.history:
        yield ""
        yield from _describe_try(each, now)
    if job.state == "failed":
        yield ""
        yield f"To run it again: {command('run', job.name, *filter(None, [job.key]))}"


def _describe_try(ended: StoredTry, now: datetime) -> Iterator[str]:
    outcome = "succeeded" if ended.error is None else "failed"
    took = span((ended.finished - ended.started).total_seconds())
    yield printable(f"try {ended.attempt} {outcome} after {took}, on {ended.holder}")
    if ended.slot is not None:
        yield f"  slot     {_time(ended.slot, now)}"
    yield f"  started  {_time(ended.started, now)}"
    for line in (ended.error or "").splitlines():
        yield f"  {printable(line.expandtabs())}"


def _time(when: datetime, now: datetime) -> str:
    return f"{exact(when)} UTC, {relative(when, now)}"
