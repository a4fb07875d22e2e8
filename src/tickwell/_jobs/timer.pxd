cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs cimport config as configs, task
from tickwell._jobs.config cimport JobConfig
from tickwell._jobs.job_loop cimport JobLoop
from tickwell._jobs.task cimport Task
from tickwell._util cimport clock, native

cdef int64_t ALARM, ASAP, INTERNAL, NEVER, ON_WALL, ORPHANED, PERIODIC, RUNNING, TAKEN, TIMER
cdef int64_t UNSEEN
cdef type _ScheduledFuture

cdef class Timer(Task):
    cdef int64_t _deadline, _sequence, _queued_deadline, _queued_sequence

    @cython.locals(old=int64_t)
    cdef bint _move(self, int64_t deadline) except -1
    @cython.locals(state=int64_t)
    cdef int _update(self) except -1
    cdef bint _begin(self, int64_t state, int64_t now) except -1
    cdef int _release(self, int64_t now) except -1
    cdef int64_t _lateness(self, int64_t started) except -2

@cython.locals(timer=Timer)
cpdef Timer new_timer(type cls, JobConfig config, int64_t deadline, int flags, fn, tuple args)
@cython.locals(alarm=Timer)
cpdef Timer call_at(JobLoop loop, int64_t deadline, message)
