cimport cython
from libc.stdint cimport int16_t, int32_t, int64_t, uint16_t

from tickwell._futures.state cimport FutureState
from tickwell._jobs.config cimport JobConfig, ScopeState
from tickwell._jobs.job_loop cimport JobLoop, Recorder
from tickwell._util cimport native

cdef int64_t ASAP, CANCELLED, CLOSED, FAILED, NEVER, NO_MORE_TRIES, PERIODIC, RUNNING
cdef int64_t SUBMITTED, SUCCEEDED, TRIGGERED, WITHDRAWN

cdef class Task(FutureState):
    cdef readonly JobConfig _config
    cdef public object _fn, _context
    cdef public tuple _args
    cdef public str _name
    cdef public uint16_t _flags
    cdef int16_t _bucket  # These two are Timer's. They fit in the padding here.
    cdef int32_t _index

    cdef bint _cancel(self, int64_t state) except -1
    @cython.locals(state=int64_t)
    cdef int _update(self) except -1
    cdef int _retire(self, int64_t state) except -1
    cdef int _drop_call(self) except -1
    cdef int _complete(self, int64_t state, value) except -1
    @cython.locals(loop=JobLoop)
    cdef bint _ends_in_next_pass(self) except -1
    cdef bint _reserve(self) except -1
    cdef bint _begin(self, int64_t state, int64_t now) except -1
    cdef int _succeed(self, value, int64_t now) except -1
    cdef int _release(self, int64_t now) except -1
    cdef int64_t _lateness(self, int64_t started) except -2
    @cython.locals(recorder=Recorder, recurring=bint, lateness=int64_t)
    cdef int _measure(self, int64_t started, int64_t now, bint ok) except -1
    cdef bint _is_part_of_a_job(self) noexcept

cdef class Subtask(Task):
    cpdef bint _reserve(self) except -1
    cpdef bint _begin(self, int64_t state, int64_t now) except -1
    cdef int _release(self, int64_t now) except -1
    cdef bint _is_part_of_a_job(self) noexcept

cdef class HelperCall:
    pass

@cython.locals(task=Task)
cpdef Task new_task(type cls, JobConfig config, int64_t state, int flags, fn, tuple args)
cpdef str name_of(fn)
cpdef int equip(Task job, name, context) except -1
cpdef call_of(Task task)
cpdef int copy_call(Task source, Task target) except -1
cpdef bint begin(Task job, int64_t state, int64_t now) except -1
