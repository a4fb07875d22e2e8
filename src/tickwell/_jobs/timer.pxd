cimport cython
from libc.stdint cimport int32_t, int64_t

from tickwell._futures.owner cimport Owner
from tickwell._jobs cimport task
from tickwell._jobs.task cimport Task
from tickwell._util cimport clock, native

cdef int64_t ASAP, NEVER, ON_WALL, ORPHANED, PERIODIC, RUNNING, TAKEN, TIMER, UNSEEN

cdef class Timer(Task):
    cdef int64_t _deadline, _sequence, _filed_deadline, _filed_sequence
    cdef int32_t _slot, _index

    @cython.locals(word=int64_t)
    cdef int _update(self) except -1
    cdef bint _begin(self, int64_t word, int64_t now) except -1
    cdef int _release(self, int64_t now) except -1

@cython.locals(timer=Timer)
cpdef Timer new_timer(type cls, Owner owner, int64_t deadline, int flags, fn, tuple args)
