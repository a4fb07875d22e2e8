/* What native.pxd cannot say in Cython. With the GIL, plain C is atomic already. */
#ifndef TICKWELL_NATIVE_H
#define TICKWELL_NATIVE_H

#include <stddef.h>
#ifdef __linux__
#include <pthread.h>
#include <time.h>
#endif

#ifdef Py_GIL_DISABLED
#define tw_load(atomic) _Py_atomic_load_int64(atomic)
#define tw_add(atomic, n) _Py_atomic_add_int64(atomic, n)
#define tw_fence() _Py_atomic_fence_seq_cst()
/* Its holder runs no Python and takes no other, so one section for each thread is enough. */
static _Thread_local PyCriticalSection tw_section;
#define tw_lock(thing) PyCriticalSection_Begin(&tw_section, thing)
#define tw_unlock(thing) PyCriticalSection_End(&tw_section)
/* Another thread may be writing the collector's bits. */
#define tw_hide(thing) ((void)0)
#define tw_unhide(thing) ((void)0)
#define tw_is_hidden(thing) 0
static inline int tw_swap(int64_t *atomic, int64_t old, int64_t value) {
    return _Py_atomic_compare_exchange_int64(atomic, &old, value);
}
#else
#define tw_load(atomic) (*(atomic))
#define tw_fence() ((void)0)
#define tw_lock(thing) ((void)0)
#define tw_unlock(thing) ((void)0)
#define tw_hide(thing) PyObject_GC_UnTrack(thing)
#define tw_is_hidden(thing) (!PyObject_GC_IsTracked(thing))
static inline void tw_unhide(PyObject *thing) {
    if (tw_is_hidden(thing)) PyObject_GC_Track(thing);
}
static inline int64_t tw_add(int64_t *atomic, int64_t n) { return (*atomic += n) - n; }
static inline int tw_swap(int64_t *atomic, int64_t old, int64_t value) {
    if (*atomic != old) return 0;
    *atomic = value;
    return 1;
}
#endif

#if PY_VERSION_HEX < 0x030D0000
#define Py_BEGIN_CRITICAL_SECTION(thing) {
#define Py_END_CRITICAL_SECTION() }
#endif

/* Python's own `append` and `pop` resize a short list again and again. */
static inline PyObject *tw_new_list(void) {
    PyObject *list = PyList_New(24);
    if (list) Py_SET_SIZE(list, 0);
    return list;
}

static inline int tw_append(PyObject *list, PyObject *item) {
    Py_ssize_t size = PyList_GET_SIZE(list);
    if (size == ((PyListObject *)list)->allocated) return PyList_Append(list, item);
    PyList_SET_ITEM(list, size, Py_NewRef(item));
    Py_SET_SIZE(list, size + 1);
    return 0;
}

static inline PyObject *tw_pop(PyObject *list) {
    Py_ssize_t size = PyList_GET_SIZE(list) - 1;
    PyObject *item = PyList_GET_ITEM(list, size);
    if (size + 1024 < ((PyListObject *)list)->allocated / 2) {
        Py_INCREF(item);
        if (PyList_SetSlice(list, size, size + 1, NULL) == 0) return item; /* It frees memory. */
        PyErr_Clear();
        Py_DECREF(item);
    }
    Py_SET_SIZE(list, size);
    return item;
}

/* A registry is a list, and each member knows its index in it, plus one. */
static inline int tw_enter(PyObject *list, PyObject *member, int32_t *index) {
    int failed;
    Py_BEGIN_CRITICAL_SECTION(list);
    failed = tw_append(list, member);
    if (!failed) *index = (int32_t)PyList_GET_SIZE(list);
    Py_END_CRITICAL_SECTION();
    return failed;
}

static inline int tw_leave(PyObject *list, PyObject *member, int32_t *index) {
    int found;
    Py_BEGIN_CRITICAL_SECTION(list);
    Py_ssize_t hole = *index - 1, size = PyList_GET_SIZE(list) - 1;
    found = hole >= 0 && hole <= size && PyList_GET_ITEM(list, hole) == member;
    if (found) {
        PyObject *last = PyList_GET_ITEM(list, size);
        PyList_SET_ITEM(list, hole, last);
        *(int32_t *)((char *)last + ((char *)index - (char *)member)) = *index;
        *index = 0;
        PyList_SET_ITEM(list, size, member);
        PyObject *same = tw_pop(list);
        Py_DECREF(same); /* The caller holds it too, so no destructor runs here. */
    }
    Py_END_CRITICAL_SECTION();
    return found;
}

static inline PyObject *tw_members(PyObject *list) {
    PyObject *copy = PyList_New(0); /* First, since it may run the collector. */
    if (copy && PyList_SetSlice(copy, 0, 0, list) < 0) Py_CLEAR(copy);
    return copy;
}

#ifdef __linux__
#define tw_thread_id() ((unsigned long)pthread_self())
#else
#define tw_thread_id() PyThread_get_thread_ident()
#endif

/* The id as an `int`, and mostly the same object, which a dict finds without comparing. */
static inline PyObject *tw_thread_key(void) {
#ifdef Py_GIL_DISABLED
    return PyLong_FromUnsignedLong(tw_thread_id());
#else
    static unsigned long id;
    static PyObject *key;
    if (!key || id != tw_thread_id()) Py_XSETREF(key, PyLong_FromUnsignedLong(id = tw_thread_id()));
    return Py_XNewRef(key);
#endif
}

