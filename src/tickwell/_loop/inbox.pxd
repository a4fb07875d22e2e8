cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.timer cimport Timer
from tickwell._loop.timer_queue cimport TimerQueue

cdef int64_t ON_WALL, RUNNING, UNSEEN, _MOST_NEW

@cython.final
cdef class TimerInbox:
    cdef bint busy
    cdef TimerQueue _timers, _wall_timers
    cdef dict _new_timers
    cdef object _moved_timers, _cancelled_timers
    cdef int64_t backlog

    cdef void add(self, Timer timer) except *
    cdef void discard(self, Timer timer, int64_t state) except *
    cdef int note_move(self) except -1
    cdef bint has_cancelled(self) except -1
    @cython.locals(queued=Py_ssize_t, swept=Py_ssize_t)
    cdef void deliver(self) except *
    @cython.locals(turn=Py_ssize_t)
    cdef int _drain(self, timers, Py_ssize_t count) except -1
    cdef int _queue(self, Timer timer) except -1
    cdef int clear(self) except -1
