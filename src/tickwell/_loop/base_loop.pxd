cimport cython
from libc.stdint cimport int64_t

from tickwell._futures.owner cimport Loop, Owner
from tickwell._jobs cimport timer as timers
from tickwell._jobs.task cimport Task
from tickwell._jobs.timer cimport Timer
from tickwell._loop.runner cimport Runner
from tickwell._loop.timer_queue cimport TimerQueue
from tickwell._util cimport clock, native
from tickwell._util.atomic cimport Atomic

cdef int64_t ASAP, INTERNAL, NEVER, ON_WALL, ORIGIN_NS, PERIODIC, TIMER, UNFILED
cdef dict running_on

cdef class BaseLoop(Loop):
    cdef readonly object driver, reporter
    cdef readonly Owner owner
    cdef readonly Runner runner
    cdef list _jobs, _internal
    cdef TimerQueue _timers, _wall_timers
    cdef object _executor
    cdef bint _system_clock, _green
    cdef int64_t _wall_offset, _checked_offset

    cpdef int64_t now(self) except? -1
    cpdef bint in_loop(self) except -1
    @cython.locals(task=Task)
    cpdef void accept(self, job) except *
    cdef int retire(self, Atomic task, int64_t state) except -1
    cpdef void post(self, message) except *
    cdef int update(self, timer, int64_t word) except -1
    cpdef int register(self, Task part) except -1
    cdef int _file(self, Timer timer) except -1
    cdef bint _catch_up(self) except -1
    @cython.locals(timer=Timer)
    cdef int _rebuild(self) except -1
    @cython.locals(deadline=int64_t, on_wall=int64_t)
    cpdef int64_t next_deadline(self, int64_t wall_check_ns, bint exact) except? -1
    cdef Timer poll(self, int64_t by)
    @cython.locals(runner=Runner, thread=object)
    cdef int start_here(self, Task task, int64_t word, bint in_loop) except -1
    @cython.locals(moved=bint)
    cdef int _fire(self, Timer timer, int64_t deadline, Runner runner) except -1
