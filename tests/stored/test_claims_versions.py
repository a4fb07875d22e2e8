"""Stores that version 0.1.0 wrote, or is still writing during a deploy."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.stores import DAY, SLOT

from tickwell.claims import SQLiteClaims

pytestmark = pytest.mark.one_form

FIXTURES = Path(__file__).parent / "fixtures"
RELEASE = "2143816"
OUTCOMES = {"nightly": True, "failed": False, "unfinished ü": None}


@pytest.mark.parametrize(
    ("fixture", "outcomes"),
    [
        ("claims-1", OUTCOMES),
        ("claims-0.1.0", OUTCOMES | {"{tag} a}b": True, "a\0b": False, "'; --\r\n": True}),
    ],
)
def test_a_stored_fixture_opens_whole(store, path, request, fixture, outcomes):
    if isinstance(store, SQLiteClaims):
        shutil.copy(FIXTURES / f"{fixture}.sqlite", path)
    else:
        for key, fields in json.loads((FIXTURES / f"{fixture}.redis.json").read_bytes()).items():
            request.getfixturevalue("redis").hset(key, mapping=fields)
    for name, ok in outcomes.items():
        assert store.last(name) == (SLOT, ok)
        assert not store.claim(name, SLOT) and store.claim(name, SLOT + DAY)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    command = ["git", "-C", FIXTURES.parent.parent, "archive", "--format=zip", RELEASE, "src"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs the git history")
    folder = tmp_path_factory.mktemp("released")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return folder / "src"


MEMBER = """
import sys, tickwell
from datetime import UTC, datetime
from tickwell.claims import RedisClaims, SQLiteClaims
from tickwell.testing import VirtualExecutor

store = (RedisClaims if sys.argv[1].startswith("redis:") else SQLiteClaims)(sys.argv[1])
executor = VirtualExecutor(start=datetime(2026, 1, 1, tzinfo=UTC))
ran = []
job = lambda: ran.append(tickwell.current_run().slot.day)
executor.schedule_cron("30 2 * * *", job, tz="UTC", claims=store, name="n")
print(hasattr(store, "_renew"), flush=True)
for _ in sys.stdin:
    executor.advance(86_400)
    print(*ran, store.last("n")[1], flush=True)
    ran.clear()
"""


def test_two_versions_on_one_store_run_each_slot_once(address, store, released):
    def start(**env):
        command = [sys.executable, "-c", MEMBER, address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, env=os.environ | env, text=True, bufsize=1, **pipes)

    def race(*members):
        for member in members:
            member.stdin.write("go\n")
        return [member.stdout.readline().split() for member in members]

    with start(PYTHONPATH=str(released)) as old, start() as new:
        assert (old.stdout.readline(), new.stdout.readline()) == ("False\n", "True\n")
        for day, (first, second) in enumerate([(new, old), (old, new)] * 2, 1):
            assert race(first) + race(second) == [[str(day), "True"], ["True"]]
        for day in range(5, 31):
            assert [ran for answer in race(old, new) for ran in answer[:-1]] == [str(day)]
    assert store.last("n") == (SLOT + 29 * DAY, True)
