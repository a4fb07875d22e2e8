import json
import re
import subprocess
import sys

import pytest
from support import run_script

import tickwell


def run(*args):
    command = [sys.executable, "-m", "tickwell", *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=90)


def test_the_demo_accounts_for_every_timer():
    result = run("--timers", "2,001", "--threads", "3", "--seconds", "0.1", "--json")
    report = json.loads(result.stdout)
    assert report["form"] == ("compiled" if tickwell.COMPILED else "interpreted")
    assert (result.returncode, report["lost"], report["early"]) == (0, 0, 0)
    assert report["fired"] + report["cancelled"] == 2001
    assert sum(report["lateness_us"].values()) == report["fired"] > 0
    assert "1 fired + 0 cancelled: 0 lost, 0 early" in run("--timers=1", "--seconds=0").stdout


def test_the_demo_fails_if_a_timer_is_early():
    script = """
        import sys, tickwell, tickwell._cli.main
        tickwell.now_ns = lambda: 0
        sys.exit(tickwell._cli.main.main())
    """
    result = run_script(script, "--timers=5", "--seconds=0", check=False)
    assert result.returncode == 1 and "5 early" in result.stdout


def test_next_prints_the_coming_runs():
    lines = run("next", "30 4 * * *", "--tz", "europe/berlin", "--count", "3").stdout.splitlines()
    assert len(set(lines)) == 3
    assert all(re.fullmatch(r"\w{3} [-\d]{10} 04:30:00\+0[12]:00 CES?T", line) for line in lines)


def test_next_between_two_times():
    times = [
        "--after=2030-01-01T00:00Z",
        "--start=2030-03-31T01:00+01:00",
        "--end=2030-03-31T02:00Z",
    ]
    result = run("next", "@every 90m", "--tz", "Europe/Berlin", *times)
    assert result.stdout.splitlines() == [
        "Sun 2030-03-31 01:00:00+01:00 CET",
        "Sun 2030-03-31 03:30:00+02:00 CEST",
    ]
    assert (result.returncode, result.stderr) == (0, "No run is left.\n")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--timers", "0"], "1 or more"),
        (["--seconds", "nan"], "number of seconds"),
        (["next", "30", "2", "*", "--tz", "UTC"], "in quotes"),
        (["next", "30 25 * * *", "--tz", "UTC"], "bad hour '25'"),
        (["next", "@daily", "--tz", "Mars"], "unknown time zone"),
        (["next", "@daily", "--tz", "UTC", "--after", "2030-01-01"], "with its offset"),
    ],
)
def test_bad_arguments(args, message):
    result = run(*args)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr
