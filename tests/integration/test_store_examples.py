"""The examples that keep jobs in a store."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, posix_only, run_script, until

from tickwell.claims import from_url

pytestmark = [posix_only, pytest.mark.one_form]

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(*words, cwd=EXAMPLES, **variables):
    options = {"env": os.environ | variables, "capture_output": True, "text": True, "timeout": 120}
    result = subprocess.run([sys.executable, *words], cwd=cwd, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_a_killed_workers_job_is_finished_by_another():
    lines = python("killed_worker.py").stdout.splitlines()
    assert lines[:2] == ["first worker: sending invoice 42", "first worker: killed"]
    assert lines[-1] == "second worker: sent invoice 42"


def test_the_django_shop_passes_its_tests(postgres_url):
    pytest.importorskip("django")
    settings = {"DATABASE_URL": postgres_url, "SECRET_KEY": "test"}
    assert (
        "Ran 4 tests"
        in python("manage.py", "test", cwd=EXAMPLES / "django_shop", **settings).stderr
    )


def test_the_django_shops_tests_refuse_the_real_store(postgres_url):
    pytest.importorskip("django")
    task = from_url(postgres_url).task("remind")(print)
    task.schedule(60, 1, key=1)
    another_runner = """
        import django.core.management
        django.setup()
        django.core.management.call_command("test")
    """
    env = os.environ | {"DATABASE_URL": postgres_url, "SECRET_KEY": "test"}
    env["DJANGO_SETTINGS_MODULE"] = "shop.settings"
    result = run_script(another_runner, check=False, cwd=EXAMPLES / "django_shop", env=env)
    assert "not Django's test database" in result.stderr and task.get(1).state == "waiting"


def test_the_django_shop_serves_until_it_is_stopped(postgres_url):
    pytest.importorskip("django")
    command = [sys.executable, EXAMPLES / "django_shop" / "manage.py", "serve_jobs"]
    env = os.environ | {"DATABASE_URL": postgres_url, "SECRET_KEY": "test"}
    store = from_url(postgres_url)
    # The job can be stored before the handler is in place, so until then the signal is ignored.
    ignoring = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh"]
    with subprocess.Popen([*ignoring, *command], env=env) as worker:
        try:
            until(lambda: [job.name for job in store.jobs()] == ["report"])
            until(lambda: worker.terminate() or worker.poll() is not None)
            assert worker.wait(PATIENCE) == 0
        finally:
            worker.kill()


@pytest.mark.stress
def test_the_fastapi_reminders_pass_their_tests_on_asyncpg(postgres_url):
    pytest.importorskip("asyncpg")
    url = postgres_url.replace(":", "+asyncpg:", 1)
    result = python("-m", "pytest", "test_fastapi_reminders.py", TEST_DATABASE_URL=url)
    assert "2 passed" in result.stdout
