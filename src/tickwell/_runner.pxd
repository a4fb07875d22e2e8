cimport cython
from libc.stdint cimport int64_t

from tickwell cimport _native
from tickwell._completion cimport Owner
from tickwell._ledger cimport Ledger
from tickwell._task cimport Task

cdef int64_t ASAP, CHORE, ELSEWHERE, LAP, NEVER, ON_WORKER, RUNNING, SUCCEEDED
cdef object CoroutineType

cdef class Runner:
    cdef readonly Owner owner
    cdef public bint borrowed
    cdef public int64_t slow_ns, now, jobs_run
    cdef public unsigned long thread
    cdef Ledger _ledger
    cdef object _dispatch, _blank
    cdef bint _is_worker
    cdef list _current

    cdef bint run(self, Task task, int64_t word) except -1
    @cython.locals(started=int64_t, took=int64_t)
    cdef void _call(self, Task task) except *
    cdef bint _do_chore(self, Task chore, int64_t word) except -1
