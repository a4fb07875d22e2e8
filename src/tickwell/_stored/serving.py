"""The tasks that are registered with a store object, and the futures that serve them."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tickwell._executors.job_options import awaits, configure
from tickwell._executors.repeating import Repeating
from tickwell._executors.shared import blocking
from tickwell._executors.triggered import TriggeredJob
from tickwell._jobs.config import JobConfig
from tickwell._jobs.retry import Retry
from tickwell._placement.run_on import RunOn
from tickwell._stored.adapters import JobLauncher, TryRequest
from tickwell._stored.client import Client
from tickwell._stored.drivers import PollerDriver
from tickwell._stored.rules import Terms
from tickwell._stored.task_source import TaskSource
from tickwell._util.durations import Duration
from tickwell._util.errors import quote
from tickwell._util.states import NEVER


class Registered(NamedTuple):
    name: str
    fn: Callable[..., object]
    run_on: RunOn
    timeout: Duration | None
    retry: Retry | None
    terms: Terms


class Tasks:
    """A task is added and then reads the servers, and a server does the reverse."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._tasks: dict[str, Registered] = {}
        self._servers: dict[Server, None] = {}

    def register(self, task: Registered) -> None:
        if self._tasks.setdefault(task.name, task) is not task:
            raise ValueError(
                f"this store already has a task named {quote(task.name)}: give each its own name"
            )
        for server in list(self._servers):
            if not server.done():
                server.add_late(task)

    def serve(self, scheduler: object, concurrency: int) -> TriggeredJob:
        config = getattr(scheduler, "_job_config", None)
        if isinstance(scheduler, type) or not isinstance(config, JobConfig):
            raise TypeError(
                "serve needs a Scope or one of tickwell's executors, as in "
                f'store.serve(tickwell.Scope("app")), not {quote(scheduler)}'
            )
        options = Repeating(_nothing, (), name="serve")
        server = Server.make(options, config)
        chosen = config.placement is not None or getattr(scheduler, "_run_on", None) is not None
        server.set_up(self._client.driver(config.loop), concurrency, chosen)
        tasks = dict(self._tasks)
        launchers = [(task, server.launcher_for(task)) for task in tasks.values()]
        options.start(server)
        try:
            self._servers[server] = None
            server.add_done_callback(self._forget)
            for task, launcher in launchers:
                server.add(task, launcher)
        except BaseException:
            server._withdraw()
            raise
        for task in list(self._tasks.values())[len(tasks) :]:
            server.add_late(task)
        return server

    def _forget(self, server: "Server") -> None:
        del self._servers[server]
        server.leave()


class Server(TriggeredJob):
    """The future of one `serve`."""

    _kind = "Future"
    _driver: PollerDriver
    _source: TaskSource  # It forgets its tasks, and so us, when it is finished.

    def set_up(self, driver: PollerDriver, concurrency: int, has_run_on: bool) -> None:
        self._driver, self._has_run_on = driver, has_run_on
        self._source = driver.new_task_source(concurrency)

    def launcher_for(self, task: Registered) -> JobLauncher:
        base, run_on = self._config, task.run_on
        is_async = inspect.iscoroutinefunction(task.fn)
        if run_on is None and is_async and not awaits(base):
            run_on = "loop"
        elif run_on is None and not is_async and not self._has_run_on:
            run_on = blocking()
        config = configure(base, run_on, task.timeout, None)
        if is_async and not awaits(config):
            raise TypeError(
                f"the task {quote(task.name)} is an `async def`, and nothing here would await it: "
                "serve it on a tickwell.aio.AsyncioExecutor, or a Scope whose parent is one, and "
                "give it no other run_on"
            )
        launch = partial(self._launch, config, task)
        return JobLauncher(self, task.name, config, task.retry, launch)

    def _launch(
        self, config: JobConfig, task: Registered, attempt: TryRequest, args: tuple[object, ...]
    ) -> None:
        self._start_task(attempt, config, task.name, task.fn, args)

    def add(self, task: Registered, launcher: JobLauncher) -> None:
        driver = self._driver
        driver.join(
            launcher, partial(driver.add_task, self._source, task.name, task.terms, launcher)
        )

    def add_late(self, task: Registered) -> None:
        """Whoever imports a task is not the one to hear that it cannot be served here."""
        try:
            self.add(task, self.launcher_for(task))
        except Exception as error:
            self._report_error(error, task.name, None)

    def leave(self) -> None:
        self._driver.poller.post(self._source.finish)

    def _restart(self, old: int) -> bool:
        changed = self._change(old, NEVER)
        self._driver.poller.post(self._source.look)
        return changed

    def _schedule_text(self) -> str:
        return "as stored"


def _nothing() -> None:
    pass
