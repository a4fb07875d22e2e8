cimport cython
from libc.stdint cimport int64_t

from tickwell._jobs.job_loop cimport Recorder
from tickwell._util cimport native
from tickwell._util.atomic cimport Atomic

cdef tuple _BOUNDS_NS
cdef int64_t _CARRY_NS

@cython.final
cdef class Histogram:
    cdef list _counts
    cdef Atomic _carries, _sum_ns

    @cython.locals(index=Py_ssize_t, bound=int64_t, old=int64_t, total=int64_t)
    cdef int observe(self, int64_t ns) except -1

@cython.final
cdef class Series:
    cdef readonly str label
    cdef readonly Histogram lateness, duration
    cdef readonly int64_t succeeded_at_ns
    cdef Atomic _good, _bad

cdef class CellRecorder(Recorder):
    cdef object _find, _clock
    cdef dict _recurring, _one_shots

    @cython.locals(known=dict, series=Series)
    cpdef record(self, str name, bint recurring, int64_t lateness_ns, int64_t duration_ns,
                 int64_t finished_ns, bint ok)
