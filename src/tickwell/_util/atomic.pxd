from libc.stdint cimport int32_t, int64_t, uint16_t

cdef class Atomic:
    cdef int64_t _word
    cdef readonly object _side
    cdef object _outcome
    cdef int32_t _registered_at  # Its index in a registry, plus one.
    cdef readonly uint16_t _flags  # Task's. It fits in the padding here.
