"""Each library, behind two calls: store a job for a time, and serve jobs for ever."""

import asyncio
import threading
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

AT_ONCE = 10
starts: list[tuple[float, float]] = []  # when each job was due, and when it started


def job(due: float) -> None:
    starts.append((due, time.time()))


def at(due: float) -> datetime:
    return datetime.fromtimestamp(due, UTC)


class Tickwell:
    def __init__(self, url: str) -> None:
        import tickwell

        self._store = tickwell.claims.from_url(url)
        self._task = self._store.task("job")(job)
        self._app = tickwell.Scope("app", run_on=tickwell.blocking())
        self._store.check()

    def store(self, times: Iterable[float]) -> None:
        for due in times:
            self._task.schedule_at(at(due), due)

    def schedule_crons(self, count: int, due: float) -> None:
        for number in range(count):
            options = {"tz": "UTC", "start": at(due), "claims": self._store}
            self._app.schedule_cron("@every 1h", job, due, name=f"job {number}", **options)

    def serve(self) -> None:
        self._store.serve(self._app, concurrency=AT_ONCE)
        threading.Event().wait()


class Pgqueuer:
    """On asyncpg and uvloop, as its own command runs it."""

    def __init__(self, url: str) -> None:
        import asyncpg
        import pgqueuer
        import uvloop

        self._run = uvloop.new_event_loop().run_until_complete
        self._queries = pgqueuer.Queries(pgqueuer.AsyncpgDriver(self._run(asyncpg.connect(url))))
        if not self._run(self._queries.has_table("pgqueuer")):
            self._run(self._queries.install())

    def store(self, times: Iterable[float]) -> None:
        async def enqueue() -> None:
            for due in times:
                delay = timedelta(seconds=due - time.time())
                await self._queries.enqueue("job", b"%f" % due, execute_after=delay)

        self._run(enqueue())

    def serve(self) -> None:
        import pgqueuer

        async def work() -> None:
            manager = pgqueuer.QueueManager(self._queries)

            @manager.entrypoint("job")
            async def _(taken: pgqueuer.Job) -> None:
                job(float(taken.payload or 0))

            await manager.run(batch_size=AT_ONCE)

        self._run(work())


class Procrastinate:
    def __init__(self, url: str) -> None:
        import procrastinate

        async def body(due: float) -> None:
            job(due)

        self._run = asyncio.new_event_loop().run_until_complete
        self._app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url))
        self._task = self._app.task(name="job")(body)
        self._run(self._prepare())

    async def _prepare(self) -> None:
        await self._app.open_async()
        if not await self._app.check_connection_async():
            await self._app.schema_manager.apply_schema_async()

    def store(self, times: Iterable[float]) -> None:
        async def defer() -> None:
            for due in times:
                await self._task.configure(schedule_at=at(due)).defer_async(due=due)

        self._run(defer())

    def serve(self) -> None:
        self._run(self._app.run_worker_async(concurrency=AT_ONCE))


class APScheduler:
    def __init__(self, url: str) -> None:
        from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
        from apscheduler.schedulers.background import BackgroundScheduler

        store = SQLAlchemyJobStore(url.replace("postgresql:", "postgresql+psycopg:"))
        self._scheduler = BackgroundScheduler(jobstores={"default": store}, timezone=UTC)
        self._scheduler.start(paused=True)

    def store(self, times: Iterable[float]) -> None:
        for due in times:
            self._scheduler.add_job(job, "date", [due], run_date=at(due), misfire_grace_time=None)

    def serve(self) -> None:
        self._scheduler.resume()
        threading.Event().wait()


class Huey:
    def __init__(self, url: str) -> None:
        import huey

        if url.startswith("sqlite"):
            self._huey = huey.SqliteHuey(filename=url.partition(":///")[2], fsync=True)
        else:
            self._huey = huey.RedisHuey(url=url)
        self._task = self._huey.task()(job)

    def store(self, times: Iterable[float]) -> None:
        for due in times:
            self._task.schedule([due], eta=at(due))

    def serve(self) -> None:
        self._huey.create_consumer(workers=AT_ONCE).run()


SUBJECTS: dict[str, Any] = {
    "tickwell": Tickwell,
    "pgqueuer": Pgqueuer,
    "procrastinate": Procrastinate,
    "APScheduler": APScheduler,
    "huey": Huey,
}
