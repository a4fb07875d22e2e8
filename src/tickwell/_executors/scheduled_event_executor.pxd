cimport cython
from libc.stdint cimport int64_t

from tickwell._executors cimport job_options, scheduled_task
from tickwell._jobs cimport task, timer
from tickwell._jobs.config cimport JobConfig
from tickwell._loop.base_loop cimport BaseLoop
from tickwell._util cimport clock, native

cdef int64_t NEVER
cdef object _NEVER
cdef type _ScheduledFuture

@cython.locals(by=int64_t, loop=BaseLoop)
cdef _poll(JobConfig config, now_ns)
cdef BaseLoop _on_loop(JobConfig config, str method)
