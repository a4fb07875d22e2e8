"""Gives the poller what it needs of an executor: a `Launcher` for each job, and a `VirtualLoop`."""

from collections.abc import Callable, Hashable
from contextvars import Context

from tickwell._executors.triggered import RunRequest, TriggeredJob
from tickwell._executors.virtual_driver import VirtualDriver
from tickwell._jobs.config import JobConfig, RetryPolicy
from tickwell._jobs.job_loop import JobLoop
from tickwell._jobs.timer import call_at
from tickwell._loop.event_loop import EventLoop
from tickwell._stored.launcher import Request
from tickwell._stored.room import Room, room_for
from tickwell._stored.row import FOREVER
from tickwell._util.clock import later
from tickwell._util.states import NEVER

#: It hands a try to the engine, with its arguments. If it raises, the try hears nothing.
Launch = Callable[["TryRequest", tuple[object, ...]], object]


class JobLauncher:
    """Runs the tries of one claimed cron job or one task, on behalf of `job`."""

    def __init__(
        self,
        job: TriggeredJob,
        name: str,
        config: JobConfig,
        retry: RetryPolicy | None,
        launch: Launch,
    ) -> None:
        self.pool = room_for(config)
        self._job = job
        self._name = name
        self._config = config
        self._retry = retry
        self._launch = launch

    @property
    def audience(self) -> Hashable:
        scope = self._config.scope
        return id(self._config.loop if scope is None or scope.error_handler is None else scope)

    def is_open(self) -> bool:
        return self._job._is_open()

    def is_paused(self) -> bool:
        return self._job.paused

    def free_workers(self) -> int:
        return 0 if self._job._is_held_up(self._config) else self.pool.free(self._config)

    def start(self, request: Request, late: int) -> int:
        attempt = TryRequest(request, self.pool, self._config.loop, late)
        try:
            self._launch(attempt, request.args)
        except BaseException:
            self.pool.leave(attempt, None)
            raise
        # Virtual time would leap past any limit while a real thread was waking.
        return FOREVER if in_virtual_time(self._config.loop) else self.pool.patience_ns // 1000

    def retry_wait(self, error: BaseException, failures: int) -> int | None:
        if self._retry is None:
            return None
        wait = Context().run(self._retry._next_wait_ns, error, failures, self._config.loop.random)
        return None if wait is None or wait == NEVER else -(-wait // 1000)

    def hold(self) -> Callable[[], None]:
        return self._job._hold()

    def report(self, error: BaseException, key: str = "") -> None:
        self._job._report_error(error, self._name, key or None)


class TryRequest(RunRequest):
    def __init__(self, request: Request, room: Room, loop: JobLoop, late: int) -> None:
        self.extra = request.extra
        self.slot = request.planned_time()
        self.deadline_ns = None if request.extra else loop.now() - late * 1000
        self.attempt = request.run.attempt
        self.key = request.id[1] or None
        self.is_wanted: Callable[[], bool] | None = None  # It is asked too, just before the start.
        self._request = request
        self._room = room
        self._loop = loop
        self._started: int | None = None
        room.enter(self, loop.now())

    def may_start(self) -> bool:
        now = self._loop.now()
        self._room.reach_front(self, now)
        allowed = self._request.may_start(self.is_wanted is None or self.is_wanted())
        self._started = now if allowed else None
        return allowed

    def stop_requested(self) -> bool:
        return self._request.stop_requested()

    def turned_away(self) -> None:
        self._request.turned_away()

    def cancelled(self) -> None:
        self._request.cancelled()

    def ended(self, error: BaseException | None, timed_out: bool) -> bool:
        return self._request.ended(error, timed_out)

    def returned(self, then: Callable[[], None] | None = None) -> None:
        self._room.leave(self, None if self._started is None else self._loop.now() - self._started)
        self._request.returned(then)


class ExecutorLoop:
    def __init__(self, loop: JobLoop) -> None:
        self.clock = loop.clock
        self._loop = loop

    def call_soon(self, fn: Callable[[], None]) -> None:
        self._loop.post(fn)

    def call_later(self, delay_ns: int, fn: Callable[[], None]) -> Callable[[], object]:
        return call_at(self._loop, later(self._loop.now(), min(delay_ns, NEVER)), fn)._withdraw

    def before_each_advance(self, fn: Callable[[], None]) -> Callable[[], object]:
        driver = self._loop.driver if isinstance(self._loop, EventLoop) else None
        callbacks = driver.before_advance if isinstance(driver, VirtualDriver) else []
        callbacks.append(fn)
        return lambda: callbacks.remove(fn)


def in_virtual_time(loop: JobLoop) -> bool:
    return loop.inline or getattr(loop.clock, "_is_virtual", None) is True
