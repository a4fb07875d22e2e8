cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.config cimport JobConfig
from tickwell._jobs.timer cimport Timer
from tickwell._loop.base_loop cimport BaseLoop
from tickwell._util cimport native

cdef type _ScheduledTask

cdef class PolledTimer:
    cdef Timer _timer
    cdef int64_t _deadline, _sequence
    cdef unsigned long _thread

@cython.locals(polled=PolledTimer, timer=Timer)
cdef poll(BaseLoop loop, int64_t by)
cdef int require_loop(JobConfig config, str method) except -1
cdef BaseLoop loop_of(JobConfig config)
