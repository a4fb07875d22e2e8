cimport cython
from libc.stdint cimport int64_t

from tickwell._futures.owner cimport Owner
from tickwell._jobs.timer cimport Timer
from tickwell._loop.base_loop cimport BaseLoop
from tickwell._util cimport native

cdef int64_t NEVER
cdef object _NEVER
cdef type _ScheduledTask

cdef class PolledTimer:
    cdef Timer _timer
    cdef int64_t _deadline, _sequence
    cdef unsigned long _thread

@cython.locals(by=int64_t, polled=PolledTimer)
cdef _poll(BaseLoop loop, now_ns)
cdef BaseLoop _on_loop(Owner owner, str method)
cdef BaseLoop _loop_of(Owner owner)
