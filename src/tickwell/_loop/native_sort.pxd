from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from tickwell._jobs.timer cimport Timer

cdef inline int compare(const void *left, const void *right) noexcept:
    cdef PyObject *a = (<PyObject **>left)[0]
    cdef PyObject *b = (<PyObject **>right)[0]
    if (<Timer>a)._queued_deadline != (<Timer>b)._queued_deadline:
        return -1 if (<Timer>a)._queued_deadline < (<Timer>b)._queued_deadline else 1
    return -1 if (<Timer>a)._queued_sequence < (<Timer>b)._queued_sequence else a != b

cdef extern from "<stdlib.h>":
    void qsort(void *, size_t, size_t, int (*)(const void *, const void *) noexcept)

cdef inline void sort(list timers, Py_ssize_t start) noexcept:
    qsort(PySequence_Fast_ITEMS(timers) + start, len(timers) - start, sizeof(PyObject *), compare)
