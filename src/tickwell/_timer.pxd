cimport cython
from libc.stdint cimport int64_t

from tickwell cimport _native, _time
from tickwell._completion cimport Owner
from tickwell._task cimport Task

cdef int64_t CANCELLED, ON_WALL, RUNNING, TIMED, UNFILED, UNSEEN

cdef class Timer(Task):
    cdef readonly int64_t _deadline, _key, _order, _rank

@cython.locals(timer=Timer)
cpdef Timer new_timer(type cls, Owner owner, int64_t deadline, int traits, fn, tuple args)
