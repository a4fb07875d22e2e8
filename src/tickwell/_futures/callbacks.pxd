cimport cython
from libc.stdint cimport int64_t

from tickwell._util cimport native
from tickwell._util.atomic cimport Atomic

cdef int64_t LISTENER, USED
cdef type _Callback

@cython.final
cdef class Callback(Atomic):
    cdef object fn

    @cython.locals(kind=int64_t)
    cdef take(self)
    cdef peek(self, int64_t kind)

@cython.locals(callback=Callback)
cdef Callback new_callback(int64_t kind, fn)

@cython.final
cdef class MoreCallbacks:
    cdef dict callbacks, listeners, _by_hash
    cdef readonly dict views

    cdef int add_listener(self, fn) except -1
    cdef void remove_listener(self, fn) except *
    cdef bint _remove_if_equal(self, Callback listener, fn) except -1
    cdef take_listener(self, Callback listener)
