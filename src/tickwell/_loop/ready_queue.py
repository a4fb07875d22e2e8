# cython: nonecheck=False
"""The tasks and messages that wait for the next pass. Any thread appends, and the loop runs them.

An entry stays in the queue until it has run, so that Ctrl-C cannot lose it.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from tickwell._jobs.job_loop import JobLoop
from tickwell._jobs.task import Task
from tickwell._loop.reporter import Reporter
from tickwell._loop.runner import Runner
from tickwell._util.states import ASAP, INTERNAL


class ReadyQueue:
    def __init__(self, loop: JobLoop, runner: Runner, reporter: Reporter) -> None:
        self.entries: deque[Any] = deque()
        self.append = self.entries.append
        self._loop = loop
        self._runner = runner
        self._reporter = reporter

    def take_back(self, message: object) -> bool:
        try:
            self.entries.remove(message)
        except (ValueError, IndexError, RuntimeError):  # The loop has it, or is emptying the queue.
            return False
        return True

    def run(self, count: int) -> None:
        """Run the first `count` entries."""
        entries, runner = self.entries, self._runner
        forks = runner.forks
        for turn in range(count):
            entry = entries[0]
            if isinstance(entry, Task):
                runner.dispatch(entry, ASAP)
            else:
                self._deliver(entry)
            if runner.forks != forks:
                return  # That job forked, and this is the child.
            entries.popleft()
            if turn & 255 == 255:
                runner.yield_gil(self._loop)

    def empty(self) -> None:
        """At the end: deliver the messages that are left. A task among them came too late."""
        while self.entries:
            try:
                entry = self.entries.popleft()
            except IndexError:  # Its sender has taken it back.
                return
            if not isinstance(entry, Task):
                self._deliver(entry)
            elif entry._flags & INTERNAL:
                entry._close()

    def _deliver(self, message: Any) -> None:
        try:
            message()
        except MemoryError:
            raise  # It is delivered again.
        except Exception as error:
            self._reporter.log_own_error(error)
        self._runner.now = self._loop.now()
