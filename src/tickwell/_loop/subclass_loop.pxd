cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.task cimport Task
from tickwell._jobs.timer cimport Timer
from tickwell._loop.base_loop cimport BaseLoop
from tickwell._loop.timer_queue cimport TimerQueue
from tickwell._util cimport native

cdef int64_t ASAP, INTERNAL, NEVER

cdef class SubclassLoop(BaseLoop):
    cdef object _host

    cpdef bint in_loop(self) except -1
    @cython.locals(task=Task)
    cpdef void accept(self, job) except *
    @cython.locals(task=Task)
    cdef int retire(self, job, int64_t state) except -1
    cpdef void post(self, message) except *
    cdef int update(self, timer, int64_t state) except -1
    @cython.locals(queue=TimerQueue)
    cdef int _queue(self, Timer timer) except -1
