cimport cython
from libc.stdint cimport int64_t

from tickwell._futures.callbacks cimport Callback
from tickwell._futures.state cimport FutureState
from tickwell._util cimport clock, native

cdef int64_t FAILED, RUNNING, WAITER

@cython.locals(deadline=int64_t, waiter=Callback)
cpdef bint block(FutureState future, int64_t timeout_ns) except -1
cdef bint _is_done(FutureState future) noexcept

@cython.final
cdef class TaskWaker:
    cdef readonly object woken
    cdef object _loop, _running_loop

cdef Callback _watch(FutureState future, TaskWaker waker)
cdef int _unwatch(FutureState future, Callback waiter) except -1
cdef bint _is_cancelled(FutureState future) noexcept
