cimport cython
from libc.stdint cimport int64_t

from tickwell._futures.callbacks cimport Callback
from tickwell._futures.state cimport FutureState
from tickwell._util cimport native

cdef int64_t FAILED, RUNNING, WAITER
cdef object _modules, _GONE

@cython.locals(waiter=Callback)
cpdef bint block(FutureState future, int64_t timeout_ns) except -1

@cython.final
cdef class Awaiter:
    cdef FutureState _future
    cdef Callback _waiter
    cdef object _woken

    @cython.locals(state=int64_t)
    cdef _step(self)
    cpdef close(self)

@cython.locals(awaiter=Awaiter)
cpdef Awaiter suspend(FutureState future)

@cython.final
cdef class _TaskWaker:
    cdef object _woken

cdef _asyncio()
cdef bint _is_done(FutureState future) noexcept
