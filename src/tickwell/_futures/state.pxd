cimport cython
from libc.stdint cimport int64_t

from tickwell._futures cimport callbacks
from tickwell._futures.callbacks cimport Callback, MoreCallbacks
from tickwell._util cimport clock, native
from tickwell._util.atomic cimport Atomic

cdef int64_t CALLBACK, FAILED, NEVER, RUNNING, SUCCEEDED, USED, WAITER, WITHDRAWN
cdef object CoroutineType

cdef class FutureLoop(Atomic):
    cpdef void post(self, message) except *

cdef class FutureState(Atomic):
    @cython.locals(state=int64_t)
    cdef _await_error(self, timeout)
    @cython.locals(ns=int64_t)
    cdef bint _wait(self, timeout) except -1
    @cython.locals(state=int64_t)
    cdef bint _seize(self, int64_t new) noexcept
    cdef bint _ends_in_next_pass(self) except -1
    cdef Callback _when_done(self, fn)
    cdef Callback _add(self, int64_t kind, fn)
    cdef _remove(self, Callback callback)
    @cython.locals(first=Callback)
    cdef MoreCallbacks _more_callbacks(self)
    @cython.locals(first=Callback, more=MoreCallbacks, callback=Callback)
    cdef void _notify(self) except *
    @cython.locals(first=Callback, more=MoreCallbacks)
    cdef list _callbacks(self)
    @cython.locals(callback=Callback)
    cdef int _wake(self, int64_t kind) except -1
    cdef _call(self, str role, fn)
