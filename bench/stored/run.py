"""Measures jobs in a store, beside other libraries, and prints the medians as Markdown."""

import argparse
import json
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

from report import figure, machine, table
from sampling import log

from stored import servers, workloads
from stored.process import Process
from stored.subjects import SUBJECTS

PEERS = {
    "PostgreSQL": ["pgqueuer", "procrastinate", "APScheduler"],
    "SQLite": ["huey", "APScheduler"],
    "Redis": ["huey"],
}
ROWS = ["store", "drain", "four", "scale", "busy", "punctuality", "idle"]
_OURS_ALONE = ("four", "scale", "busy")
_REPEATED, _SLOW = ("store", "drain"), ("procrastinate", "APScheduler")
_IDLE_S = 30

Samples = defaultdict[tuple[str, str], defaultdict[str, list[float]]]  # by title and store


def _cases(row: str, only: set[str]) -> Iterator[tuple[str, str]]:
    for kind, peers in PEERS.items():
        for subject in ["tickwell", *(() if row in _OURS_ALONE else peers)]:
            # APScheduler does not look for what another process has stored.
            applies = subject != "APScheduler" or row in _REPEATED
            if applies and {kind, subject} <= only and (kind, row) != ("SQLite", "idle"):
                yield kind, subject


@contextmanager
def _idling(sites: servers.Servers, only: set[str], samples: Samples) -> Iterator[None]:
    """Count the round trips of servers with nothing to do, during the block and for long enough."""
    with ExitStack() as stack:
        counters = {}
        for kind, subject in _cases("idle", only):
            counter = servers.Counter(stack.enter_context(sites.empty(kind)))
            stack.enter_context(Process(subject, counter.url)).ask("serve")
            counters[kind, subject] = counter
        time.sleep(2)
        before, began = [each.round_trips for each in counters.values()], time.monotonic()
        yield
        time.sleep(max(began + _IDLE_S - time.monotonic(), 0))
        minutes = (time.monotonic() - began) / 60
        for ((kind, subject), counter), first in zip(counters.items(), before, strict=True):
            rate = (counter.round_trips - first) / minutes
            samples["idle (round trips a minute)", kind][subject].append(rate)


def _measure(rows: list[str], rounds: int, only: set[str]) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))

    def take(row: str) -> None:
        log(f"Measuring {row}")
        for done in range(rounds if row in _REPEATED else 1):
            for kind, subject in _cases(row, only):
                if not (done and subject in _SLOW):
                    with sites.empty(kind) as url:
                        for title, value in getattr(workloads, row)(subject, url).items():
                            samples[title, kind][subject].append(value)

    with ExitStack() as stack:
        sites = servers.Servers(stack)
        for row in rows:
            if row in ("punctuality", "idle") and "idle" in rows:  # Neither keeps a core busy.
                stack.enter_context(_idling(sites, only, samples))
                rows = [each for each in rows if each != "idle"]
            if row != "idle":
                take(row)
    return samples


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("run.py stored", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"only these, of {', '.join(ROWS)}")
    add("--rounds", type=int, default=3, help="of store and drain (default: 3)")
    add("--subjects", nargs="+", choices=SUBJECTS, default=[*SUBJECTS])
    add("--stores", nargs="+", choices=PEERS, default=[*PEERS])
    build = Path(sys.prefix, "forms", "compiled")
    add("--build", type=Path, default=build, help="the folder with tickwell (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="save every sample in this file")
    options = parser.parse_args(arguments)
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row {min(unknown)!r}: choose from {', '.join(ROWS)}")
    if not (options.build / "tickwell").is_dir():
        parser.error(f"no build in {options.build}: use `make bench`, or --build")
    if absent := servers.missing():
        parser.error(f"it needs {' and '.join(absent)}: apt-get install postgresql redis-server")

    os.environ["PYTHONPATH"] = str(options.build.resolve())
    rows = [row for row in ROWS if row in (options.rows or ROWS)]
    samples = _measure(rows, options.rounds, {*options.subjects, *options.stores})
    lines = (
        [*case, *(figure(statistics.median(found[s])) if s in found else "" for s in SUBJECTS)]
        for case, found in samples.items()
    )
    print(f"{machine()}; {', '.join(f'{peer} {version(peer)}' for peer in [*SUBJECTS][1:])}\n")
    print(table(["Workload", "Store", *SUBJECTS], lines))
    print("\nhuey and APScheduler delete a job as they hand it out, so a crash loses it.")
    if options.json:
        saved = {" on ".join(case): found for case, found in samples.items()}
        options.json.write_text(json.dumps(saved, indent=1) + "\n")
