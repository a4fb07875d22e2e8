"""The commands that use a store. None of them makes one, or migrates it."""

import dataclasses
import difflib
import json
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from tickwell._cli import details, overview
from tickwell._cli.text import command, printable
from tickwell._stored.row import State
from tickwell._stored.view import StoredJob, moment
from tickwell._util.errors import quote
from tickwell.claims import RedisClaims, SQLiteClaims, _postgres_schema, _sqlite_schema, from_url
from tickwell.claims._shared import SharedStore
from tickwell.claims._urls import split_scheme

_DONE = {"pause": "Paused", "resume": "Resumed", "run": "Asked for a run of", "cancel": "Cancelled"}


def jobs(options: Namespace) -> int:
    if options.check and options.state:
        raise ValueError("--check looks at jobs in every state: leave out --state")
    with _opened(options) as store:
        now = store.exchange((), (), ()).now
        if options.name is not None:
            _check_name(store, options.name)
        if options.check or (options.name is None and options.state is None):
            tallies = (each for each in store._tally() if options.name in (None, each.name))
            summaries = overview.summarize(tallies, now)
            if options.json:
                _print_array(summary.as_json() for summary in summaries)
            else:
                _print(overview.render(summaries, whole=options.all))
            return int(options.check and any(summary.problems() for summary in summaries))
        found = store.jobs(options.name, state=options.state)
        if options.json:
            _print_array(map(dataclasses.asdict, found))
        else:
            _print(details.listing(found, moment(now)))
        return 0


def show(options: Namespace) -> int:
    with _opened(options) as store:
        now = moment(store.exchange((), (), ()).now)
        if options.failed:
            _check_name(store, options.name)
            found = store.jobs(options.name, state="failed")
            if options.json:
                _print_array(map(dataclasses.asdict, found))
            else:
                _print(details.describe_failed(options.name, found, now))
        elif options.json:
            print(_to_json(dataclasses.asdict(_find(store, options))))
        else:
            _print(details.describe(_find(store, options), now))
        return 0


def change(options: Namespace) -> int:
    with _opened(options) as store:
        act = getattr(store, "run_now" if options.command == "run" else options.command)
        if options.failed or options.all:
            _check_name(store, options.name)
            keys = _keys(store, options.name, "failed" if options.failed else None)
            changed = sum(act(options.name, key) for key in keys)
            what = f"{changed:,} job{'s' * (changed != 1)} of {options.name}"
            message = f"{_DONE[options.command]} {what}."
        else:
            what = " ".join(filter(None, [options.name, options.key]))
            if changed := act(options.name, options.key):
                message = f"{_DONE[options.command]} {what}."
            else:
                message = f"Nothing changed: {what} is {_find(store, options).state}."
    print(_to_json({"changed": changed}) if options.json else printable(message))
    return 0


def schema(options: Namespace) -> int:
    match split_scheme(options.store or "postgresql://")[0]:
        case "postgresql" | "postgres":
            statements = _postgres_schema.SCHEMA
            rights = _postgres_schema.RIGHTS
        case "sqlite":
            statements, rights = _sqlite_schema.SCHEMA, ""
        case _:
            raise ValueError("only PostgreSQL and SQLite have a schema: leave out the store")
    sql = "".join(f"{statement};\n\n" for statement in statements) + rights
    print(_to_json({"sql": sql}) if options.json else sql.rstrip())
    return 0


@contextmanager
def _opened(options: Namespace) -> Iterator[SharedStore]:
    if not options.store:
        raise ValueError("name the store with --store URL, or in the variable TICKWELL_STORE")
    store = (
        SQLiteClaims(options.store) if os.path.isfile(options.store) else from_url(options.store)
    )
    if options.prefix is not None:
        if not isinstance(store, RedisClaims):
            raise ValueError("only a store in Redis has a prefix: leave out --prefix")
        store = RedisClaims(options.store, prefix=options.prefix)
    if not isinstance(store, SharedStore):
        raise ValueError("a store in memory belongs to one process, and no other can see it")
    store._creates = False
    try:
        yield store
    finally:
        store.disconnect()


def _keys(store: SharedStore, name: str, state: State | None) -> Iterator[str | None]:
    """Unlike `store.jobs`, it finds a job that was cancelled, and whose process then died."""
    after = None
    while rows := store.page(name, state, after, 200):
        yield from (row.key or None for row in rows)
        after = rows[-1].id


def _find(store: SharedStore, options: Namespace) -> StoredJob:
    if (job := store._get(options.name, options.key)) is not None:
        return job
    _check_name(store, options.name)
    problem = "needs a key" if options.key is None else "has no such key"
    raise LookupError(f"{quote(options.name)} {problem}: see {command('jobs', options.name)}")


def _check_name(store: SharedStore, name: str) -> None:
    if not store.page(name, None, None, 1):
        near = difflib.get_close_matches(name, {tally.name for tally in store._tally()}, 1)
        hint = f"did you mean {quote(near[0])}?" if near else "see tickwell jobs"
        raise LookupError(f"no job is named {quote(name)}: {hint}")


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


def _print_array(items: Iterable[object]) -> None:
    """One JSON array, with an item to a line, and never all in memory."""
    before = "["
    for item in items:
        print(before, _to_json(item), sep="\n", end="")
        before = ","
    print("[]" if before == "[" else "\n]")


def _to_json(value: object) -> str:
    return json.dumps(value, default=datetime.isoformat)
