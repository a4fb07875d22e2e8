# The C twins of native.py, name for name.
from libc.stdint cimport int32_t, int64_t

from tickwell._util.atomic cimport Atomic

cdef extern from "Python.h":
    object new_context "PyContext_New" ()
    Py_ssize_t size "PyList_GET_SIZE" (object registry)

cdef extern from "native_types.h":
    void recycle "tw_recycle" (object cls)
    object wrap_method "tw_wrap_method" (object method, object explain, object home)

cdef extern from "native.h":
    unsigned long thread_id "tw_thread_id" ()
    object thread_key "tw_thread_key" ()
    int64_t monotonic_ns "tw_monotonic_ns" ()
    int bit_length "tw_bit_length" (int64_t n)
    object capture_context "tw_capture_context" ()
    object qualname "tw_qualname" (object fn)
    bint is_async "tw_is_async" (object fn)
    object call "tw_call" (object context, object fn, tuple args, list raised)
    tuple resume "tw_resume" (object coroutine, object thrown)
    Py_ssize_t asyncgen_hook "tw_asyncgen_hook" ()
    list new_list "tw_new_list" ()
    int append "tw_append" (list things, object thing) except -1
    object pop "tw_pop" (list things)
    void prefetch "tw_prefetch" (list things, Py_ssize_t start, Py_ssize_t count)
    void hide "tw_hide" (object thing)
    void unhide "tw_unhide" (object thing)
    bint is_hidden "tw_is_hidden" (object thing)
    void lock "tw_lock" (object thing)
    void unlock "tw_unlock" (object thing)
    void fence "tw_fence" ()
    int64_t tw_load(int64_t *value)
    int64_t tw_add(int64_t *value, int64_t n)
    bint tw_swap(int64_t *value, int64_t old, int64_t new)
    int tw_enter(object registry, object member, int32_t *index) except -1
    bint tw_leave(object registry, object member, int32_t *index)
    list members "tw_members" (object registry)

cdef inline void init(Atomic atomic, int64_t value) noexcept:
    atomic._value = value

cdef inline int64_t load(Atomic atomic) noexcept:
    return tw_load(&atomic._value)

cdef inline bint swap(Atomic atomic, int64_t old, int64_t new) noexcept:
    return tw_swap(&atomic._value, old, new)

cdef inline bint complete(Atomic atomic, int64_t old, int64_t new, object value) noexcept:
    cdef bint won = False
    lock(atomic)
    if load(atomic) == old:
        atomic._outcome = value  # Nobody reads it until the value says so.
        won = swap(atomic, old, new)
        if not won:
            atomic._outcome = None
    unlock(atomic)
    return won

cdef inline object outcome(Atomic atomic):
    return atomic._outcome

cdef inline object attach(Atomic atomic, object value):
    lock(atomic)
    if atomic._side is None:
        atomic._side = value
    unlock(atomic)
    return atomic._side

cdef inline Atomic counter():
    return Atomic()

cdef inline int64_t bump(Atomic counter) noexcept:
    return tw_add(&counter._value, 1)

cdef inline int64_t count(Atomic counter) noexcept:
    return load(counter)

cdef inline list registry():
    return []

cdef inline int enter(object registry, Atomic member) except -1:
    return tw_enter(registry, member, &member._indexes[0])

cdef inline bint leave(object registry, Atomic member) noexcept:
    return tw_leave(registry, member, &member._indexes[0])

cdef inline int enter_second(object registry, Atomic member) except -1:
    return tw_enter(registry, member, &member._indexes[1])

cdef inline bint leave_second(object registry, Atomic member) noexcept:
    return tw_leave(registry, member, &member._indexes[1])
