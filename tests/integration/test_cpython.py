"""CPython's own tests of executors, loaded from where they are installed, run against ours."""

import sys
from pathlib import Path

import pytest
from support import run_script

SUITE = Path("/usr/lib/python3.11/test")  # Debian's libpython3.11-testsuite

pytestmark = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11) or not (SUITE / "test_concurrent_futures.py").exists(),
    reason="needs Python 3.11 and Debian's libpython3.11-testsuite",
)

# They test ThreadPoolExecutor's constructor or private attributes, or name it in a subprocess.
NOT_ABOUT_US = """
    test_cancel_futures_wait_false test_context_manager_shutdown test_default_workers
    test_del_shutdown test_hang_gh83386 test_hang_global_shutdown_lock test_idle_thread_reuse
    test_interpreter_shutdown test_max_workers_negative test_saturation test_shutdown_no_wait
    test_submit_after_interpreter_shutdown test_thread_names_assigned test_thread_names_default
    test_threads_terminate
"""

RUNNER = """
import sys, unittest
import test, tickwell

suite, mode, skipped = sys.argv[1], sys.argv[2], sys.argv[3].split()
test.__path__.insert(0, suite)
from test import test_concurrent_futures as theirs

def make(max_workers):
    return tickwell.ScheduledExecutor(workers=max_workers * (mode == "workers"), slow_job=None)

theirs.ThreadPoolMixin.executor_type = staticmethod(make)
theirs.support.verbose = 0
names = ["ExecutorTest", "ShutdownTest", "WaitTests", "AsCompletedTest"]
load = unittest.defaultTestLoader.loadTestsFromTestCase
cases = [
    case
    for name in names
    for case in load(getattr(theirs, f"ThreadPool{name}"))
    if case._testMethodName not in skipped
]
result = unittest.TextTestRunner().run(unittest.TestSuite(cases))
print(result.testsRun - len(result.skipped))
sys.exit(not result.wasSuccessful())
"""


@pytest.mark.parametrize("mode", ["loop", "workers"])
def test_cpythons_executor_tests_pass(mode):
    # That one expects a job to have started by the time that 50 calls of `submit` have returned.
    skipped = NOT_ABOUT_US + "test_cancel_futures"
    assert int(run_script(RUNNER, str(SUITE), mode, skipped).stdout) >= 25
