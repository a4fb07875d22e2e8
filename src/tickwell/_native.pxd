# The C twins of _native.py, name for name.
from libc.stdint cimport int64_t

from tickwell._atomic cimport Atomic

cdef extern from "Python.h":
    unsigned long thread_id "PyThread_get_thread_ident" ()
    object new_context "PyContext_New" ()

cdef extern from "_native.h":
    int64_t monotonic_ns "tw_monotonic_ns" ()
    int bit_length "tw_bit_length" (int64_t n)
    object capture_context "tw_capture_context" ()
    object call "tw_call" (object context, object fn, tuple args)
    void prefetch "tw_prefetch" (list things, Py_ssize_t start, Py_ssize_t count)
    void hide "tw_hide" (object thing)
    void unhide "tw_unhide" (object thing)
    void fence "tw_fence" ()
    dict tw_fields(object thing)
    int64_t tw_load(int64_t *word)
    int64_t tw_add(int64_t *word, int64_t n)
    bint tw_swap(int64_t *word, int64_t old, int64_t new)

cdef inline void init(Atomic atomic, int64_t value) noexcept:
    atomic._word = value

cdef inline int64_t load(Atomic atomic) noexcept:
    return tw_load(&atomic._word)

cdef inline bint swap(Atomic atomic, int64_t old, int64_t new) noexcept:
    return tw_swap(&atomic._word, old, new)

cdef inline void attach(object thing, object side) except *:
    tw_fields(thing).setdefault("_side", side)

cdef inline Atomic counter():
    return Atomic()

cdef inline int64_t bump(Atomic counter) noexcept:
    return tw_add(&counter._word, 1)

cdef inline int64_t count(Atomic counter) noexcept:
    return load(counter)

cdef inline Atomic tally():
    return Atomic()

cdef inline void enter(Atomic tally, object member) noexcept:
    tw_add(&tally._word, 1)

cdef inline void leave(Atomic tally, object member) noexcept:
    tw_add(&tally._word, -1)

cdef inline int64_t size(Atomic tally) noexcept:
    return load(tally)