static inline int64_t tw_monotonic_ns(void) {
#ifdef __linux__
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
#elif PY_VERSION_HEX >= 0x030D0000
    PyTime_t now;
    PyTime_PerfCounterRaw(&now);
    return now;
#else
    return _PyTime_GetPerfCounter();
#endif
}

static inline int tw_bit_length(int64_t n) {
#ifdef __GNUC__
    return n > 0 ? 64 - __builtin_clzll(n) : 0;
#else
    int bits = 0;
    for (; n > 0; n >>= 1) bits++;
    return bits;
#endif
}

/* The lines that hold a timer and the collector's header before it. A prefetch cannot fault. */
static inline void tw_prefetch(PyObject *things, Py_ssize_t start, Py_ssize_t count) {
#ifdef __GNUC__
    for (Py_ssize_t i = start; i >= 0 && i < start + count && i < PyList_GET_SIZE(things); i++) {
        char *thing = (char *)PyList_GET_ITEM(things, i);
        for (int line = 0; line <= 128; line += 64) __builtin_prefetch(thing + line, 1);
    }
#endif
}

static inline PyObject *tw_capture_context(void) {
    PyObject *current = PyThreadState_Get()->context;
    if (current == NULL || PyMapping_Size(current) == 0) Py_RETURN_NONE;
    return PyContext_Copy(current);
}

#define tw_asyncgen_hook() ((Py_ssize_t)PyThreadState_Get()->async_gen_firstiter)

/* CPython formats the name of a built-in method, such as `set` of a future, at each asking. */
static inline PyObject *tw_builtin_name(PyObject *fn) {
    static struct { PyMethodDef *method; unsigned int version; PyObject *name; } known[16];
    PyCFunctionObject *builtin = (PyCFunctionObject *)fn;
    PyObject *self = builtin->m_self;
    unsigned int version = (PyType_Check(self) ? (PyTypeObject *)self : Py_TYPE(self))->tp_version_tag;
    size_t i = ((size_t)builtin->m_ml / sizeof(PyMethodDef) + version) % Py_ARRAY_LENGTH(known);
    if (version && known[i].method == builtin->m_ml && known[i].version == version) {
        return Py_NewRef(known[i].name);
    }
    PyObject *name = PyObject_GetAttrString(fn, "__qualname__");
    if (!name) return NULL;
    known[i].method = builtin->m_ml;
    known[i].version = version;
    Py_XSETREF(known[i].name, Py_NewRef(name));
    return name;
}

static inline PyObject *tw_qualname(PyObject *fn) {
    if (PyMethod_Check(fn)) fn = PyMethod_GET_FUNCTION(fn);
    if (PyFunction_Check(fn)) return Py_NewRef(((PyFunctionObject *)fn)->func_qualname);
#ifndef Py_GIL_DISABLED
    if (PyCFunction_Check(fn) && ((PyCFunctionObject *)fn)->m_self) return tw_builtin_name(fn);
#endif
    static PyObject *field;
    if (!field && !(field = PyUnicode_InternFromString("__qualname__"))) return NULL;
    PyObject *name = PyObject_GetAttr(fn, field);
    if (name || !PyErr_ExceptionMatches(PyExc_AttributeError)) return name;
    PyErr_Clear();
    Py_RETURN_NONE;
}

static inline int tw_is_async(PyObject *fn) {
    if (PyMethod_Check(fn)) fn = PyMethod_GET_FUNCTION(fn);
    return PyFunction_Check(fn) && ((PyCodeObject *)PyFunction_GET_CODE(fn))->co_flags & CO_COROUTINE;
}

static inline PyObject *tw_call(PyObject *context, PyObject *fn, PyObject *args, PyObject *raised) {
    PyObject *result = NULL, *kind, *error, *traceback;
    if (!PyTuple_Check(args)) Py_RETURN_NONE; /* A fork has taken the call away. */
    if (PyContext_Enter(context) == 0) {
        result = PyObject_Vectorcall(fn, &PyTuple_GET_ITEM(args, 0), PyTuple_GET_SIZE(args), NULL);
        if (PyContext_Exit(context) < 0) Py_CLEAR(result);
    }
    if (result) return result;
    PyErr_Fetch(&kind, &error, &traceback);
    PyErr_NormalizeException(&kind, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    Py_XDECREF(kind);
    Py_XDECREF(traceback);
    return PyList_SetItem(raised, 0, error) < 0 ? NULL : Py_NewRef(Py_None);
}

static inline PyObject *tw_resume(PyObject *coroutine, PyObject *thrown) {
    PyObject *value = NULL;
    int returned;
    if (thrown == Py_None) {
        returned = PyIter_Send(coroutine, Py_None, &value) == PYGEN_RETURN;
    } else {
        value = PyObject_CallMethod(coroutine, "throw", "(O)", thrown);
        if ((returned = !value && PyErr_ExceptionMatches(PyExc_StopIteration))) {
            PyObject *kind, *stop, *traceback;
            PyErr_Fetch(&kind, &stop, &traceback);
            PyErr_NormalizeException(&kind, &stop, &traceback);
            value = PyObject_GetAttrString(stop, "value");
            Py_XDECREF(kind);
            Py_XDECREF(stop);
            Py_XDECREF(traceback);
        }
    }
    PyObject *pair = value ? PyTuple_Pack(2, returned ? Py_True : Py_False, value) : NULL;
    Py_XDECREF(value);
    return pair;
}

#endif
