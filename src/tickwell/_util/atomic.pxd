from libc.stdint cimport int32_t, int64_t

cdef class Atomic:
    cdef int64_t _value
    cdef readonly object _side
    cdef object _outcome
    cdef int32_t _indexes[2]  # Its index in a loop's registry and in a scope's, plus one.
