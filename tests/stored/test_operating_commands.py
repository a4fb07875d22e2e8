"""The `tickwell` command, on a store."""

import dataclasses
import json
import re
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support import fail, nothing, posix_only
from support.stores import insert, new_row, on

import tickwell
from tickwell._cli.main import run
from tickwell._stored.job import Job, Lease, Owed, to_row
from tickwell.claims import RedisClaims, StoredJob
from tickwell.testing import virtual_time

pytestmark = pytest.mark.one_form
DAY = timedelta(days=1)


@pytest.fixture
def ask(url, capsys, monkeypatch):
    """Runs a command, checks its status, and gives all that it printed."""
    monkeypatch.setenv("TICKWELL_STORE", url)

    def ask(words, status=0):
        with pytest.raises(SystemExit) as exited:
            sys.exit(run(shlex.split(words), "tickwell"))
        assert exited.value.code == status
        return "".join(capsys.readouterr())

    return ask


@pytest.fixture
def remind(store):
    return store.task("remind")(lambda error=None: error and fail(OSError(error)))


def serve_in_the_past(store, arrange, seconds=0, ago=timedelta(minutes=3)):
    with (
        virtual_time(datetime.now(UTC) - ago) as time,
        tickwell.Scope("app", error_handler=nothing) as app,
    ):
        store.serve(app)
        arrange(app)
        time.advance(seconds)


def test_two_commands_show_a_failure_and_run_it_again(ask, store, remind):
    serve_in_the_past(store, lambda _: remind.schedule(0, "no mail server", key=42))
    assert "tickwell show remind --failed" in ask("jobs --check", 1)
    listed = ask("jobs remind --state failed")
    assert re.search(r"42 +failed .* 3 min ago\n +OSError: no mail server", listed)
    shown = ask("show remind --failed")
    assert listed.endswith("tickwell show remind --failed\n") and shown == ask("show remind 42")
    assert "Traceback" in shown and shown.endswith("tickwell run remind 42\n")
    assert ask("run remind 42") == "Asked for a run of remind 42.\n"
    assert remind.get(42).state == "waiting"
    ask("jobs --check")


def test_the_overview(ask, store, remind):
    serve_in_the_past(store, lambda _: remind.schedule(0))
    soon = datetime.now(UTC) + timedelta(hours=3)
    for key in range(3):
        remind.schedule_at(soon + key * DAY, key=key)
    store.pause("remind", "2")
    digest = store.task("digest")(nothing)
    digest.schedule_cron("0 9 1 1 *", tz="America/Argentina/Buenos_Aires", key="a")
    lines = ask("jobs --check").splitlines()
    assert max(map(len, lines)) <= 80 and lines[2].split()[:5] == ["0", "9", "1", "1", "*"]
    assert [re.split(r"  +", line.strip()) for line in lines[4:]] == [
        ["remind", "2 waiting", f"{soon:%Y-%m-%d %H:%M:%S}", "succeeded"],
        ["one-shots", "1 paused", "in 3 h", "3 min ago"],
        ["1 done"],
    ]
    _, found = json.loads(ask("--json jobs"))
    assert found["counts"] == {"waiting": 2, "running": 0, "paused": 1, "failed": 0, "done": 1}
    assert (found["next_run"], found["problems"]) == (soon.isoformat(), [])
    assert max(map(len, ask("jobs remind").splitlines())) <= 80


def test_an_overdue_job_fails_the_check_until_it_is_paused_or_cleared(ask, store, remind):
    remind.schedule_at(datetime.now(UTC) - timedelta(seconds=30), key="late")
    ask("jobs --check")
    schedule = lambda app: app.schedule_cron("@hourly", nothing, tz="UTC", name="a b", claims=store)  # noqa: E731
    serve_in_the_past(store, schedule, ago=3 * DAY)
    assert "a b: 3 d overdue" in ask("jobs --check", 1)
    ask("jobs remind --check")
    assert ask("pause 'a b'") == "Paused a b.\n"
    assert ask("pause 'a b'") == "Nothing changed: a b is paused.\n"
    ask("jobs --check")
    ask("resume 'a b'")
    with virtual_time(datetime.now(UTC) - DAY):
        remind.schedule(0)
    advice = ask("jobs --check", 1).splitlines()[-1].strip()
    assert advice == "tickwell cancel remind --all"
    assert ask(advice.removeprefix("tickwell")) == "Cancelled 2 jobs of remind.\n"
    ask("jobs --check")


def test_a_cron_job_whose_last_run_failed_or_died_fails_the_check(ask, store):
    def schedule(app):
        app.schedule_cron("* * * * *", fail, OSError(), tz="UTC", name="nightly", claims=store)

    serve_in_the_past(store, schedule, 60)
    assert "tickwell show nightly" in ask("jobs --check", 1)
    ask("cancel nightly")
    now = store.exchange((), (), ()).now
    held = {"state": "running", "next_run": now + 10**9, "schedule": "@daily UTC"}
    insert(store, new_row("alive", "", due=now + 10**9, **held))
    ask("jobs --check")
    insert(store, new_row("dead", "", due=now - 1, **held))
    assert "died" in ask("jobs --check", 1)


