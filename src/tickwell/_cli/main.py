"""The `tickwell` command. It exits with 1 if a check finds trouble, and with 2 on an error."""

import io
import json
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

import tickwell
from tickwell import _demo
from tickwell._cli import commands
from tickwell._cli.parser import make_parser
from tickwell._cli.text import printable


def main() -> int:
    """The installed script, which gives its help if it is given nothing."""
    return run(sys.argv[1:] or ["--help"], "tickwell")


def run(arguments: Sequence[str], program: str) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = make_parser(program)
    options, extra = parser.parse_known_args(arguments)
    if extra:
        hint = ": put the expression in quotes" if options.command == "next" else ""
        parser.error(f"unrecognized arguments: {' '.join(extra):.60}{hint}")
    try:
        status = _COMMANDS[options.command](options)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Closing keeps Python from a second try at exit.
        with suppress(BrokenPipeError):
            sys.stdout.close()
        return 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (OSError, ValueError, LookupError, RuntimeError, ImportError) as error:
        print(f"{program} {options.command}: error: {printable(str(error))}", file=sys.stderr)
        return 2
    return status


def _demonstrate(options: Namespace) -> int:
    report = _demo.measure(options.timers, options.threads, options.seconds)
    print(json.dumps(report, indent=2) if options.json else _demo.render(report))
    return 1 if report["lost"] or report["early"] else 0


def _next(options: Namespace) -> int:
    bounds = {"after": options.after, "start": options.start, "end": options.end}
    slots = tickwell.cron_times(options.expression, tz=options.tz, **bounds)
    for _ in range(options.count):
        if (slot := next(slots, None)) is None:
            print("No run is left.", file=sys.stderr)
            break
        print(f"{slot:%a} {slot.isoformat(' ')} {slot:%Z}")
    return 0


_COMMANDS = {
    None: _demonstrate,
    "next": _next,
    "jobs": commands.jobs,
    "show": commands.show,
    "pause": commands.change,
    "resume": commands.change,
    "run": commands.change,
    "cancel": commands.change,
    "schema": commands.schema,
}
