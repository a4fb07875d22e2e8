"""Forces an order on the lines that two calls execute inside tickwell.

A schedule is a list of line counts: the first call runs that many lines, then the second, then
the first again. When it runs out, or a call returns, the other runs to its end. No line of ours
blocks, so handing over a baton is enough.
"""

import os
import sys
import threading
from contextlib import contextmanager

import tickwell

PACKAGE = os.path.dirname(tickwell.__file__)


def tracer(on_line):
    def in_frame(frame, event, arg):
        if event == "line":
            on_line(frame)
        return in_frame

    return lambda frame, *_: in_frame if frame.f_code.co_filename.startswith(PACKAGE) else None


@contextmanager
def tracing(on_line):
    before = sys.gettrace()
    sys.settrace(tracer(on_line))
    try:
        yield
    finally:
        sys.settrace(before)


def interleave(calls, first, schedule):
    """Run calls[0] on this thread and calls[1] on another. Returns how many lines each ran."""
    batons = [threading.Semaphore(first == 0), threading.Semaphore(first == 1)]
    budget, lines, finished, errors = list(schedule), [0, 0], [], []

    def act(me):
        def on_line(_):
            if budget and not finished and budget[0] == 0:
                budget.pop(0)
                batons[1 - me].release()
                batons[me].acquire()
            if budget:
                budget[0] = max(budget[0] - 1, 0)
            lines[me] += 1

        batons[me].acquire()
        try:
            with tracing(on_line):
                calls[me]()
        except BaseException as error:
            errors.append(error)
        finished.append(me)
        batons[1 - me].release()

    other = threading.Thread(target=act, args=[1])
    other.start()
    act(0)
    other.join()
    if errors:
        raise errors[0]
    return lines


def intrude(call, line, intruder):
    """Run `intruder` on this thread just before `call`'s given line, as a signal handler would.

    Returns False if `call` has fewer lines than that.
    """
    count = 0

    def on_line(frame):
        nonlocal count
        count += 1
        if count == line:
            intruder(frame)

    with tracing(on_line):
        call()
    return count >= line