@on("sqlite")
def test_the_advice_clears_a_cancelled_job_whose_process_died(ask, store):
    lease = Lease(1, "host:1", 0, 1, Owed(None, 0), last=True, stop=True)
    insert(
        store,
        *(to_row(Job(*each, lease=lease, cancelled=True)) for each in [("a", "k"), ("b", "")]),
    )
    for advice in re.findall(r"tickwell (cancel .*)", ask("jobs --check", 1)):
        ask(advice)
    assert ask("jobs --check") == "The store has no jobs.\n"


@on("sqlite")
def test_only_the_first_few_failures_are_shown_in_full(ask, store, remind):
    serve_in_the_past(store, lambda _: [remind.schedule(0, "oh") for _ in range(7)])
    shown = ask("show remind --failed")
    assert shown.count("OSError: oh") == 5 and "More have failed" in shown
    assert len(json.loads(ask("show remind --failed --json"))) == 7
    ask(shown.rpartition("tickwell")[2])
    assert ask("show remind --failed") == "No job of remind has failed.\n"


@on("sqlite")
def test_json_has_the_fields_of_a_stored_job(ask, store, remind):
    serve_in_the_past(store, lambda _: [remind.schedule(0, "oh", key=key) for key in "ab"])
    shown = json.loads(ask("show remind a --json"))
    assert list(shown) == [field.name for field in dataclasses.fields(StoredJob)]
    assert shown["args"] == ["oh"] and "OSError: oh" in shown["history"][0]["error"]
    assert json.loads(ask("jobs remind --json"))[0] == shown
    assert json.loads(ask("jobs --state done --json")) == []
    remind.schedule(DAY, key="c")
    assert json.loads(ask("run remind --failed --json")) == {"changed": 2}
    assert remind.get("c").due > datetime.now(UTC)


@on("sqlite")
def test_the_overview_stays_short_and_puts_trouble_first(ask, store):
    never = {"due": None, "next_run": None}
    insert(store, *(new_row(f"{number:0200}", **never) for number in range(300)))
    insert(store, *(new_row(f"z{number}", state="failed", **never) for number in range(9)))
    lines = ask("jobs").splitlines()
    assert len(lines) < 60 and max(map(len, lines)) <= 80 and lines[1].startswith("z0")
    assert len(ask("jobs --all").splitlines()) > 600


@on("sqlite")
def test_stored_text_cannot_control_the_terminal(ask, store):
    evil = "a\x1b[2J\x9b\r\u202e\x07"
    task = store.task(evil)(lambda text: fail(OSError(text)))
    serve_in_the_past(store, lambda _: task.schedule(0, evil, key=evil))
    both = f"'{evil}' '{evil}'"
    commands = ["jobs", "jobs --json", "jobs --state failed", f"show {both}", f"run {both}"]
    for printed in [*map(ask, commands), ask(f"show '{evil}x'", 2)]:
        assert printed.replace("\n", "").isprintable() and "[2J" in printed


@on("sqlite")
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("show remnd 1", "did you mean 'remind'"),
        ("jobs other", "no job is named 'other'"),
        ("cancel other --all", "no job is named 'other'"),
        ("cancel remind", "needs a key"),
        ("pause remind 2", "has no such key"),
        ("jobs --store ''", "TICKWELL_STORE"),
        ("jobs --store memory://", "one process"),
        ("--store user:s3cret@host jobs", "names no store"),
        ("jobs postgresql://u:s3cret@host/db", "put --store before it"),
        ("pause remind redis://:s3cret@host", "has no such key"),
        ("pause remind 1 redis://:s3cret@host", "unrecognized arguments"),
        ("jobs --state redis://host?password=s3cret", "invalid choice"),
        ("redis://:s3cret@host", "invalid choice"),
        ("jobs --prefix shop", "only a store in Redis"),
    ],
)
def test_a_mistake_is_an_error_with_the_fix(ask, remind, words, message):
    remind.schedule(60, key=1)
    printed = ask(words, 2)
    assert message in printed and "s3cret" not in printed and remind.get(1).state == "waiting"


def test_no_command_makes_a_store(ask, path):
    for words in ["jobs", "show a", "cancel a", "run a --failed", "jobs"]:
        assert "start the service first" in ask(words, 2)
    assert not path.exists()


@on("sqlite")
def test_no_command_migrates_a_store(ask, path):
    fixture = Path(__file__).parent / "fixtures" / "claims-0.2.0.sqlite"
    shutil.copy(fixture, path)
    assert "is in format 1" in ask("jobs", 2) and path.read_bytes() == fixture.read_bytes()


@on("redis")
def test_a_prefix(ask, url):
    RedisClaims(url, prefix="shop").task("remind")(nothing).schedule(60)
    assert "1 waiting" in ask("jobs --prefix shop")


@on("postgres")
def test_the_schema_makes_a_store(ask, postgres, database):
    postgres.execute(ask("schema"), database)
    assert ask("jobs") == "The store has no jobs.\n"


@on("sqlite")
@posix_only
def test_a_list_ends_quietly_under_head(url, store):
    insert(store, *(new_row(key=str(number)) for number in range(3000)))
    command = [sys.executable, "-m", "tickwell", "jobs", "n", "--store", url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
