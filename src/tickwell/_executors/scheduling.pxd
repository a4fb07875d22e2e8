cimport cython
from libc.stdint cimport int64_t

from tickwell._futures cimport promise
from tickwell._futures.owner cimport Owner
from tickwell._jobs cimport task, timer
from tickwell._jobs.task cimport Task
from tickwell._util cimport clock, native

cdef int64_t ASAP, EXECUTED, ON_LOOP, SUBMITTED
cdef type _Promise, _TaskFuture, _ScheduledFuture

@cython.locals(deadline=int64_t, job=Task)
cdef _after(Owner owner, delay, fn, tuple args, name, context)
cdef _accept(Task job, name)
cdef bint _runs_there(Owner owner, run_on) except -1
