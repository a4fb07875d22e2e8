"""Days of the shop, tested in no time."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings
from django.core import mail
from django.db import connection, transaction
from django.test import TransactionTestCase

from shop.accounts import finish_signing_up, sign_up
from shop.jobs import remind, serving, store
from tickwell.testing import virtual_time

DAY = timedelta(days=1)


def sent(subject):
    return [message for message in mail.outbox if subject in message.subject]


class JobTests(TransactionTestCase):  # A TestCase never commits, so no job would be seen.
    @classmethod
    def setUpClass(cls):
        # Virtual time would run the real store's future jobs, and tearDown would delete them.
        name = urlsplit(settings.JOBS_URL).path[1:]
        if name != str(connection.settings_dict["NAME"]) or not Path(name).name.startswith("test_"):
            raise RuntimeError(f"the jobs are in {name}, which is not Django's test database")
        super().setUpClass()

    def setUp(self):
        self.time = self.enterContext(virtual_time(datetime(2030, 1, 1, 12, tzinfo=UTC)))

    def tearDown(self):
        for job in store.jobs():  # Django empties only its own tables.
            store.cancel(job.name, job.key)
        store.disconnect()  # Or Django could not drop the database.

    def test_only_the_user_who_has_not_finished_is_reminded(self):
        sign_up("ada@example.com")
        bob = sign_up("bob@example.com")
        with serving():
            self.time.advance(2 * DAY)
            finish_signing_up(bob)
            self.assertEqual((sent("Finish"), remind.get(bob.pk)), ([], None))
            self.time.advance(2 * DAY)
        self.assertEqual([message.to for message in sent("Finish")], [["ada@example.com"]])

    def test_a_sign_up_that_is_rolled_back_leaves_no_reminder(self):
        with suppress(RuntimeError), transaction.atomic():
            sign_up("ada@example.com")
            raise RuntimeError("the payment failed")
        self.assertEqual(list(store.jobs()), [])

    def test_a_deploy_that_covers_the_night_loses_no_report(self):
        with serving():
            self.time.advance(DAY / 2)
        self.time.advance(DAY / 2)
        self.assertEqual(sent("report"), [])
        with serving():
            self.time.advance(0)
        self.assertEqual(len(sent("report")), 1)

    def test_a_dropped_connection_costs_no_report(self):
        with serving():
            connection.ensure_connection()
            connection.connection.close()
            self.time.advance(DAY)
        self.assertEqual(len(sent("report")), 1)
