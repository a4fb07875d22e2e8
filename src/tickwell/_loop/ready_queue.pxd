cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.job_loop cimport JobLoop
from tickwell._jobs.task cimport Task
from tickwell._loop.runner cimport Runner

cdef int64_t ASAP, INTERNAL

@cython.final
cdef class ReadyQueue:
    cdef object entries, append, _reporter
    cdef JobLoop _loop
    cdef Runner _runner

    cdef bint take_back(self, message) except -1
    @cython.locals(runner=Runner, forks=int64_t, turn=Py_ssize_t)
    cdef void run(self, Py_ssize_t count) except *
    cdef void empty(self) except *
    cdef void _deliver(self, message) except *
