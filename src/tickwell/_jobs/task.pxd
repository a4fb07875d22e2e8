cimport cython
from libc.stdint cimport int64_t

from tickwell._futures.owner cimport Owner
from tickwell._futures.state cimport FutureState
from tickwell._util cimport native

cdef int64_t CANCELLED, CLOSED, FAILED, RUNNING, SUBMITTED, SUCCEEDED, WITHDRAWN
cdef object CoroutineType

cpdef str name_of(fn)

cdef class Task(FutureState):
    cdef public object _fn, _context
    cdef public tuple _args
    cdef public str _name

    cdef bint _cancel(self, int64_t state) except -1
    @cython.locals(word=int64_t)
    cdef int _update(self) except -1
    cdef int _retire(self, int64_t state) except -1
    cdef int _drop_call(self) except -1
    cdef int _complete(self, int64_t state, value) except -1
    cdef bint _reserve(self) except -1
    cdef bint _begin(self, int64_t word, int64_t now) except -1
    cdef int _succeed(self, value, int64_t started, int64_t now) except -1
    cdef int _release(self, int64_t now) except -1

cdef class Subtask(Task):
    cpdef bint _reserve(self) except -1
    cpdef bint _begin(self, int64_t word, int64_t now) except -1
    cdef int _release(self, int64_t now) except -1
    cdef int _succeed(self, value, int64_t started, int64_t now) except -1

@cython.locals(task=Task)
cpdef Task new_task(type cls, Owner owner, int64_t word, int flags, fn, tuple args)
cpdef int equip(Task job, name, context) except -1
cpdef bint copy_call(Task source, Task target) except -1
cpdef bint begin(Task job, int64_t word, int64_t now) except -1
cpdef int release(Task job) except -1
