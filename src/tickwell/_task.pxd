cimport cython
from libc.stdint cimport int64_t

from tickwell cimport _native
from tickwell._completion cimport Completion, Owner

cdef int64_t ASAP, CANCELLED, RUNNING, TIMED

cpdef str name_of(fn)

cdef class Task(Completion):
    cdef public object _fn, _context
    cdef public tuple _args
    cdef public str _name

    cdef void _bind(self, Owner owner, int64_t word, int traits, fn, tuple args) noexcept
    cdef int _drop(self, bint counts) except -1
    cdef int _finish(self, int64_t state, value) except -1

@cython.locals(task=Task)
cpdef Task new_task(type cls, Owner owner, int traits, fn, tuple args)
