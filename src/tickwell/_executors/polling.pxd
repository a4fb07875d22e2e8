cimport cython
from libc.stdint cimport int64_t

from tickwell._futures.owner cimport Owner
from tickwell._jobs.timer cimport Timer
from tickwell._loop.base_loop cimport BaseLoop

cdef object NEVER
cdef type _ScheduledTask

cdef class PolledTimer:
    cdef Timer _timer
    cdef int64_t _deadline, _sequence

@cython.locals(by=int64_t, polled=PolledTimer)
cdef _poll(BaseLoop loop, now_ns)
cdef BaseLoop _on_loop(Owner owner, str method)
