cimport cython
from libc.stdint cimport int64_t

from tickwell cimport _native, _task, _time
from tickwell._completion cimport Owner
from tickwell._ledger cimport Ledger
from tickwell._queue cimport DeadlineQueue
from tickwell._runner cimport Runner
from tickwell._task cimport Task
from tickwell._timer cimport Timer

cdef int64_t ASAP, CHORE, ELSEWHERE, NEVER, ON_WALL, ORIGIN_NS, RUNNING, UNFILED
cdef object get_asyncgen_hooks

cdef class Timetable(Owner):
    cdef readonly Ledger ledger
    cdef readonly object dispatch
    cdef public int default_place
    cdef public unsigned long thread
    cdef public object ask_in_loop, random
    cdef readonly list host_mark
    cdef readonly dict repeating
    cdef readonly set polled
    cdef readonly DeadlineQueue timers, calendar
    cdef dict _witnesses
    cdef object _execute
    cdef bint _system_clock
    cdef int64_t _wall_offset

    cpdef int64_t now(self) except? -1
    cpdef bint in_loop(self) except -1
    cpdef int equip(self, Task task, name, run_on, context) except -1
    cdef int add_task(self, Task task) except -1
    cdef int add_timer(self, Timer timer) except -1
    cpdef void arm(self, Timer timer) except *
    cpdef int changed(self, timer) except -1
    cdef int retire(self, task, bint cancelled) except -1
    cdef DeadlineQueue queue_of(self, Timer timer)
    cpdef bint catch_up(self) except -1
    @cython.locals(first=Timer, deadline=int64_t)
    cpdef int64_t next_deadline(self, int64_t wall_check_ns) except? -1
    @cython.locals(deadline=int64_t)
    cdef void fire(self, Timer timer, Runner runner) except *
