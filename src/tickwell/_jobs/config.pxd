cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.job_loop cimport JobLoop
from tickwell._util cimport native
from tickwell._util.atomic cimport Atomic

cdef int64_t NEVER

cdef class Placement:
    cdef readonly bint from_any_thread, awaits

    cpdef bint start(self, job, int64_t state) except -1

@cython.final
cdef class ScopeState:
    cdef readonly str name
    cdef readonly object error_handler, around
    cdef readonly list observers, on_empty
    cdef readonly int flags
    cdef public object share
    cdef public bint closed, gave_up
    cdef list _members

    cpdef void add(self, Atomic member) except *
    cpdef void discard(self, Atomic member) except *

@cython.final
cdef class JobConfig:
    cdef readonly JobLoop loop
    cdef readonly Placement placement
    cdef readonly ScopeState scope
    cdef readonly bint around
    cdef readonly int64_t timeout_ns
    cdef readonly object retry

@cython.locals(config=JobConfig)
cpdef JobConfig new_config(
    JobLoop loop, Placement placement, ScopeState scope=*, int64_t timeout_ns=*, retry=*
)
