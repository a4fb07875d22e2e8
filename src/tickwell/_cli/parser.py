"""The command line's arguments, and its help."""

import math
import os
import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from datetime import datetime
from typing import NoReturn, get_args

from tickwell._cli.text import printable
from tickwell._stored.row import State

_ABOUT = """\
See and operate the jobs in a store, or explain a cron expression. With no
command, run timers on this machine and report how punctual they were."""

_EXAMPLES = """\
examples:
  export TICKWELL_STORE=postgresql://app@localhost/shop
  tickwell jobs                        an overview of every job
  tickwell jobs --check                exit with 1 if any is failed or overdue
  tickwell jobs remind --state failed  list a task's failed jobs
  tickwell show remind --failed        see why they failed
  tickwell run remind --failed         run them again
  tickwell show remind 42              one job's tries, with their tracebacks
  tickwell run remind 42               run that job now
  tickwell pause nightly               a job of schedule_cron has no key
  tickwell cancel remind --all         forget a task that has left the code
  tickwell next "30 2 * * *" --tz Europe/Berlin"""

_ONE_JOB = {
    "show": "show a job, and its last ten tries",
    "pause": "hold a job back, in every process, until it is resumed",
    "resume": "let a paused job run again",
    "run": "have some process run a job now",
    "cancel": "forget a job",
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It may quote a store's URL that was put in the wrong place, password and all."""
        super().error(printable(re.sub(r"://.*", "://...", message)))


def make_parser(program: str) -> ArgumentParser:
    parser = _Parser(
        program,
        usage="%(prog)s [options] [COMMAND ...]",
        description=_ABOUT,
        epilog=_EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    _add_store_options(parser)
    parser.set_defaults(store=os.environ.get("TICKWELL_STORE"), prefix=None, json=False)
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", prog=program
    )

    def add(name: str, about: str) -> ArgumentParser:
        examples = [line for line in _EXAMPLES.splitlines() if f"tickwell {name} " in line]
        command = commands.add_parser(
            name,
            help=about,
            description=f"{about[0].upper()}{about[1:]}.",
            epilog="\n".join(["examples:", *examples]) if examples else None,
            formatter_class=RawDescriptionHelpFormatter,
        )
        if name != "next":
            _add_store_options(command)
        return command

    _add_jobs_options(add("jobs", "give an overview, or list the jobs of one name"))
    for name, about in _ONE_JOB.items():
        _add_job_options(add(name, about), name)
    add("schema", "print the SQL that makes the tables")
    _add_next_options(add("next", "print a cron expression's next runs"))

    demo = parser.add_argument_group("the demonstration")
    demo.add_argument("--timers", type=_count, default=100_000, help="how many timers (100,000)")
    demo.add_argument("--threads", type=_count, default=4, help="how many threads arm them (4)")
    demo.add_argument("--seconds", type=_seconds, default=2, help="over how long (2)")
    return parser


def _add_store_options(parser: ArgumentParser) -> None:
    """They may come before or after the command, so neither place may have a default."""
    add = parser.add_argument
    add(
        "--store",
        metavar="URL",
        default=SUPPRESS,
        help="such as sqlite:///jobs.db ($TICKWELL_STORE)",
    )
    add("--prefix", default=SUPPRESS, help="of the keys, in Redis (tickwell)")
    add("--json", action="store_true", default=SUPPRESS, help="print JSON")


def _add_jobs_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", type=_name, metavar="NAME", help="a task's, or a cron job's")
    add("--state", type=str.lower, choices=get_args(State), help="list only the jobs in this state")
    add("--check", action="store_true", help="exit with 1 if a job has failed, or is overdue")
    add("--all", action="store_true", help="show every name, even past one screen")


def _add_job_options(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("name", type=_name, metavar="NAME", help="a task's, or a cron job's")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("key", nargs="?", metavar="KEY", help="which of a task's jobs")
    parser.set_defaults(failed=False, all=False)
    if command in ("show", "run"):
        which.add_argument("--failed", action="store_true", help="all the task's failed jobs")
    if command == "cancel":
        which.add_argument("--all", action="store_true", help="all the task's jobs")


def _add_next_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("expression", help='in quotes, such as "30 2 * * *"')
    add("--tz", required=True, help="a zone, such as Europe/Berlin, or local")
    add("--count", type=_count, default=5, help="how many runs (5)")
    add("--after", type=_instant, help="such as 2030-03-31T00:00Z (now)")
    add("--start", type=_instant, help="the earliest run; @every counts from it")
    add("--end", type=_instant, help="the latest run")


def _name(text: str) -> str:
    if re.match(r"(?i)\s*(postgres(ql)?|rediss?|unix|sqlite)(\+\w+)?://", text):
        raise ArgumentTypeError("that is a store's URL: put --store before it")
    return text


def _count(text: str) -> int:
    digits = text.strip().replace(",", "").replace("_", "")
    if not digits.isdecimal() or int(digits) < 1:
        raise ArgumentTypeError(f"give a whole number of 1 or more, not {text!r:.60}")
    return int(digits)


def _seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"give a number of seconds, such as 2 or 0.5, not {text!r:.60}")


def _instant(text: str) -> datetime:
    try:
        if (when := datetime.fromisoformat(text.strip())).tzinfo is not None:
            return when
    except ValueError:
        pass
    raise ArgumentTypeError(
        f"give a time with its offset, such as 2030-03-31T00:00+01:00 or 2030-03-31T00:00Z, "
        f"not {text!r:.60}"
    )
