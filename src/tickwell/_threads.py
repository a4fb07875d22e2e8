"""Starting a thread of our own."""

import threading
from collections.abc import Callable
from contextvars import Context

from tickwell._errors import ShutdownError
from tickwell._process import arrange_exit_in_child, has_exited


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    if has_exited():  # the thread would never run, and starting it can hang
        raise ShutdownError(
            "cannot schedule new futures after interpreter shutdown: "
            "import tickwell before you register the atexit handler that uses it"
        )
    arrange_exit_in_child()
    # A daemon, since the others are joined before atexit, and we must outlive them.
    thread = threading.Thread(target=target, name=name, daemon=True)
    Context().run(thread.start)  # or a free-threaded Python would hand it the caller's context
    return thread
