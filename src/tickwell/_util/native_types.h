/* What the public classes need of the type system: see `recycle` and `wrap_method` in native.py. */
#ifndef TICKWELL_NATIVE_TYPES_H
#define TICKWELL_NATIVE_TYPES_H

#include <stddef.h>

#if defined(Py_GIL_DISABLED) && SIZEOF_VOID_P > 4
/* All threads would contend for the reference count of a class or a method. A count that overflows
 * makes its object immortal, and is then only read. */
#define tw_keep_for_good(thing) Py_SET_REFCNT(thing, (Py_ssize_t)UINT32_MAX + 1)
#else
#define tw_keep_for_good(thing) Py_INCREF(thing)
#endif

#ifdef Py_GIL_DISABLED
#define tw_recycle(type) tw_keep_for_good(type)
#else
/* Each compiled module has its own free list, for one class. The GIL guards it. */
static struct {
    PyTypeObject *type;
    newfunc make;
    destructor free;
    int count;
    PyObject *spare[1024]; /* Their references are all None, and their numbers are stale. */
} tw_free_list;

static inline PyObject *tw_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    if (type != tw_free_list.type || !tw_free_list.count) {
        return tw_free_list.make(type, args, keywords);
    }
    PyObject *thing = PyObject_Init(tw_free_list.spare[--tw_free_list.count], type);
    PyObject_GC_Track(thing);
    return thing;
}

static inline void tw_dealloc(PyObject *thing) {
    if (Py_TYPE(thing)->tp_finalize && PyObject_CallFinalizerFromDealloc(thing) < 0) return;
    PyTypeObject *type = Py_TYPE(thing); /* Only now: the finalizer may have changed it. */
    int plain = type == tw_free_list.type && !PyObject_GC_IsFinalized(thing);
    PyObject_GC_UnTrack(thing);
    Py_TRASHCAN_BEGIN(thing, tw_dealloc)
    Py_ssize_t weak_list = type->tp_weaklistoffset;
    if (weak_list && *(PyObject **)((char *)thing + weak_list)) PyObject_ClearWeakRefs(thing);
    type->tp_clear(thing);
    if (plain && tw_free_list.count < (int)Py_ARRAY_LENGTH(tw_free_list.spare)) {
        tw_free_list.spare[tw_free_list.count++] = thing;
    } else {
        tw_free_list.free(thing);
    }
    if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)) Py_DECREF(type);
    Py_TRASHCAN_END
}

static inline void tw_recycle(PyObject *cls) {
    PyTypeObject *type = (PyTypeObject *)cls, *compiled = type;
    while (PyType_HasFeature(compiled, Py_TPFLAGS_HEAPTYPE)) compiled = compiled->tp_base;
    tw_free_list.type = (PyTypeObject *)Py_NewRef(cls);
    tw_free_list.make = compiled->tp_new;
    tw_free_list.free = compiled->tp_dealloc;
    type->tp_new = tw_new;
    type->tp_dealloc = tw_dealloc;
}
#endif

/* A method that claims to be a plain function, since `mock` and `inspect` ask. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall, call_method;
    PyObject *method, *explain, *weak_references;
    PyTypeObject *self_type; /* Cython would read the C fields of any `self`. It may be NULL. */
} tw_Method;

static inline int tw_has_fields_of(PyObject *thing, PyTypeObject *needed) {
    PyTypeObject *type = Py_TYPE(thing);
    while (type && type != needed) type = type->tp_base;
    return type != NULL;
}

static inline PyObject *tw_method_call(
    PyObject *self, PyObject *const *args, size_t count, PyObject *keywords
) {
    tw_Method *wrapper = (tw_Method *)self;
    PyObject *kind, *error, *traceback;
    PyTypeObject *needed = wrapper->self_type;
    if (needed && PyVectorcall_NARGS(count) && !tw_has_fields_of(args[0], needed)) {
        return PyErr_Format(
            PyExc_TypeError, "this method does not apply to a %.100s: call it on its own object",
            Py_TYPE(args[0])->tp_name
        );
    }
    PyObject *result = wrapper->call_method(wrapper->method, args, count, keywords);
    if (result || !PyErr_ExceptionMatches(PyExc_TypeError)) return result;
    PyErr_Fetch(&kind, &error, &traceback);
    result = PyObject_CallFunction(
        wrapper->explain, "OnO", wrapper->method, PyVectorcall_NARGS(count),
        keywords ? keywords : Py_None
    );
    if (result) {
        Py_DECREF(result);
        PyErr_Restore(kind, error, traceback);
    } else {
        Py_XDECREF(kind);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    }
    return NULL;
}

static inline PyObject *tw_method_bind(PyObject *self, PyObject *instance, PyObject *kind) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static inline PyObject *tw_method_field(PyObject *self, PyObject *name) {
    if (PyUnicode_CompareWithASCIIString(name, "__class__") == 0) return Py_NewRef(&PyFunction_Type);
    if (PyUnicode_CompareWithASCIIString(name, "__get__") == 0 ||
        PyUnicode_CompareWithASCIIString(name, "__call__") == 0) {
        return PyObject_GenericGetAttr(self, name); /* Those of the method would go round us. */
    }
    return PyObject_GetAttr(((tw_Method *)self)->method, name);
}

static inline PyObject *tw_wrap_method(PyObject *method, PyObject *explain, PyObject *home) {
    static PyTypeObject type = {
        PyVarObject_HEAD_INIT(NULL, 0)
        .tp_name = "tickwell.method",
        .tp_basicsize = sizeof(tw_Method),
        .tp_vectorcall_offset = offsetof(tw_Method, vectorcall),
        .tp_weaklistoffset = offsetof(tw_Method, weak_references),
        .tp_call = PyVectorcall_Call,
        .tp_getattro = tw_method_field,
        .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
        .tp_descr_get = tw_method_bind,
    };
    if (!PyVectorcall_Function(method)) return Py_NewRef(method);
    tw_Method *wrapper = PyType_Ready(&type) < 0 ? NULL : PyObject_New(tw_Method, &type);
    if (wrapper) {
        tw_keep_for_good(wrapper); /* So nothing here is ever released. */
        wrapper->weak_references = NULL;
        wrapper->vectorcall = tw_method_call;
        wrapper->call_method = PyVectorcall_Function(method);
        wrapper->method = Py_NewRef(method);
        wrapper->explain = Py_NewRef(explain);
        int has_fields = !PyType_HasFeature((PyTypeObject *)home, Py_TPFLAGS_HEAPTYPE);
        wrapper->self_type = has_fields ? (PyTypeObject *)home : NULL;
    }
    return (PyObject *)wrapper;
}

#endif
