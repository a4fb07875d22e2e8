"""A loop of a user's own, which takes its timers from `poll_scheduled_task`, or runs all."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from tickwell import AbstractScheduledEventExecutor


class PollingExecutor(AbstractScheduledEventExecutor):
    def __init__(self, in_bulk: bool) -> None:
        super().__init__()
        self.in_bulk = in_bulk
        self.tasks: SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]]] = SimpleQueue()
        self.loop_thread = threading.Thread(target=self.run_forever, daemon=True)
        self.loop_ident = 0
        self.loop_thread.start()

    def execute(self, fn: Callable[..., object], /, *args: Any) -> None:
        self.tasks.put((fn, args))

    def in_event_loop(self) -> bool:
        return threading.get_ident() == self.loop_ident

    def run_forever(self) -> None:
        self.loop_ident = threading.get_ident()
        poll = self.poll_scheduled_task
        while True:
            wait_ns = self.next_scheduled_task_ns()
            try:
                fn, args = self.tasks.get(timeout=None if wait_ns is None else wait_ns / 1e9)
            except Empty:
                pass
            else:
                fn(*args)
            if self.in_bulk:
                self.run_scheduled_tasks()
                continue
            now = self.clock.now_ns()
            while (task := poll(now)) is not None:
                task.run()
