"""The jobs, and how they are served. Each runs at least once: after a crash, possibly twice."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.contrib.auth.models import User
from django.core.mail import mail_managers
from django.db import close_old_connections

import tickwell

store = tickwell.claims.from_url(settings.JOBS_URL)


@store.task("remind", retry=tickwell.Retry(OSError, attempts=10, first=60))
def remind(user_id: int) -> None:
    if user := User.objects.filter(id=user_id, is_active=False).first():
        user.email_user("Finish signing up", "You are one click away.")


def report() -> None:
    mail_managers("Nightly report", f"{User.objects.filter(is_active=True).count()} active users")


@contextmanager
def fresh_connections() -> Iterator[None]:
    """Django does this around each request. Without it, a dropped connection is never replaced."""
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


@contextmanager
def serving() -> Iterator[None]:
    with tickwell.Scope("shop", run_on=tickwell.blocking(), around=fresh_connections) as shop:
        shop.schedule_cron("30 2 * * *", report, tz="Europe/Berlin", name="report", claims=store)
        store.serve(shop)
        yield
