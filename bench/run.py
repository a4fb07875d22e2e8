"""Measures tickwell beside its peers, and prints the medians and ratios as Markdown."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

import report
from rows import ALL, FORMS, Case, Row
from sampling import Results, collect


def select_rows(title: str) -> list[Row]:
    """The row with this title. Failing that, or with a final *, those whose titles start so."""
    exact = [row for row in ALL if row.title == title]
    return exact or [row for row in ALL if row.title.startswith(title.removesuffix("*"))]


def names(case: Case) -> set[str]:
    """What --only may call its subject: "compiled" covers compiled+spin too."""
    return {case.subject, case.subject.partition("+")[0]}


def save(results: Results, path: Path) -> None:
    rows = {
        title: {
            label: {"median": report.value(found, label), **asdict(result)}
            for label, result in found.items()
        }
        for title, found in results.items()
    }
    path.write_text(json.dumps({"machine": report.machine(), "rows": rows}, indent=1) + "\n")


def main() -> None:
    if sys.argv[1:2] == ["stored"]:
        import stored.run

        stored.run.main(sys.argv[2:])
        return
    epilog = "Jobs in a store have a benchmark of their own: see `stored --help`."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog)
    add = parser.add_argument
    add("titles", nargs="*", help="only these rows: a title, or a start such as growth or 'churn*'")
    add("--rounds", type=int, default=5, help="slow rows get fewer (default: 5)")
    add("--only", metavar="SUBJECT,...", help="only these subjects, such as compiled,uvloop")
    add(
        "--forms",
        type=Path,
        default=Path(sys.prefix, "forms"),
        metavar="DIR",
        help="the folder with the builds, compiled/ and pure/ (default: %(default)s)",
    )
    add("--json", type=Path, metavar="FILE", help="save every sample in this file")
    add("--chart", type=Path, metavar="FILE", help="draw the main rows into this file")
    options = parser.parse_args()

    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for title in options.titles:
        if not select_rows(title):
            parser.error(f"no row starts with {title!r}: {'; '.join(row.title for row in ALL)}")
    known = {name for row in ALL for case in row.cases() for name in names(case)}
    only = set(options.only.split(",")) if options.only else known
    if only - known:
        parser.error(f"no subject {min(only - known)!r}: choose from {', '.join(sorted(known))}")
    rows = {row for title in options.titles or [""] for row in select_rows(title)}
    cases = [(r, case) for r in ALL if r in rows for case in r.cases() if names(case) & only]
    if not cases:
        parser.error("those rows have none of those subjects")
    for form, folder in FORMS.items():
        needed = any(form in names(case) for _, case in cases)
        if needed and not (options.forms / folder / "tickwell").is_dir():
            parser.error(f"no build in {options.forms / folder}: use `make bench`, or --forms")
    for path in (options.json, options.chart):
        if path and not path.parent.is_dir():  # found now, rather than after the whole run
            parser.error(f"there is no folder {path.parent}")

    results = collect(cases, options.rounds, options.forms.resolve())
    print(report.render(results))
    if options.json:
        save(results, options.json)
    if options.chart:
        from chart import draw

        draw(results, options.chart)


if __name__ == "__main__":
    main()
