cimport cython
from libc.stdint cimport int32_t, int64_t

from tickwell cimport _native
from tickwell._atomic cimport Atomic

cdef int64_t ASAP, CANCELLED, FAILED, NEVER, RUNNING

cdef class Owner:
    cdef readonly object clock
    cdef Atomic ranks
    cdef public bint closing, frozen
    cdef public int64_t halt_at
    cdef public object wait

    cpdef int64_t now(self) except? -1
    cpdef bint in_loop(self) except -1
    cpdef int changed(self, timer) except -1
    cdef int retire(self, task, bint cancelled) except -1

cdef class Completion(Atomic):
    cdef readonly Owner _owner
    cdef readonly object _value
    cdef char _watched
    # Task's and Timer's small fields sit in the padding here, which saves 16 bytes a timer.
    cdef public unsigned char _traits
    cdef signed char _counted, _shelf
    cdef int32_t _index

    @cython.locals(word=int64_t)
    cdef bint _seize(self, int64_t state) noexcept
    cdef int _publish(self, int64_t state, value) except -1
