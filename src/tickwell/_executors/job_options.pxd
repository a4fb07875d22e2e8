cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs cimport config as configs
from tickwell._jobs.config cimport JobConfig, Placement
from tickwell._util cimport clock

cdef int64_t NEVER
cdef object _RetryPolicy

@cython.locals(stays=bint, placement=Placement, timeout_ns=int64_t)
cpdef JobConfig configure(JobConfig base, run_on, timeout, retry)
cpdef check_retry(retry)
cpdef Placement placement_on(target)
@cython.locals(placement=Placement)
cdef Placement _placement_for(JobConfig base, run_on)
@cython.locals(ns=int64_t)
cdef int64_t _timeout_ns(timeout) except -1
