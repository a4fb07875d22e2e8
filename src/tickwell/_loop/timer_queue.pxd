cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.timer cimport Timer
from tickwell._loop cimport native_sort
from tickwell._util cimport native

cdef int64_t ASAP, NEVER, UNQUEUED, _FEW, _BUCKETS, _TICK_BITS

@cython.final
cdef class TimerQueue:
    cdef bint busy, damaged
    cdef Py_ssize_t size, _earliest
    cdef int64_t _cursor
    cdef list _heap, _buckets

    cdef int clear(self) except -1
    cdef int update(self, Timer timer) except -1
    @cython.locals(timer=Timer)
    cdef Timer take_first(self, int64_t by)
    cdef int take_due(self, int64_t by, list taken) except -1
    @cython.locals(deadline=int64_t)
    cdef int64_t next_deadline(self, bint exact) except? -1
    @cython.locals(top=Timer)
    cdef Timer _take_first(self, int64_t by)
    @cython.locals(bucket=Py_ssize_t, timer=Timer)
    cdef int _take_due(self, int64_t by, list taken) except -1
    @cython.locals(start=Py_ssize_t, timers=list, timer=Timer)
    cdef int _take_bucket(self, Py_ssize_t bucket, list taken) except -1
    @cython.locals(top=Timer, timer=Timer, timers=list, bucket=Py_ssize_t, start=int64_t)
    cdef int64_t _next_deadline(self, bint exact) except? -1
    @cython.locals(state=int64_t)
    cdef bint _is_fresh(self, Timer timer) noexcept
    @cython.locals(state=int64_t)
    cdef inline int _requeue(self, Timer timer) except -1
    @cython.locals(tick=int64_t, level=int, bucket=Py_ssize_t, timers=list)
    cdef inline int _insert(self, Timer timer) except -1
    @cython.locals(bucket=Py_ssize_t, index=Py_ssize_t, timers=list, last=Timer)
    cdef inline int _remove(self, Timer timer) except -1
    @cython.locals(buckets=list, bucket=Py_ssize_t, timers=list)
    cdef Py_ssize_t _earliest_bucket(self) except -1
    @cython.locals(shift=int64_t)
    cdef int64_t _start_of(self, int64_t bucket) noexcept
    @cython.locals(width=int64_t)
    cdef int64_t _last_tick_of(self, int64_t bucket) noexcept
    @cython.locals(timers=list, index=Py_ssize_t, bucket=Py_ssize_t, start=int64_t)
    cdef bint _advance(self, int64_t tick) except -1
    @cython.locals(size=Py_ssize_t, child=Py_ssize_t, winner=Timer, left=Timer, right=Timer)
    cdef Py_ssize_t _sink_hole(self, Py_ssize_t hole) except -1
    @cython.locals(deadline=int64_t, above=Py_ssize_t, parent=Timer)
    cdef int _sift_up(self, Timer timer, Py_ssize_t hole) except -1
