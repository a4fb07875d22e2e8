"""The last line of a script."""

import signal
import threading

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
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            before[number] = signal.signal(number, on_signal)
        while not received:
            wakeup.wait(_LOOK_AGAIN_NS)
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    return received[0]
