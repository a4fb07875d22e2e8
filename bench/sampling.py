"""Takes the measurements: each in a fresh process, interleaved, round after round."""

import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from rows import FORMS, NETTY, Case, Row

HERE = Path(__file__).resolve().parent
CLASSES = HERE.parent / "build" / "java"
NETTY_JAR = Path(os.environ.get("NETTY_JAR", "/usr/share/java/netty-common.jar"))
NETTY_ROUNDS = 2  # each one repeats the work to warm up, and so is slow
GROWTH_BUDGET_S = 2.5  # for one size: quadratic cost is slow to measure, and plain in one sample
TIME_LIMIT_S = 120

_MODULES = {"uvloop": "uvloop", "prometheus": "prometheus_client"}  # that a subject needs


@dataclass
class Result:
    status: str = "ok"  # or "failed", or "skipped"
    samples: list[dict[str, float]] = field(default_factory=list)
    seconds: float = 0  # that its processes took, set-up included

    def median(self, key: str = "value") -> float:
        return statistics.median(sample[key] for sample in self.samples)


Results = dict[str, dict[str, Result]]  # by a row's title, and then a case's label


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def missing(case: Case) -> list[str]:
    if case.subject == NETTY:
        found = {"javac": shutil.which("javac"), str(NETTY_JAR): NETTY_JAR.exists()}
        return [name for name in found if not found[name]]
    modules = [_MODULES[part] for part in case.subject.split("+") if part in _MODULES]
    return [name for name in modules if not find_spec(name)]


def compile_java() -> bool:
    command = ["javac", "-cp", str(NETTY_JAR), "-d", str(CLASSES), str(HERE / "Jvm.java")]
    return subprocess.run(command, stdout=sys.stderr).returncode == 0


def command_for(case: Case) -> list[str]:
    if case.subject == NETTY:
        return ["java", "-cp", f"{NETTY_JAR}{os.pathsep}{CLASSES}", "Jvm", case.workload]
    if case.workload == "startup":
        return [sys.executable, str(HERE / "startup.py"), case.subject]
    return [sys.executable, str(HERE / "measure.py"), case.subject, *case.workload.split()]


def measure(case: Case, forms: Path) -> dict[str, float]:
    """Raises RuntimeError if the process fails. What it writes to stderr goes to ours."""
    form = FORMS.get(case.subject.partition("+")[0], "compiled")
    env = os.environ | {"PYTHONPATH": str(forms / form)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # or start-up would include compiling the source
    with subprocess.Popen(
        command_for(case), env=env, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            output = process.communicate(timeout=TIME_LIMIT_S)[0]
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"no result after {TIME_LIMIT_S} s") from None
        finally:
            if process.returncode is None:  # its whole group, so that no server is left behind
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise RuntimeError(f"exit status {process.returncode}")
    try:
        return dict(json.loads(output))
    except ValueError:
        raise RuntimeError(f"it printed {output[:200]!r}") from None


def has_enough(row: Row, case: Case, result: Result) -> bool:
    """Whether a slow case can sit out the remaining rounds."""
    taken = len(result.samples)
    if case.subject == NETTY and row.peer != NETTY:
        return taken >= min(NETTY_ROUNDS, row.most_rounds or NETTY_ROUNDS)
    return taken == row.most_rounds or (bool(row.sizes) and result.seconds > GROWTH_BUDGET_S)


def collect(cases: list[tuple[Row, Case]], rounds: int, forms: Path) -> Results:
    results: Results = {}
    for row, case in cases:
        result = results.setdefault(row.title, {})[case.label] = Result()
        if absent := missing(case):
            result.status = "skipped"
            log(f"Skipping {row.title} ({case.label}): it needs {' and '.join(absent)}")
    java = [row[NETTY] for row in results.values() if NETTY in row and row[NETTY].status == "ok"]
    if java and not compile_java():
        for result in java:
            result.status = "failed"

    for done in range(rounds):
        log(f"Round {done + 1} of {rounds}")
        for row, case in cases:
            result = results[row.title][case.label]
            if result.status != "ok" or has_enough(row, case, result):
                continue
            start = time.monotonic()
            try:
                result.samples.append(measure(case, forms))
            except RuntimeError as error:
                result.status = "failed"
                log(f"FAILED: {row.title} ({case.label}): {error}\n")
            result.seconds += time.monotonic() - start
    return results
