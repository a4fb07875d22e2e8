cimport cython
from libc.stdint cimport int64_t

from tickwell._futures.state cimport FutureLoop, FutureState
from tickwell._util cimport native

cdef int64_t ASAP, CANCELLED, FAILED, RUNNING, SUCCEEDED, UNCANCELLABLE

cdef class PromiseState(FutureState):
    cdef FutureLoop _loop

    @cython.locals(won=bint)
    cdef bint _complete(self, int64_t state, value) except -1

@cython.locals(promise=PromiseState)
cpdef PromiseState new_promise(type cls, FutureLoop loop)
