"""Forces an order on the lines that two calls execute inside tickwell.

A schedule is a list of line counts: the first call runs that many lines, then the second, then
the first again. When it runs out, or a call returns, the other runs to its end. Handing over a
baton is enough, as long as whatever would block calls `hook.give_way()` instead.
"""

import gc
import inspect
import itertools
import os
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import tickwell

PACKAGE = os.path.dirname(tickwell.__file__)


def tracer(on_line, under=PACKAGE):
    def in_frame(frame, event, arg):
        if event == "line":
            on_line(frame)
        return in_frame

    return lambda frame, *_: in_frame if frame.f_code.co_filename.startswith(under) else None


@contextmanager
def tracing(on_line, under=PACKAGE):
    before = sys.gettrace()
    gc.disable()  # or older garbage would add the lines of its finalizers
    sys.settrace(tracer(on_line, under))
    try:
        yield
    finally:
        sys.settrace(before)
        gc.enable()


class Hook(threading.local):
    on_line = None
    give_way = bool  # Outside a race there is nobody to give way to.


hook = Hook()
_trace = tracer(lambda frame: hook.on_line and hook.on_line(frame))


def _trace_if_hooked(frame, *event):
    return hook.on_line and _trace(frame, *event)


@contextmanager
def two_traced_threads():
    """This thread and a helper. Setting a trace is slow from Python 3.12, so it is done once."""
    before = sys.gettrace()
    with ThreadPoolExecutor(1, initializer=sys.settrace, initargs=[_trace_if_hooked]) as helper:
        sys.settrace(_trace_if_hooked)
        try:
            yield helper
        finally:
            sys.settrace(before)


def interleave(helper, calls, first, schedule, every_line=True):
    """Run calls[0] on this thread and calls[1] on `helper`. Returns how many lines each ran.

    Without `every_line`, a line counts only at its first two visits from each calling line, and
    those of the timer queue, which one thread owns, do not count.
    """
    batons = [threading.Semaphore(first == 0), threading.Semaphore(first == 1)]
    budget, lines, finished, errors = list(schedule), [0, 0], [], []

    def act(me):
        visits = Counter()

        def give_way():
            """Let the other call run, unless it has returned."""
            if finished:
                return False
            del budget[:1]
            batons[1 - me].release()
            return batons[me].acquire()

        def on_line(frame):
            if not every_line:
                place = (frame.f_code, frame.f_lineno, frame.f_back.f_code, frame.f_back.f_lineno)
                visits[place] += 1
                if visits[place] > 2 or frame.f_code.co_filename.endswith("timer_queue.py"):
                    return
            if budget and budget[0] == 0:
                give_way()
            if budget:
                budget[0] = max(budget[0] - 1, 0)
            lines[me] += 1

        batons[me].acquire()
        try:
            hook.on_line, hook.give_way = on_line, give_way
            calls[me]()
        except BaseException as error:
            errors.append(error)
        hook.on_line, hook.give_way = None, bool
        finished.append(me)
        batons[1 - me].release()

    other = helper.submit(act, 1)
    act(0)
    other.result()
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


def interrupt(_):
    raise KeyboardInterrupt


def interrupt_at_call(call, number):
    """Raise KeyboardInterrupt where CPython really does: on entering Python, or on leaving C.

    Returns False if `call` has fewer such places than `number`.
    """
    count = itertools.count(1)

    def on_event(frame, event, _):
        ours = event in ("call", "c_return") and frame.f_code.co_filename.startswith(PACKAGE)
        closing = frame.f_code.co_flags & inspect.CO_GENERATOR  # That checks for no signal.
        if ours and not closing and next(count) == number:
            raise KeyboardInterrupt

    gc.disable()  # or the finalizers of older garbage would be interrupted too
    sys.setprofile(on_event)
    try:
        call()
    finally:
        sys.setprofile(None)
        gc.enable()
    return next(count) > number


def lines_survived(attempt):
    """Try line 1, 2 and so on, until `attempt` says that there is no such line."""
    return sum(itertools.takewhile(bool, map(attempt, itertools.count(1))))
