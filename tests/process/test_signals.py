import signal
import subprocess
import sys
import textwrap

import pytest
from support import PATIENCE, on_thread, posix_only, run_script

import tickwell

SCRIPT = """
    import signal
    import tickwell

    def handlers():
        return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    def announce():
        if not set(handlers()) & set(before):
            print("waiting", flush=True)
            raise tickwell.StopRepeating

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: print("the program's own"))
    before = handlers()
    with tickwell.Scope("script") as scope:
        scope.schedule_at_fixed_rate(0.005, announce)
        scope.schedule_at_fixed_rate(3600, print, "flushed", final_run=True)
        scope.schedule(3 * 86_400, print, "never")
        print(tickwell.wait_for_signal().name, handlers() == before)
"""


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_script_waits_for_a_signal_and_then_closes_its_scope(number):
    command = [sys.executable, "-c", textwrap.dedent(SCRIPT)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as script:
        try:
            assert script.stdout.readline() == b"waiting\n"
            script.send_signal(number)
            assert script.wait(PATIENCE) == 0
            assert script.stdout.read().decode() == f"{number.name} True\nflushed\n"
        finally:
            script.kill()


def test_it_is_for_the_main_thread():
    with pytest.raises(RuntimeError, match="main thread"):
        on_thread(tickwell.wait_for_signal)


@posix_only
@pytest.mark.parametrize(("call", "warns"), [("asyncio.run(main())", True), ("wait()", False)])
def test_it_warns_when_it_blocks_an_asyncio_loop(call, warns):
    script = f"""
        import asyncio, signal, tickwell

        def wait():
            print(tickwell.wait_for_signal().name)

        async def main():
            wait()

        signal.signal(signal.SIGTERM, lambda *_: None)
        tickwell.shared().schedule_with_fixed_delay(0.02, signal.raise_signal, signal.SIGTERM)
        {call}
    """
    result = run_script(script)
    assert result.stdout == "SIGTERM\n"
    assert ("blocking an asyncio loop" in result.stderr) == warns
