cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.config cimport Placement
from tickwell._jobs.job_loop cimport JobLoop
from tickwell._jobs.task cimport Task
from tickwell._loop.runner cimport Runner
from tickwell._util cimport native

cdef int64_t NEVER, URGENT

cdef class WorkerPool

cdef class WorkQueue(Placement):
    cdef readonly Py_ssize_t limit, taken
    cdef readonly object tasks
    cdef readonly dict workers
    cdef public bint is_watched
    cdef WorkerPool _pool
    cdef WorkQueue _spare

    @cython.locals(task=Task, waiting=dict)
    cpdef bint start(self, job, int64_t state) except -1
    cdef bint can_start(self) except -1

@cython.final
cdef class Worker:
    cdef readonly Py_ssize_t number
    cdef readonly Runner runner
    cdef readonly object wakeup, thread
    cdef readonly WorkQueue queue
    cdef Task job

    @cython.locals(task=Task, runner=Runner, loop=JobLoop)
    cdef void run_job(self) except *

@cython.final
cdef class WorkerPool:
    cdef bint stopped, _cramped
    cdef Py_ssize_t _limit
    cdef object _name, _idle_policy, _on_backlog, _ready, _leaving, _growing, _choosing
    cdef dict _workers, _running
    cdef list _idle

    cdef void offer(self, WorkQueue queue) except *
    cdef int offer_quietly(self, WorkQueue queue) except -1
    cdef void _list(self, WorkQueue queue) except *
    @cython.locals(idle=Worker)
    cdef bint _wake(self) except -1
    cdef bint _is_member(self, Worker worker) except -1
    cdef WorkQueue _wait_for_work(self, Worker worker)
    @cython.locals(queue=WorkQueue)
    cdef bint _choose(self, Worker worker) except -1
    @cython.locals(green=bint, turn=int64_t)
    cdef int _serve(self, Worker worker, WorkQueue queue) except -1
    cdef bint _call_another(self) except -1
    cpdef _work(self, Worker worker)
    cdef void _retire(self, Worker worker) except *
    cdef int _unlist(self, Worker worker) except -1
    cdef int _leave(self, Worker worker) except -1
