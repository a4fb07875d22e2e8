"""Nights of reports, with their timeouts and retries, tested in no time."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

import pytest

import tickwell
from tickwell.aio import AsyncioExecutor
from tickwell.claims import MemoryClaims, SQLiteClaims
from tickwell.testing import LoopClock, virtual_time

httpx = pytest.importorskip("httpx")
pytest.importorskip("prometheus_client")

MIDNIGHT = datetime(2030, 1, 1, 23, tzinfo=UTC)  # It is midnight in Berlin.
SLOT = 2.5 * 3600
URL = "http://127.0.0.1/reports"  # Nothing is sent: each test answers in its place.


def test_the_coroutine_waits_as_it_is_told_and_outlasts_a_hang():
    looptime = pytest.importorskip("looptime")
    pytest.importorskip("fastapi")
    from fastapi_lifespan import schedule_report

    clock, times = LoopClock(MIDNIGHT), []

    async def answer(request):
        times.append(clock.now_ns() / 1e9 - SLOT)
        if len(times) == 1:
            return httpx.Response(429, headers={"Retry-After": "900"})
        if len(times) == 2:
            await asyncio.Event().wait()
        return httpx.Response(200)

    async def main():
        async with (
            httpx.AsyncClient(transport=httpx.MockTransport(answer)) as http,
            AsyncioExecutor(clock=clock) as executor,
            tickwell.Scope("jobs", parent=executor) as jobs,
        ):
            report = schedule_report(jobs, http, URL, MemoryClaims())
            await asyncio.sleep(86_400)
        return report

    with contextlib.closing(looptime.patch_event_loop(asyncio.new_event_loop())) as loop:
        report = loop.run_until_complete(main())
    assert times[:2] == [0, 900] and 1500 <= times[2] <= 1521
    assert (report.runs, report.failures) == (1, 0)


@pytest.mark.parametrize(("status", "tries"), [(503, 5), (400, 1)])
def test_a_night_that_fails_is_recorded_as_failed(monkeypatch, tmp_path, status, tries):
    import gunicorn_cron

    keys = []

    def answer(request):
        keys.append(request.headers["Idempotency-Key"])
        return httpx.Response(status, headers={"Retry-After": "120"})

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REPORT_URL", URL)
    with (
        httpx.Client(transport=httpx.MockTransport(answer)) as http,
        virtual_time(MIDNIGHT) as time,
    ):
        monkeypatch.setattr(httpx, "post", http.post)
        gunicorn_cron.start_jobs()
        with pytest.raises(httpx.HTTPStatusError):
            time.advance(timedelta(days=1))
    assert keys == ["report-2030-01-02T02:30:00+01:00"] * tries
    assert time.clock.now_ns() / 1e9 == SLOT + 120 * (tries - 1)
    assert SQLiteClaims("claims.db").last("report") == (MIDNIGHT + timedelta(seconds=SLOT), False)


@pytest.mark.parametrize(
    ("header", "wait"),
    [("7", 7), ("999999", 3600), ("Fri, 01 Jan 2100 00:00:00 GMT", 3600), ("soon", None)],
)
def test_retry_after_is_read_and_bounded(header, wait):
    from service_parts import retry_after

    response = httpx.Response(429, headers={"Retry-After": header})
    assert retry_after(httpx.HTTPStatusError("", request=None, response=response), 1) == wait
