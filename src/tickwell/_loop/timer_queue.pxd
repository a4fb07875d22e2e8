cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.timer cimport Timer
from tickwell._util cimport native

cdef int64_t ASAP, NEVER, UNFILED, _FEW, _SLOTS, _TICK_BITS

@cython.final
cdef class TimerQueue:
    cdef bint busy, damaged
    cdef Py_ssize_t size, _earliest
    cdef int64_t _cursor
    cdef list _heap, _slots

    cdef int clear(self) except -1
    cdef int file(self, Timer timer) except -1
    @cython.locals(timer=Timer)
    cdef int take(self, int64_t by, int64_t most, list taken) except -1
    @cython.locals(deadline=int64_t)
    cdef int64_t next_deadline(self, bint exact) except? -1
    @cython.locals(top=Timer, slot=Py_ssize_t)
    cdef Timer _first(self, int64_t by)
    @cython.locals(top=Timer, timer=Timer, timers=list, slot=Py_ssize_t, start=int64_t)
    cdef int64_t _next_deadline(self, bint exact) except? -1
    @cython.locals(word=int64_t)
    cdef bint _is_fresh(self, Timer timer) noexcept
    @cython.locals(word=int64_t)
    cdef int _refile(self, Timer timer) except -1
    @cython.locals(tick=int64_t, level=int, slot=Py_ssize_t, timers=list)
    cdef void _insert(self, Timer timer) except *
    @cython.locals(slot=Py_ssize_t, index=Py_ssize_t, timers=list, last=Timer)
    cdef void _remove(self, Timer timer) except *
    @cython.locals(slots=list, slot=Py_ssize_t, timers=list)
    cdef Py_ssize_t _earliest_slot(self) except -1
    @cython.locals(shift=int64_t)
    cdef int64_t _start_of(self, int64_t slot) noexcept
    @cython.locals(timers=list, index=Py_ssize_t, width=int64_t)
    cdef int _cascade(self, int64_t slot, int64_t now_tick) except -1
    @cython.locals(size=Py_ssize_t, child=Py_ssize_t, winner=Timer, left=Timer, right=Timer)
    cdef Py_ssize_t _sink_hole(self, Py_ssize_t hole) except -1
    @cython.locals(deadline=int64_t, above=Py_ssize_t, parent=Timer)
    cdef int _sift_up(self, Timer timer, Py_ssize_t hole) except -1
