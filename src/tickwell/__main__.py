"""`python -m tickwell` checks this machine. `python -m tickwell next` explains a cron job."""

import argparse
import json
import math
import signal
import sys
from datetime import datetime

import tickwell
from tickwell import _demo


def _count(text: str) -> int:
    digits = text.strip().replace(",", "").replace("_", "")
    if not digits.isdecimal() or int(digits) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number of 1 or more, not {text!r:.60}")
    return int(digits)


def _seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"give a number of seconds, such as 2 or 0.5, not {text!r:.60}"
    )


def _instant(text: str) -> datetime:
    try:
        if (when := datetime.fromisoformat(text.strip())).tzinfo is not None:
            return when
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"give a time with its offset, such as 2030-03-31T00:00+01:00 or 2030-03-31T00:00Z, "
        f"not {text!r:.60}"
    )


def _print_slots(options: argparse.Namespace) -> None:
    bounds = {"after": options.after, "start": options.start, "end": options.end}
    slots = tickwell.cron_times(options.expression, tz=options.tz, **bounds)
    for _ in range(options.count):
        if (slot := next(slots, None)) is None:
            print("No run is left.", file=sys.stderr)
            return
        print(f"{slot:%a} {slot.isoformat(' ')} {slot:%Z}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tickwell", description=_demo.__doc__)
    parser.add_argument("--timers", type=_count, default=100_000, help="how many (100,000)")
    parser.add_argument("--threads", type=_count, default=4, help="how many arm them (4)")
    parser.add_argument("--seconds", type=_seconds, default=2, help="over how long (2)")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    cron = parser.add_subparsers(dest="command").add_parser("next", help="a cron job's next runs")
    cron.add_argument("expression", help='in quotes, such as "30 2 * * *"')
    cron.add_argument("--tz", required=True, help="a zone, such as Europe/Berlin, or local")
    cron.add_argument("--count", type=_count, default=5, help="how many runs (5)")
    cron.add_argument("--after", type=_instant, help="such as 2030-03-31T00:00Z (now)")
    cron.add_argument("--start", type=_instant, help="the earliest run; @every counts from it")
    cron.add_argument("--end", type=_instant, help="the latest run")
    options, extra = parser.parse_known_args()
    if extra:
        hint = ": put the expression in quotes" if options.command else ""
        parser.error(f"unrecognized arguments: {' '.join(extra):.60}{hint}")

    if options.command == "next":
        try:
            _print_slots(options)
        except ValueError as error:
            cron.error(str(error))
        return 0

    report = _demo.measure(options.timers, options.threads, options.seconds)
    print(json.dumps(report, indent=2) if options.json else _demo.render(report))
    return 1 if report["lost"] or report["early"] else 0


if __name__ == "__main__":
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly under `| head`
    sys.exit(main())
