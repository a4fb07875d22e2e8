cimport cython
from libc.stdint cimport int64_t

from tickwell cimport _native
from tickwell._timer cimport Timer

cdef int64_t NEVER, RUNNING, UNFILED, UNSEEN, _CROWDED, _FINENESS, _IN_HEAP, _TICK_BITS

cdef class DeadlineQueue:
    cdef readonly bint busy
    cdef int64_t _now_tick, _recent_start
    cdef Py_ssize_t _tidy_at
    cdef list _heap, _starts, _recent, _in_hand
    cdef dict _buckets, _witnesses

    cdef int file(self, Timer timer) except -1
    cdef Timer first(self, int64_t by)
    @cython.locals(timer=Timer)
    cdef int take(self, int64_t by, int64_t most, list taken) except -1
    @cython.locals(timer=Timer)
    cdef int _repair(self) except -1
    @cython.locals(top=Timer, bound=int64_t, soonest=int64_t)
    cdef Timer _first(self, int64_t by)
    @cython.locals(word=int64_t)
    cdef int _refile(self, Timer timer) except -1
    @cython.locals(tick=int64_t, distance=int64_t, shelf=int64_t, start=int64_t, bucket=list)
    cdef int _shelve(self, Timer timer) except -1
    cdef int _recall(self, int64_t start) except -1
    @cython.locals(bucket=list, timer=Timer)
    cdef int _pour(self) except -1
    @cython.locals(index=Py_ssize_t, size=Py_ssize_t, shelf=int64_t, start=int64_t, home=list, last=Timer)
    cdef int _remove(self, Timer timer) except -1
    @cython.locals(child=Py_ssize_t, winner=Timer, left=Timer, right=Timer)
    cdef Py_ssize_t _sink_hole(self, Py_ssize_t hole, Py_ssize_t size) except -1
    @cython.locals(key=int64_t, above=Py_ssize_t, parent=Timer)
    cdef int _sift_up(self, Timer timer, Py_ssize_t hole) except -1
