cimport cython
from libc.stdint cimport int64_t

from tickwell._futures cimport promise
from tickwell._jobs cimport task
from tickwell._jobs.config cimport JobConfig
from tickwell._jobs.task cimport Task

cdef int64_t ASAP, EXECUTED, ON_LOOP, SUBMITTED, UNREAD
cdef type _Promise, _TaskFuture

@cython.locals(job=Task)
cdef _start(JobConfig config, int flags, fn, tuple args)
cdef _new_promise(JobConfig config)
