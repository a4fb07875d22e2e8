cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.config cimport Placement, ScopeState
from tickwell._jobs.task cimport Task
from tickwell._jobs.timer cimport Timer
from tickwell._loop.base_loop cimport BaseLoop
from tickwell._loop.inbox cimport TimerInbox
from tickwell._loop.ready_queue cimport ReadyQueue
from tickwell._loop.runner cimport Runner
from tickwell._loop.timer_queue cimport TimerQueue
from tickwell._util cimport native

cdef int64_t ASAP, EXECUTED, FAILED, INTERNAL, NEVER, ON_LOOP, ON_WALL, OPEN, TERMINATED
cdef int64_t MOST_BACKLOG, TIMER, UNSEEN, URGENT, WITHDRAWN
cdef dict running_on

cdef class EventLoop(BaseLoop):
    cdef object __weakref__
    cdef public int64_t wake_at, sleeps, woken_from
    cdef public bint started, wake_when_idle
    cdef readonly bint passing
    cdef readonly object driver, shutdown, exit
    cdef public Py_ssize_t host_hook
    cdef object _fault
    cdef ReadyQueue _ready
    cdef TimerInbox _inbox
    cdef list _due
    cdef unsigned long _thread
    cdef int64_t _max_pending
    cdef bint _owns_thread, _binds_thread

    cpdef bint in_loop(self) except -1
    @cython.locals(task=Task, timer=Timer, scope=ScopeState)
    cpdef void accept(self, job) except *
    @cython.locals(placement=Placement)
    cdef bint _offer(self, Task task) except -1
    @cython.locals(queue=TimerQueue, may_sleep=bint)
    cdef int _arm(self, Timer timer, int64_t deadline) except -1
    @cython.locals(known=Timer, queue=TimerQueue)
    cdef int update(self, timer, int64_t state) except -1
    @cython.locals(task=Task)
    cdef int retire(self, job, int64_t state) except -1
    cpdef void post(self, message) except *
    @cython.locals(asleep=bint)
    cdef int _rouse(self) except -1
    cdef bint _catch_up(self) except -1
    @cython.locals(runner=Runner, before=int64_t, thread=object)
    cpdef int64_t run_once(self, bint awake) except -1
    @cython.locals(due=list, runner=Runner, count=Py_ssize_t)
    cdef void _run_pass(self) except *
    cpdef int64_t plan_sleep(self, bint exact, int64_t wall_check_ns) except -1
    @cython.locals(deadline=int64_t, now=int64_t)
    cdef int64_t _plan_sleep(self, bint exact, int64_t wall_check_ns) except -1
