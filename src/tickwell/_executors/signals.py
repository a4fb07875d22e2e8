"""The last line of a script."""

import signal
import sys
import threading

from tickwell._util.errors import log
from tickwell._util.threads import Wakeup

_LOOK_AGAIN_NS = 10**9  # A signal that another thread takes does not interrupt our wait.


def wait_for_signal() -> signal.Signals:
    """Block the main thread until SIGINT or SIGTERM, put the handlers back, and return which."""
    received: list[signal.Signals] = []
    wakeup, before = Wakeup(), {}

    def on_signal(number: int, frame: object) -> None:
        received.append(signal.Signals(number))
        wakeup.set()

    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError(
            "wait_for_signal() is for the main thread, since only that can handle signals: "
            "on any other, wait for a threading.Event"
        )
    asyncio = sys.modules.get("asyncio")
    if asyncio and asyncio._get_running_loop():  # It is no error, since a notebook always has one.
        log.warning(
            "wait_for_signal() is blocking an asyncio loop, and all the jobs on it: in a "
            "coroutine, await an asyncio.Event that loop.add_signal_handler() sets"
        )
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            before[number] = signal.signal(number, on_signal)
        while not received:
            wakeup.wait(_LOOK_AGAIN_NS)
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    return received[0]
