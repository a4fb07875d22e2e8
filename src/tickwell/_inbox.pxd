cimport cython
from libc.stdint cimport int64_t

from tickwell._queue cimport DeadlineQueue
from tickwell._timer cimport Timer

cdef int64_t ON_WALL, UNSEEN, _BREATH, _PILE, _PORCH

cdef class TimerInbox:
    cdef bint busy
    cdef DeadlineQueue _timers, _calendar
    cdef dict _porch
    cdef object _changes, _litter
    cdef int64_t _pile

    cdef int add(self, Timer timer) except -1
    cdef void discard(self, Timer timer) except *
    cdef int note_move(self) except -1
    cdef bint piled_up(self) noexcept
    cdef bint has_litter(self) except -1
    @cython.locals(filed=Py_ssize_t)
    cdef int deliver(self) except -1
    @cython.locals(turn=Py_ssize_t)
    cdef int _drain(self, line, Py_ssize_t count) except -1
    cdef int _file(self, Timer timer) except -1
