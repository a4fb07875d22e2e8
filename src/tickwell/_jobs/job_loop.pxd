from libc.stdint cimport int64_t

from tickwell._futures.state cimport FutureLoop
from tickwell._util cimport native
from tickwell._util.atomic cimport Atomic

cdef int64_t NEVER

cdef class Recorder:
    cpdef record(self, str name, bint recurring, int64_t lateness_ns, int64_t duration_ns,
                 int64_t finished_ns, bint ok)

cdef class RunInFlight(Atomic):
    cdef public object thread

cdef class JobLoop(FutureLoop):
    cdef readonly object clock, random, reporter
    cdef readonly bint is_open, awaits, inline
    cdef public int64_t halt_at, timer_cutoff
    cdef public bint exiting, is_behind
    cdef readonly dict waiting, in_flight, next_try, run_of
    cdef readonly list observers, recorders
    cdef Atomic _sequence, _completed, _failed, _cancelled, _rejected

    cpdef bint is_idle(self) except -1
    cpdef void remove_run(self, RunInFlight run) except *
    cpdef int64_t now(self) except? -1
    cpdef bint in_loop(self) except -1
    cpdef void accept(self, job) except *
    cpdef void register(self, part) except *
    cdef int update(self, timer, int64_t state) except -1
    cdef int retire(self, job, int64_t state) except -1
