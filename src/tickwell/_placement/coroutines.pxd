cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.in_flight cimport TryInFlight
from tickwell._jobs.task cimport Task
from tickwell._util cimport native

cdef int64_t PERIODIC, TRIGGERED
cdef object CoroutineType
cdef set _tasks

@cython.final
cdef class CoroutineRun(TryInFlight):
    cdef object _awaitable, _coroutine, _host_task
    cdef bint _suspended, _stopping

    cdef _step(self, thrown)
    cdef int _forget_task(self) except -1

cpdef _end(CoroutineRun run, result)
@cython.locals(run=CoroutineRun)
cpdef spawn(host, Task job, value, context, int64_t started)
