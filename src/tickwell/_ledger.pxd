from tickwell cimport _native
from tickwell._atomic cimport Atomic

cdef class Ledger:
    cdef readonly list observers
    cdef Atomic pending, completed, failed, cancelled, rejected
