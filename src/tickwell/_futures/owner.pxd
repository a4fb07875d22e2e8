cimport cython
from libc.stdint cimport int64_t

from tickwell._util cimport native
from tickwell._util.atomic cimport Atomic

cdef int64_t NEVER

cdef class Loop(Atomic):
    cdef readonly object clock, random
    cdef readonly bint is_open, awaits, inline
    cdef public int64_t halt_at, timer_cutoff
    cdef public bint exiting
    cdef readonly dict in_flight, run_of
    cdef readonly list observers
    cdef Atomic _sequence, _completed, _failed, _cancelled, _rejected

    cpdef int64_t now(self) except? -1
    cpdef bint in_loop(self) except -1
    cpdef void post(self, message) except *
    cpdef void accept(self, job) except *
    cdef int update(self, timer, int64_t word) except -1
    cdef int retire(self, Atomic task, int64_t state) except -1

@cython.final
cdef class ScopeState:
    cdef readonly object error_handler
    cdef readonly int flags
    cdef readonly dict members
    cdef public bint closed, gave_up
    cdef readonly list on_empty

    cpdef int discard(self, member) except -1

@cython.final
cdef class Owner:
    cdef readonly Loop loop
    cdef readonly object placement
    cdef readonly ScopeState scope
