cimport cython
from libc.stdint cimport int64_t

from tickwell._loop.event_loop cimport EventLoop
from tickwell._util cimport native

cdef int64_t NEVER, _DAY_MS
cdef object _current_task, _next

@cython.final
cdef class HostPasses:
    cdef public unsigned long thread
    cdef object _host, _call_soon, _on_closed, _context, _timer, _soon, _on_timer
    cdef int64_t _wall_check_ns, _timer_is_for

    @cython.locals(sleep=int64_t)
    cpdef void wake(self, EventLoop loop) except *
    @cython.locals(sleep_ns=int64_t)
    cdef void _make_pass(self, EventLoop loop, bint on_timer) except *
    cdef void _arm(self, EventLoop loop, int64_t sleep_ns) except *
