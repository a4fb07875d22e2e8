cimport cython
from libc.stdint cimport int8_t, int64_t

from tickwell._jobs cimport timer
from tickwell._jobs.config cimport JobConfig
from tickwell._jobs.job_loop cimport JobLoop
from tickwell._jobs.timer cimport Timer
from tickwell._util cimport clock, native

cdef int64_t ASAP, BURST, CANCELLED, FAILED, FIXED_DELAY, JOINER, NEVER, PAUSED, PERIODIC, RUNNING
cdef int64_t SKIP, SUCCEEDED, TAKEN, UNREAD

cdef class PeriodicTask(Timer):
    cdef public int8_t _policy, _busy, _active, _stop_on_error, _survive_fork
    cdef int8_t _uncounted, _over, _failed
    cdef public int64_t _period, _times_left, _started
    cdef readonly int64_t _run_deadline, _runs, _failures, _skipped, _skipped_before, _last_success
    cdef int64_t _tick
    cdef public object _jitter, _cron, _extras
    cdef object _alarm
    cdef object _last_error

    cdef bint _cancel(self, int64_t state) except -1
    @cython.locals(loop=JobLoop, state=int64_t)
    cdef int _update(self) except -1
    cdef bint _reserve(self) except -1
    cdef bint _begin(self, int64_t state, int64_t now) except -1
    cdef int _succeed(self, value, int64_t now) except -1
    cdef int64_t _lateness(self, int64_t started) except -2
    cdef int _count(self, error, int64_t now, bint scheduled) except -1
    @cython.locals(ended=bint)
    cdef int _release(self, int64_t now) except -1
    @cython.locals(deadline=int64_t)
    cdef int _rearm(self, int64_t now) except -1
    @cython.locals(period=int64_t, tick=int64_t)
    cdef int64_t _next_tick(self, int64_t now) except? -1
    cdef int64_t _behind(self, int64_t now) noexcept
    @cython.locals(behind=int64_t)
    cdef int64_t _missed(self, int64_t now) except -1
    cdef void _add_skipped(self, int64_t missed) noexcept
    @cython.locals(state=int64_t)
    cdef bint _end(self) except -1

@cython.locals(job=PeriodicTask)
cpdef PeriodicTask new_periodic(type cls, JobConfig config, int64_t deadline, int flags, fn, tuple args)
