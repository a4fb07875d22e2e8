"""The exporter's schedule in virtual time, and its threads, exit and forks in real processes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from batching_exporter import Exporter

from tickwell.testing import virtual_time


@pytest.fixture
def time():
    with virtual_time() as executor:
        yield executor


def test_it_flushes_on_a_period(time):
    sent = []
    exporter = Exporter(sent.append, period=5)
    exporter.export("a")
    time.advance(4.999)
    exporter.export("b")
    assert sent == []
    time.advance(3600)
    assert sent == [["a", "b"]]


def test_it_flushes_when_its_buffer_fills(time):
    sent = []
    exporter = Exporter(sent.append, batch_size=2)
    for item in "abcde":
        exporter.export(item)
    time.advance(0)
    assert sent == [["a", "b"], ["c", "d"], ["e"]]


def test_it_flushes_at_close(time):
    sent = []
    exporter = Exporter(sent.append)
    exporter.export("a")
    assert exporter.close() and sent == [["a"]] and time.jobs() == []
    with pytest.raises(RuntimeError, match="closed"):
        exporter.export("b")


def test_it_goes_on_after_a_failure(time):
    sent = []
    exporter = Exporter(lambda batch: sent.append(int(*batch)))
    exporter.export("not a number")
    with pytest.raises(ValueError):
        time.advance(5)
    exporter.export("7")
    time.advance(5)
    assert sent == [7]


def output_of(script):
    script = "from batching_exporter import Exporter\n" + textwrap.dedent(script)
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", script]
    result = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def test_it_flushes_at_exit():
    assert output_of("Exporter(print).export('a')") == ["['a']"]


def test_it_leaves_no_thread():
    script = """
        import threading
        exporter = Exporter(print)
        exporter.export("a")
        print(exporter.close(), threading.active_count())
    """
    assert output_of(script) == ["['a']", "True 1"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_sends_its_own_items_and_never_its_parents():
    script = """
        import os, sys, threading
        parent, sending, release = os.getpid(), threading.Event(), threading.Event()

        def send(batch):
            if os.getpid() == parent:
                sending.set()
                release.wait()
            os.write(1, f"{batch}\\n".encode())

        exporter = Exporter(send, period=0.001)
        exporter.export("in flight")
        sending.wait()
        exporter.export("buffered")
        for _ in range(10):
            if os.fork() == 0:
                exporter.export("child")
                sys.exit()
            assert os.wait()[1] == 0
        release.set()
    """
    assert output_of(script) == ["['child']"] * 10 + ["['in flight']", "['buffered']"]
