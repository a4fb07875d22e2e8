"""Runs every workload for tickwell and its peers, in fresh processes, interleaved.

It prints Markdown: medians, and each peer's cost over tickwell's.
"""

import argparse
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
NETTY = Path(os.environ.get("NETTY_JAR", "/usr/share/java/netty-common.jar"))

OURS = ["compiled", "interpreted"]
LOOPS = ["uvloop", "asyncio"]
JVM = ["Netty", "JDK"]


class Row(NamedTuple):
    title: str
    unit: str
    workload: str
    subjects: list[str]
    most_rounds: int = 99


MAIN = [
    Row("churn", "ns", "churn", OURS + LOOPS + JVM),
    Row(
        "churn from a thread",
        "ns",
        "churn_thread",
        [*OURS, *LOOPS, *JVM, "APScheduler", "threading.Timer"],
    ),
    Row("fire", "ns", "fire", OURS + LOOPS + JVM),
    Row("reset", "ns", "reset", OURS + LOOPS + JVM),
    Row("submit", "ns", "submit", [*OURS, "ThreadPoolExecutor(1)", *JVM]),
    Row("memory", "B", "memory", OURS + LOOPS + JVM, 1),
    Row("lateness", "µs", "lateness", [*OURS, "compiled+spin", *LOOPS, *JVM]),
]
MORE = [
    Row("churn in passes", "ns", "churn_in_passes", OURS + LOOPS),
    Row("churn on asyncio", "ns", "churn", ["compiled+asyncio", "asyncio"]),
    Row("churn on uvloop", "ns", "churn", ["compiled+uvloop", "uvloop"]),
    Row("submit to workers", "ns", "submit", ["compiled+workers", "ThreadPoolExecutor(4)"]),
    Row("fire, observed", "ns", "fire", ["compiled", "compiled+prometheus"]),
    *(
        Row(f"{workload} beside {10**n:,}", "ns", f"{workload} {10**n}", ["compiled"], 3)
        for workload in ("churn", "fire")
        for n in (4, 5, 6, 7)
    ),
    Row("longest pause", "ms", "pause 1", ["compiled"]),
    Row("longest pause, collector off", "ms", "pause 0", ["compiled"]),
    Row("idle CPU, 1 cron job", "µs", "calendar_idle 1", ["compiled"], 3),
    Row("idle CPU, 100,000 cron jobs", "µs", "calendar_idle 100000", ["compiled"], 3),
    Row("import", "ms", "import", OURS),
    Row("import and first executor", "ms", "import tickwell.ScheduledExecutor()", OURS),
]

IMPORT = """
import concurrent.futures, time
start = time.perf_counter()
import tickwell
{}
print('{{"value": %f}}' % ((time.perf_counter() - start) * 1000))
"""

Results = dict[str, dict[str, dict[str, float]]]


def compile_java() -> bool:
    if not (shutil.which("javac") and NETTY.exists()):
        print(f"Skipping Netty and the JDK: they need javac and {NETTY}", file=sys.stderr)
        return False
    command = ["javac", "-nowarn", "-cp", NETTY, "-d", BUILD / "java", HERE / "Jvm.java"]
    subprocess.run(command, check=True, stderr=subprocess.PIPE)
    return True


def measure(subject: str, workload: str) -> dict[str, float]:
    if subject in JVM:
        command = ["java", "-cp", f"{NETTY}{os.pathsep}{BUILD / 'java'}", "Jvm", subject, workload]
    elif workload.startswith("import"):
        command = [sys.executable, "-c", IMPORT.format(workload.partition(" ")[2])]
    else:
        command = [sys.executable, str(HERE / "workloads.py"), subject, *workload.split()]
    form = "pure" if subject == "interpreted" else "compiled"
    env = os.environ | {"PYTHONPATH": str(Path(sys.prefix, "forms", form))}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    output = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout
    result: dict[str, float] = json.loads(output)
    return result


def run(rows: list[Row], rounds: int) -> Results:
    java = compile_java()
    samples = defaultdict(list)
    for done in range(rounds):
        print(f"round {done + 1} of {rounds}", file=sys.stderr)
        for row in rows:
            for subject in row.subjects:
                if done < row.most_rounds and (java or subject not in JVM):
                    samples[row.title, subject].append(measure(subject, row.workload))
    results: Results = defaultdict(dict)
    for (title, subject), taken in samples.items():
        results[title][subject] = {
            key: statistics.median(t[key] for t in taken) for key in taken[0]
        }
        if "early" in taken[0]:  # a median could hide one
            results[title][subject]["early"] = max(t["early"] for t in taken)
    return results


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def print_table(rows: list[Row], results: Results) -> None:
    print("| Workload | Subject | Median | Over compiled | Over interpreted |")
    print("|---|---|--:|--:|--:|")
    for row in rows:
        found = results[row.title]
        compiled, interpreted = found[row.subjects[0]], found.get("interpreted")
        for i, (subject, result) in enumerate(found.items()):
            cost = f"{figure(result['value'])} {row.unit}"
            if "p99" in result:
                cost += f" (p99 {figure(result['p99'])}, {result['early']:.0f} early)"
            ratios = [
                f"{figure(result['value'] / ours['value'])}x" if ours and i > rank else ""
                for rank, ours in enumerate((compiled, interpreted))
            ]
            print(f"| {'' if i else row.title} | {subject} | {cost} | {' | '.join(ratios)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("titles", nargs="*", help="only the workloads whose titles start so")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw the main workloads into this file")
    options = parser.parse_args()
    rows = [row for row in MAIN + MORE if row.title.startswith(tuple(options.titles) or "")]
    results = run(rows, options.rounds)
    peers = ", ".join(f"{name} {version(name)}" for name in ("uvloop", "APScheduler"))
    machine = f"{os.cpu_count()} {platform.machine()} cores"
    print(f"Python {platform.python_version()}, {peers}, {machine}\n")
    print_table(rows, results)
    if options.chart:
        from chart import draw

        draw(
            {(row.title, row.unit): results[row.title] for row in MAIN if row in rows},
            options.chart,
        )


if __name__ == "__main__":
    main()
