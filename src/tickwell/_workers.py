"""An executor's own worker threads.

They are not a ThreadPoolExecutor, which refuses work once the main thread has returned and
runs none in a forked child.
"""

import itertools
import threading
from functools import partial
from queue import SimpleQueue

from tickwell._codes import ASAP
from tickwell._copies import copy_of
from tickwell._dispatch import nothing
from tickwell._engine import Engine
from tickwell._errors import log
from tickwell._lap import Lap
from tickwell._run import here
from tickwell._runner import Runner
from tickwell._task import Task
from tickwell._threads import start_thread
from tickwell._timer import Timer

_TAKEN_BACK = 0  # a claim in place of a worker's ident


class Workers:
    def __init__(self, engine: Engine, name: str, limit: int) -> None:
        self.held: dict[int, Task] = {}  # by ticket, from `put` until the run has been reported
        self.runners: list[Runner] = []
        self.threads: list[threading.Thread] = []
        self._engine = engine
        self._name = name
        self._limit = limit
        self._vacancies = list(range(limit, 0, -1))
        self._seats: dict[int, Runner] = {}
        self._tickets = itertools.count()
        self._claims: dict[int, int] = {}  # by ticket: the first to claim it decides its fate
        self._line: SimpleQueue[tuple[int, int] | None] = SimpleQueue()
        self._cramped = False

    def grow(self) -> None:
        """Start another worker, unless there are enough."""
        number = None
        try:
            number = self._vacancies.pop()  # of racing callers, each gets its own or none
            name = f"{self._name}-worker-{number}"
            self.threads.append(start_thread(name, partial(self._work, number)))
        except IndexError:
            pass
        except BaseException:
            if number is not None:
                self._vacancies.append(number)
            raise

    def put(self, task: Task, word: int, by_loop: bool) -> bool:
        """Have a worker run `task`, if its word is then still `word`.

        During shutdown only the loop may, since it alone knows whether it is too late.
        """
        if self._engine.closing and not by_loop:
            return False  # without a ticket, which the loop could serve ahead of earlier tasks
        ticket = next(self._tickets)
        try:
            self.held[ticket] = task  # first: either we see `closing`, or the loop sees this
            if self._engine.closing and not by_loop:
                self._take_back(ticket)
                return False
            self._line.put((ticket, word))
        except BaseException:  # Ctrl-C: the caller takes the job back, unless it has started
            self._take_back(ticket)
            raise
        if self._vacancies and len(self.held) > self._limit - len(self._vacancies):
            try:
                self.grow()
            except RuntimeError as error:  # there is always a first worker, which will get to it
                if not self._cramped:
                    log.warning("%s has only %d workers: %s", self._name, len(self.threads), error)
                self._cramped = True
        return True

    def pick_up_strays(self) -> None:
        """During shutdown: finish any `put` whose caller a signal handler has stopped halfway."""
        if self._line.empty():  # or else a worker will ask for another pass
            for ticket, task in copy_of(self.held).items():
                claim = self._claims.get(ticket)
                if claim == _TAKEN_BACK:
                    self._release(ticket)
                elif claim is None and not isinstance(task, Timer):
                    self._line.put((ticket, ASAP))

    def stop(self) -> None:
        self._line.put(None)

    def _work(self, number: int) -> None:
        runner = Runner(self._engine, self._engine.ledger, self._engine.dispatch, True)
        if self._seats.setdefault(number, runner) is not runner:
            return  # an interrupted `grow` made two of us
        here.runner, runner.thread = runner, threading.get_ident()
        self.runners.append(runner)
        while (entry := self._line.get()) is not None:
            self._serve(runner, *entry)
        runner.thread = 0
        self.stop()  # pass it on

    def _serve(self, runner: Runner, ticket: int, word: int) -> None:
        if not self._claim(ticket, runner.thread):
            self._engine.post(nothing)  # the line may be empty now
            return
        task = self.held.get(ticket)
        try:
            ran = task is None or runner.run_now(task, word)
            if not ran and isinstance(task, Timer) and task._waiting():
                self._engine.arm(task)  # it was moved while it waited for us
            elif not ran and isinstance(task, Lap):
                task._pass_over()
        finally:
            self._release(ticket)

    def _claim(self, ticket: int, claimant: int) -> bool:
        return self._claims.setdefault(ticket, claimant) == claimant

    def _take_back(self, ticket: int) -> None:
        if self._claim(ticket, _TAKEN_BACK):
            self._release(ticket)

    def _release(self, ticket: int) -> None:
        self.held.pop(ticket, None)
        self._claims.pop(ticket, None)
        if self._engine.closing:
            self._engine.post(nothing)
