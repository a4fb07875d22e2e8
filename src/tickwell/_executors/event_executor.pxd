from libc.stdint cimport int64_t

from tickwell._futures cimport promise
from tickwell._jobs cimport task
from tickwell._jobs.config cimport JobConfig

cdef int64_t ASAP, EXECUTED, ON_LOOP, SUBMITTED, UNREAD
cdef type _Promise, _TaskFuture

cdef _new_promise(JobConfig config)
