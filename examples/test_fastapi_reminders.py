"""Days of reminders, tested in no time. Set TEST_DATABASE_URL to use an empty PostgreSQL."""

import asyncio
import importlib
import os
import smtplib
import sys
from contextlib import asynccontextmanager
from datetime import timedelta
from unittest import mock

import pytest

from tickwell.testing import virtual_time

httpx = pytest.importorskip("httpx")
for needed in ("fastapi", "sqlalchemy.ext.asyncio", "aiosqlite"):
    pytest.importorskip(needed)

DAY = timedelta(days=1)


@pytest.fixture
def service(monkeypatch, tmp_path):
    url = os.environ.get("TEST_DATABASE_URL", f"sqlite+aiosqlite:///{tmp_path}/shop.db")
    monkeypatch.setenv("DATABASE_URL", url)
    monkeypatch.setenv("SMTP_HOST", "unused")
    service = importlib.import_module("fastapi_reminders")
    asyncio.run(service.create_tables())
    yield service
    service.store.disconnect()
    del sys.modules["fastapi_reminders"]


@pytest.fixture
def send(monkeypatch):
    monkeypatch.setattr(smtplib, "SMTP", smtp := mock.MagicMock())
    smtp.return_value.__exit__.return_value = False
    return smtp.return_value.__enter__.return_value.send_message


@asynccontextmanager
async def deployed(service):
    transport = httpx.ASGITransport(service.app)
    async with (
        service.lifespan(service.app),
        httpx.AsyncClient(transport=transport, base_url="http://shop") as client,
    ):
        yield client


@pytest.mark.asyncio
async def test_only_the_user_who_has_not_finished_is_reminded(service, send):
    with virtual_time() as time:
        async with deployed(service) as client:
            await client.post("/users", json={"email": "ada@example.com"})
            again = await client.post("/users", json={"email": "ada@example.com"})
            assert again.status_code == 409  # Its reminder was rolled back with it.
            bob = await client.post("/users", json={"email": "bob@example.com"})
            time.advance(2 * DAY)
            await client.post(f"/users/{bob.json()['id']}/finish")
            assert send.call_count == 0
            time.advance(2 * DAY)
    assert [call.args[0]["To"] for call in send.call_args_list] == ["ada@example.com"]


@pytest.mark.asyncio
async def test_a_reminder_outlasts_a_deploy_and_a_mail_outage(service, send):
    send.side_effect = [ConnectionRefusedError(), ConnectionRefusedError(), None]
    with virtual_time() as time:
        async with deployed(service) as client:
            user = await client.post("/users", json={"email": "eve@example.com"})
        async with deployed(service):
            time.advance(4 * DAY)
            job = await service.remind.aget(user.json()["id"])
    assert (job.state, job.attempt, send.call_count) == ("done", 3, 3)
