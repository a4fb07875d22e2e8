"""A periodic coroutine that lives as long as a FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from tickwell.aio import AsyncioExecutor

rates: dict[str, float] = {}


async def refresh_rates() -> None:
    await asyncio.sleep(0.01)  # where a real service would fetch them
    rates["EUR"] = 1.08


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncioExecutor() as executor:
        app.state.refresher = executor.schedule_with_fixed_delay(300, refresh_rates, jitter=30)
        await app.state.refresher.run_now()  # serve nothing until there are rates
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/rates")
async def get_rates() -> dict[str, object]:
    return {"rates": rates, "refreshes": app.state.refresher.runs}


if __name__ == "__main__":
    from fastapi.testclient import TestClient

    with TestClient(app) as client:
        print(client.get("/rates").json())
