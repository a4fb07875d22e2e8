/* What _native.pxd cannot say in Cython. With the GIL, plain C is atomic already. */
#ifndef TICKWELL_NATIVE_H
#define TICKWELL_NATIVE_H

#ifdef Py_GIL_DISABLED
#define tw_load(word) _Py_atomic_load_int64(word)
#define tw_add(word, n) _Py_atomic_add_int64(word, n)
#define tw_fence() _Py_atomic_fence_seq_cst()
/* Another thread may be writing the collector's bits. */
#define tw_hide(thing) ((void)0)
#define tw_unhide(thing) ((void)0)
static inline int tw_swap(int64_t *word, int64_t old, int64_t value) {
    return _Py_atomic_compare_exchange_int64(word, &old, value);
}
#else
#define tw_load(word) (*(word))
#define tw_fence() ((void)0)
#define tw_hide(thing) PyObject_GC_UnTrack(thing)
static inline void tw_unhide(PyObject *thing) {
    if (!PyObject_GC_IsTracked(thing)) PyObject_GC_Track(thing);
}
static inline int64_t tw_add(int64_t *word, int64_t n) { return (*word += n) - n; }
static inline int tw_swap(int64_t *word, int64_t old, int64_t value) {
    if (*word != old) return 0;
    *word = value;
    return 1;
}
#endif

static inline int64_t tw_monotonic_ns(void) {
#if PY_VERSION_HEX >= 0x030D0000
    PyTime_t now;
    PyTime_MonotonicRaw(&now);
    return now;
#else
    return _PyTime_GetMonotonicClock();
#endif
}

static inline int tw_bit_length(int64_t n) {
    int bits = 0;
    for (; n > 0; n >>= 1) bits++;
    return bits;
}

/* The lines that hold a timer and the collector's header before it. A prefetch cannot fault. */
static inline void tw_prefetch(PyObject *things, Py_ssize_t start, Py_ssize_t count) {
#ifdef __GNUC__
    for (Py_ssize_t i = start; i < start + count && i < PyList_GET_SIZE(things); i++) {
        char *thing = (char *)PyList_GET_ITEM(things, i);
        for (int line = -16; line < 128; line += 64) __builtin_prefetch(thing + line, 1);
    }
#endif
}

/* Python 3.11 may collect while it makes a __dict__, and then overwrite one made meanwhile. */
static inline PyObject *tw_fields(PyObject *thing) {
#if PY_VERSION_HEX < 0x030C0000
    int collecting = PyGC_Disable();
    PyObject *fields = PyObject_GenericGetDict(thing, NULL);
    if (collecting) PyGC_Enable();
    return fields;
#else
    return PyObject_GenericGetDict(thing, NULL);
#endif
}

static inline PyObject *tw_capture_context(void) {
    PyObject *current = PyThreadState_Get()->context;
    if (current == NULL || PyMapping_Size(current) == 0) Py_RETURN_NONE;
    return PyContext_Copy(current);
}

static inline PyObject *tw_call(PyObject *context, PyObject *fn, PyObject *args) {
    if (PyContext_Enter(context) < 0) return NULL;
    PyObject *result = PyObject_Call(fn, args, NULL);
    if (PyContext_Exit(context) < 0) Py_CLEAR(result);
    return result;
}

#endif
