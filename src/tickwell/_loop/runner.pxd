cimport cython
from libc.stdint cimport int64_t

from tickwell._futures.owner cimport Loop
from tickwell._jobs.task cimport Task
from tickwell._util cimport native

cdef int64_t ASAP, INTERNAL, NEVER, ON_LOOP, PERIODIC
cdef object CoroutineType

@cython.final
cdef class Runner:
    cdef int64_t now, jobs_run, forks, _slow_ns, _word
    cdef public object thread
    cdef readonly Task held
    cdef Loop _loop
    cdef object _driver, _reporter, _blank
    cdef bint _borrowed, _awaits
    cdef list _calling, _raised

    @cython.locals(stays=bint)
    cdef int dispatch(self, Task task, int64_t word) except -1
    cdef int _hand_over(self, Task task, int64_t word) except -1
    cdef void yield_gil(self) except *
    @cython.locals(started=int64_t, now=int64_t)
    cdef bint _run(self, Task task, int64_t word) except -1
