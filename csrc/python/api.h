/* The C interfaces of Python, NumPy and the runtime. Python.h must come before any system header. */
#ifndef SIMDFRAG_API_H
#define SIMDFRAG_API_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include "../runtime/mode.h"
#include "../runtime/pool.h"

/* The value of a context variable, which its context keeps alive. */
static inline PyObject *value_of(PyObject *variable) {
    PyObject *value;
    if (PyContextVar_Get(variable, Py_None, &value)) return NULL;
    Py_DECREF(value);
    return value;
}

#endif
