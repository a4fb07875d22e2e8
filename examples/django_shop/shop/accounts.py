"""What the shop's views call. A user and their reminder commit together, or not at all."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.db import connection, transaction

from shop.jobs import remind


@transaction.atomic
def sign_up(email: str) -> User:
    user = User.objects.create_user(email, email, is_active=False)
    remind.schedule(timedelta(days=3), user.pk, key=user.pk, connection=connection)
    return user


@transaction.atomic
def finish_signing_up(user: User) -> None:
    user.is_active = True
    user.save(update_fields=["is_active"])
    remind.cancel(user.pk, connection=connection)
