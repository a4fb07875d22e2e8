cimport cython
from libc.stdint cimport int64_t

from tickwell._futures.callbacks cimport Callback
from tickwell._futures.state cimport FutureState
from tickwell._util cimport native

cdef int64_t FAILED, RUNNING, WAITER
cdef object _GONE
cdef list _running_loop

@cython.locals(waiter=Callback)
cpdef bint block(FutureState future, int64_t timeout_ns) except -1

@cython.final
cdef class _TaskWaker:
    cdef object _loop, _woken

    cpdef blocking_future(self)

cdef Callback _watch(FutureState future, _TaskWaker waker)
cdef int _unwatch(FutureState future, Callback waiter) except -1
@cython.locals(state=int64_t)
cdef _outcome(FutureState future)
cdef bint _is_done(FutureState future) noexcept
cdef bint _ends_in_next_pass(FutureState future) except -1
