cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs cimport timer
from tickwell._jobs.config cimport JobConfig
from tickwell._jobs.job_loop cimport JobLoop, RunInFlight
from tickwell._jobs.task cimport Task
from tickwell._jobs.timer cimport Timer
from tickwell._util cimport clock, native

cdef int64_t ASAP, FAILED, INTERNAL, NEVER, RUNNING, SUCCEEDED, TRIGGERED, WITHDRAWN
cdef frozenset PLAIN_TYPES

@cython.locals(config=JobConfig)
cdef bint succeed_quickly(Task task, value, int64_t started, int64_t now) except -1

cdef class TryInFlight(RunInFlight):
    cdef public Task task
    cdef public int64_t started
    cdef int64_t _deadline
    cdef Timer _alarm
    cdef object _returned

    cpdef void enter(self, Task task, int64_t now) except *
    @cython.locals(task=Task)
    cpdef bint start(self, int64_t now) except -1
    @cython.locals(task=Task, alarm=Timer)
    cpdef void arm(self) except *
    @cython.locals(task=Task, loop=JobLoop)
    cpdef void end(self, value, error, bint abort=*) except *
    @cython.locals(now=int64_t, is_plain=bint)
    cdef void _end_in_time(self, Task task, value, error, bint abort) except *
