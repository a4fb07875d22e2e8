cimport cython
from libc.stdint cimport int64_t

from tickwell._futures cimport promise
from tickwell._futures.owner cimport Owner
from tickwell._jobs cimport task, timer
from tickwell._util cimport clock

cdef int64_t ASAP, EXECUTED, ON_LOOP, SUBMITTED
cdef type _Promise, _TaskFuture, _ScheduledFuture

@cython.locals(stays=bint)
cdef Owner _with_options(Owner owner, run_on, timeout, retry)
