cimport cython
from libc.stdint cimport int64_t

from tickwell._futures.callbacks cimport Callback
from tickwell._futures.state cimport FutureState
from tickwell._jobs.task cimport HelperCall, Task
from tickwell._util cimport clock, native

cdef int64_t RUNNING, SUCCEEDED

@cython.final
cdef class TimeLimit(HelperCall):
    cdef object _source, _promise, _delay, _timer
    cdef Callback _on_source, _on_promise, _on_timer
    cdef bint _expired

    cdef int start(self, executor, source, promise, delay) except -1
    cdef int _follow(self, ended) except -1
    cdef int _expire(self) except -1
    cdef int _leave_source(self) except -1

@cython.locals(ours=FutureState)
cdef Callback _when_done(future, fn)
cdef bint _is_done(future) except -1
@cython.locals(time_limit=TimeLimit)
cpdef limit(executor, future, delay)
