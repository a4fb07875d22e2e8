cimport cython
from libc.stdint cimport int64_t

from tickwell cimport _native
from tickwell._inbox cimport TimerInbox
from tickwell._runner cimport Runner
from tickwell._task cimport Task
from tickwell._timer cimport Timer
from tickwell._timetable cimport Timetable

cdef int64_t ASAP, CHORE, EXECUTED, NEVER, ON_WALL, ON_WORKER, RUNNING, UNSEEN
cdef int64_t _AHEAD, _BREATH

cdef class Engine(Timetable):
    cdef readonly Runner runner
    cdef public int64_t max_pending, wake_at, sleeps, woken_from, alarm
    cdef public object wake, gate
    cdef public bint guarded, rooted, terminated
    cdef readonly bint passing
    cdef object _tasks, _send_task
    cdef TimerInbox _inbox
    cdef list _due
    cdef int64_t _forks

    cdef int add_task(self, Task task) except -1
    cdef int add_timer(self, Timer timer) except -1
    cdef int _admit(self, Task task) except -1
    @cython.locals(deadline=int64_t)
    cpdef void arm(self, Timer timer) except *
    @cython.locals(known=Timer)
    cpdef int changed(self, timer) except -1
    cdef int _rouse(self) except -1
    @cython.locals(job=Task)
    cdef int retire(self, task, bint cancelled) except -1
    cpdef bint catch_up(self) except -1
    cdef int _collect(self, int64_t now) except -1
    @cython.locals(turn=Py_ssize_t)
    cdef void _run_ready(self, Py_ssize_t ready) except *
    cdef int _breathe(self) except -1
    cpdef int recount(self, Task job) except -1
