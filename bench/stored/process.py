"""One subject in a process of its own, which takes orders and answers in lines of JSON."""

import json
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, Self

from stored.subjects import SUBJECTS, starts


class Process:
    def __init__(self, subject: str, url: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", "stored.process", subject, url],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> Self:
        self.ask("count")  # It answers once it has connected.
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def ask(self, *order: object) -> Any:
        print(json.dumps(order), file=self._process.stdin, flush=True)
        if not (answer := next(self._process.stdout or iter(()), "")):
            raise RuntimeError("the process failed")
        return json.loads(answer)


def _obey(subject: Any) -> None:
    """It returns when it is told to serve, which some subjects do only on the main thread."""
    for line in sys.stdin:
        answer: object = None
        match json.loads(line):
            case "store", count, soonest, latest:
                began = time.perf_counter()
                subject.store(time.time() + random.uniform(soonest, latest) for _ in range(count))
                answer = time.perf_counter() - began
            case "crons", count, due:
                subject.schedule_crons(count, due)
            case ["count"]:
                answer = len(starts)
            case ["starts"]:
                answer = starts
            case ["serve"]:
                print("null", flush=True)
                return
        print(json.dumps(answer), flush=True)
    os._exit(0)


if __name__ == "__main__":
    random.seed(1)
    subject = SUBJECTS[sys.argv[1]](sys.argv[2])
    _obey(subject)
    threading.Thread(target=_obey, args=[subject], daemon=True).start()
    subject.serve()
