cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs cimport in_flight
from tickwell._jobs.config cimport JobConfig, Placement
from tickwell._jobs.in_flight cimport TryInFlight
from tickwell._jobs.job_loop cimport JobLoop, RunInFlight
from tickwell._jobs.task cimport Task
from tickwell._util cimport native

cdef int64_t ASAP, INTERNAL, NEVER, ON_LOOP, PERIODIC, UNREAD
cdef object CoroutineType
cdef frozenset PLAIN_TYPES

@cython.final
cdef class Runner(RunInFlight):
    cdef int64_t now, urgent_at, jobs_run, forks, _slow_ns
    cdef readonly Task held
    cdef list urgent, _calling, _raised
    cdef readonly object _spawn
    cdef object _blank, _alarm
    cdef TryInFlight _limit
    cdef bint _is_worker, _is_borrowed

    @cython.locals(placement=Placement, loop=JobLoop)
    cdef void dispatch(self, Task task, int64_t state) except *
    @cython.locals(config=JobConfig, loop=JobLoop, started=int64_t, now=int64_t)
    cdef bint run(self, Task task, int64_t state) except -1
    @cython.locals(limit=TryInFlight, args=tuple)
    cdef _call_with_options(self, Task task, context)
    @cython.locals(limit=TryInFlight)
    cdef int _end_limit(self, value, error) except -1
    @cython.locals(looks=bint)
    cdef bint _is_unfinished(self, Task task, value) except -1
    cdef int _go_on(self, Task task, value, context, int64_t started, int64_t now) except -1
    cdef void yield_gil(self, JobLoop loop) except *
