from libc.stdint cimport int64_t

cdef class Atomic:
    cdef int64_t _word
