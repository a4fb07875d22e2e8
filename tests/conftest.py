import os
import sys

import pytest
from support import KINDS, Stepped, SteppedPool, running
from support.stores import *  # noqa: F403  # Its fixtures.

import tickwell
from tickwell.testing import VirtualExecutor


def pytest_report_header():
    return f"tickwell: {'compiled' if tickwell.COMPILED else 'interpreted'}, {tickwell.__file__}"


def pytest_sessionstart():
    form = os.environ.get("TICKWELL_FORM")
    if form and (form == "compiled") != tickwell.COMPILED:
        pytest.exit(f"expected the {form} form, but loaded {tickwell.__file__}", 1)
    # Subprocesses must find the same form, from any directory.
    here = [os.path.dirname(os.path.dirname(tickwell.__file__)), os.path.dirname(__file__)]
    os.environ["PYTHONPATH"] = os.pathsep.join(here)


@pytest.fixture
def virtual():
    executor = VirtualExecutor()
    yield executor
    executor.shutdown(cancel_futures=True)


@pytest.fixture
def failures():
    return []


@pytest.fixture
def tolerant(failures):
    """A virtual executor that collects failures instead of raising them."""
    executor = VirtualExecutor(error_handler=failures.append)
    yield executor
    executor.shutdown(cancel_futures=True)


@pytest.fixture
def threaded():
    with running("thread") as executor:
        yield executor


@pytest.fixture(params=KINDS)
def executor(request):
    """Each shipped executor in real time, with its loop on another thread."""
    with running(request.param) as executor:
        yield executor


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.fixture
def stepped(failures):
    executor = Stepped(error_handler=failures.append)
    yield executor
    executor.shutdown(cancel_futures=True)
    assert executor.is_terminated()


@pytest.fixture
def pool():
    return SteppedPool()
