"""A FastAPI service that reminds a user after three days, unless they finish signing up.

    pip install 'tickwell[postgres]' fastapi uvicorn 'sqlalchemy[asyncio]' asyncpg
    export DATABASE_URL=postgresql+asyncpg://app@localhost/shop SMTP_HOST=localhost
    python fastapi_reminders.py  # makes the table of users
    uvicorn fastapi_reminders:app --workers 4

With aiosqlite installed, DATABASE_URL=sqlite+aiosqlite:///shop.db needs no server. The user and the
reminder are written in one transaction, so neither can exist without the other.
"""

import asyncio
import os
import smtplib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from email.message import EmailMessage
from uuid import UUID, uuid4

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import tickwell

engine = create_async_engine(os.environ["DATABASE_URL"])
sessions = async_sessionmaker(engine)
store = tickwell.claims.from_url(os.environ["DATABASE_URL"])


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"

    id: Mapped[UUID] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(unique=True)
    finished: Mapped[bool] = mapped_column(default=False)


class SignUp(BaseModel):
    email: str = Field(pattern=r"^[^@\s,]+@[^@\s,]+$")


# It runs on a thread, so it may block. It runs at least once: after a crash, possibly twice.
@store.task("remind", retry=tickwell.Retry(OSError, attempts=10, first=60))
def remind(email: str) -> None:
    message = EmailMessage()
    message["From"], message["To"] = "shop@example.com", email
    message["Subject"] = "Finish signing up"
    with smtplib.SMTP(os.environ["SMTP_HOST"], timeout=30) as smtp:
        smtp.send_message(message)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with tickwell.Scope("jobs") as jobs:
        store.serve(jobs)
        yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.post("/users", status_code=201)
async def sign_up(form: SignUp) -> dict[str, UUID]:
    user_id = uuid4()
    try:
        async with sessions.begin() as session:
            await remind.aschedule(timedelta(days=3), form.email, key=user_id, connection=session)
            session.add(User(id=user_id, email=form.email))
    except IntegrityError:
        raise HTTPException(409, "that address has signed up already") from None
    return {"id": user_id}


@app.post("/users/{user_id}/finish", status_code=204)
async def finish(user_id: UUID) -> None:
    async with sessions.begin() as session:
        if (user := await session.get(User, user_id)) is None:
            raise HTTPException(404, "there is no such user")
        user.finished = True
        await remind.acancel(user_id, connection=session)


async def create_tables() -> None:
    """Run this once, or use Alembic. tickwell makes its own tables."""
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    await engine.dispose()


if __name__ == "__main__":
    asyncio.run(create_tables())
