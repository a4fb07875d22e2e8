"""A FastAPI service that sends one report each night, however many workers it has.

    REPORT_URL=<where to post it> uvicorn fastapi_lifespan:app

It serves /jobs and /metrics. Keep both away from the public.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST
from service_parts import REPORT_AT, RETRY, idempotency_key, jobs_page, metrics_page

import tickwell
from tickwell.aio import AsyncioExecutor
from tickwell.claims import SQLiteClaims, Store


async def send_report(http: httpx.AsyncClient, url: str) -> None:
    response = await http.post(url, json={"orders": 42}, headers=idempotency_key())
    response.raise_for_status()


def schedule_report(
    jobs: tickwell.Scope, http: httpx.AsyncClient, url: str, store: Store
) -> tickwell.PeriodicFuture:
    return jobs.schedule_cron(
        REPORT_AT,
        send_report,
        http,
        url,
        tz="Europe/Berlin",
        name="report",
        timeout=600,
        retry=RETRY,
        # One worker takes each night. If it dies or none is up, the next one makes the report.
        claims=store,
    )


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # The scope closes first. It cancels what is waiting, and gives what is running ten seconds.
    async with (
        httpx.AsyncClient(timeout=60) as http,
        AsyncioExecutor(name="api") as executor,
        tickwell.Scope("jobs", parent=executor) as app.state.jobs,
    ):
        tickwell.prometheus.instrument(executor)
        schedule_report(app.state.jobs, http, os.environ["REPORT_URL"], SQLiteClaims("claims.db"))
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/jobs")
async def get_jobs() -> list[dict[str, Any]]:
    return jobs_page(app.state.jobs)


@app.get("/metrics")
def get_metrics() -> Response:
    return Response(metrics_page(), media_type=CONTENT_TYPE_LATEST)
