cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs cimport config as configs, task as tasks
from tickwell._jobs.config cimport JobConfig
from tickwell._jobs.job_loop cimport JobLoop
from tickwell._jobs.task cimport Task
from tickwell._jobs.timer cimport Timer
from tickwell._loop.runner cimport Runner
from tickwell._loop.timer_queue cimport TimerQueue
from tickwell._util cimport clock, native

cdef int64_t ALARM, ASAP, NEVER, ON_WALL, ORIGIN_NS, UNQUEUED
cdef dict running_on

cdef class BaseLoop(JobLoop):
    cdef readonly JobConfig config
    cdef readonly Runner runner
    cdef unsigned long poller
    cdef list _jobs, _internal
    cdef TimerQueue _timers, _wall_timers
    cdef bint _system_clock, _green
    cdef int64_t _wall_offset, _checked_offset

    cpdef int64_t now(self) except? -1
    @cython.locals(task=Task)
    cpdef void register(self, part) except *
    cdef TimerQueue _queue_of(self, Timer timer)
    cdef bint _catch_up(self) except -1
    cdef int _rebuild(self) except -1
    @cython.locals(deadline=int64_t, on_wall=int64_t)
    cpdef int64_t next_deadline(self, int64_t wall_check_ns, bint exact) except? -1
    cdef Timer poll(self, int64_t by)
    @cython.locals(due=list)
    cdef int64_t run_timers(self, int64_t by) except -1
    cdef int _take_due(self, int64_t by, list due) except -1
    @cython.locals(runner=Runner, thread=object, before=int64_t)
    cdef int64_t start_here(self, list timers, Task task, int64_t state, bint in_loop) except -1
    @cython.locals(timer=Timer, forks=int64_t, last=Py_ssize_t)
    cdef void _fire_all(self, list due, Runner runner) except *
    @cython.locals(moved=bint)
    cdef int _fire(self, Timer timer, int64_t deadline, Runner runner) except -1
