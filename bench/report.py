"""Turns the results into Markdown tables."""

import os
import platform
import sysconfig
from collections.abc import Iterable
from importlib.metadata import version
from importlib.util import find_spec

from rows import BESIDE, FORMS, GROWTH, MAIN, MORE, NETTY, Row
from sampling import Result, Results

MOST_GROWTH = 3  # at ten times the size, n log n gives 1.3 before cache misses, and n² gives 10

Found = dict[str, Result]


def machine() -> str:
    threading = " (free-threaded)" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    uvloop = f", uvloop {version('uvloop')}" if find_spec("uvloop") else ""
    cores = f"{os.cpu_count()} {platform.machine()} cores"
    return f"Python {platform.python_version()}{threading}{uvloop}, {cores}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def value(found: Found, label: str) -> float | None:
    result = found.get(label)
    return result.median() if result and result.status == "ok" else None


def cost(found: Found, label: str) -> str:
    if label not in found:
        return ""
    result = found[label]
    return figure(result.median()) if result.status == "ok" else result.status


def ratio(found: Found, label: str, base: str) -> float | None:
    above, below = value(found, label), value(found, base)
    return above / below if above is not None and below else None


def times(factor: float | None) -> str:
    return "" if factor is None else f"{figure(factor)}x"


def target(row: Row, found: Found) -> str:
    ours = row.ours("compiled")
    if row.target is not None:
        lead = ratio(found, row.peer, ours)
        text, missed = f"{round(row.target, 2):g}x", lead is not None and lead < row.target
    elif row.limit is not None:
        text, missed = f"under {row.limit:g}", (value(found, ours) or 0) >= row.limit
    else:
        return ""
    failed = ours in found and found[ours].status == "failed"
    return f"{text} **miss**" if missed or failed else text


def table(heading: list[str], lines: Iterable[list[str]]) -> str:
    """Empty if there are no lines. Columns with nothing in them are left out."""
    body = list(lines)
    if not body:
        return ""
    used = [i for i in range(len(heading)) if any(line[i] for line in body)]
    rule = ["---"] + ["--:"] * (len(heading) - 1)
    return "\n".join(f"| {' | '.join(line[i] for i in used)} |" for line in (heading, rule, *body))


def measured(rows: list[Row], results: Results) -> list[tuple[Row, Found]]:
    return [(row, results[row.title]) for row in rows if row.title in results]


def comparison(rows: list[Row], results: Results) -> str:
    def line(row: Row, found: Found) -> list[str]:
        peer = "without it" if row.peer == "compiled" else row.peer
        return [
            f"{row.title} ({row.unit})",
            *(cost(found, row.ours(form)) for form in FORMS),
            f"{peer} {cost(found, row.peer)}" if row.peer in found else "",
            cost(found, NETTY),
            times(ratio(found, row.peer, row.ours("compiled"))),
            target(row, found),
        ]

    heading = ["Workload", "Compiled", "Interpreted", "Peer", "Netty", "Peer / compiled", "Target"]
    return table(heading, (line(*each) for each in measured(rows, results)))


def other_peers(results: Results) -> str:
    return table(
        ["Workload", "Other peer", "Peer / compiled", "Peer / interpreted"],
        (
            [
                f"{row.title} ({row.unit})",
                f"{peer} {cost(found, peer)}",
                *(times(ratio(found, peer, row.ours(form))) for form in FORMS),
            ]
            for row, found in measured(MAIN, results)
            for peer in row.others
            if peer in found
        ),
    )


def lateness(results: Results) -> str:
    return table(
        ["Workload", "Subject", "Median (µs)", "p99 (µs)", "Early, of 500"],
        (
            [
                row.title,
                label,
                figure(result.median()),
                figure(result.median("p99")),
                f"{max(sample['early'] for sample in result.samples):.0f}",  # a median hides one
            ]
            for row, found in measured(MAIN, results)
            for label, result in found.items()
            if result.status == "ok" and "p99" in result.samples[0]
        ),
    )


def by_size(first_column: str, rows: list[Row], results: Results, most: float | None = None) -> str:
    def line(row: Row, found: Found) -> list[str]:
        labels = [str(n) for n in row.sizes]
        growth = ratio(found, labels[-1], labels[0])
        mark = " **miss**" if growth and most and growth > most else ""
        title = row.title.removeprefix("growth: ")
        return [title, *(cost(found, label) for label in labels), times(growth) + mark]

    heading = [first_column, *(f"n = {n:,}" for n in rows[0].sizes), "Growth"]
    return table(heading, (line(*each) for each in measured(rows, results)))


def render(results: Results) -> str:
    parts = [
        machine(),
        comparison(MAIN, results),
        other_peers(results),
        lateness(results),
        comparison(MORE, results),
        by_size("Cost for each item (ns)", GROWTH, results, MOST_GROWTH),
        by_size("Cost with n idle timers (ns)", BESIDE, results),
    ]
    return "\n\n".join(part for part in parts if part)
