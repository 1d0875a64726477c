/* One lane-wise op on eager fragments. */
#ifndef SIMDFRAG_FRAGMENTS_H
#define SIMDFRAG_FRAGMENTS_H

#include "api.h"

#define MAX_FRAGMENTS 3

/* `bound` holds the address of an sf_mapping, the number of lanes, the result's class, the descriptor
 * of a fragment's bytes, the addresses of the lookup tables, and whatever owns those addresses. */
static PyObject *compute(PyObject *bound, PyObject *const *args, Py_ssize_t count) {
    const sf_mapping *kernel = PyLong_AsVoidPtr(PyTuple_GET_ITEM(bound, 0));
    const Py_ssize_t lanes = PyLong_AsSsize_t(PyTuple_GET_ITEM(bound, 1));
    PyTypeObject *type = (PyTypeObject *)PyTuple_GET_ITEM(bound, 2);
    PyObject *field = PyTuple_GET_ITEM(bound, 3), *tables = PyTuple_GET_ITEM(bound, 4);
    const int last = kernel->operands - 1;
    if (count > MAX_FRAGMENTS || count + PyTuple_GET_SIZE(tables) != last)
        return PyErr_Format(PyExc_TypeError, "the op cannot take %zd fragments", count);

    PyObject *inputs[MAX_FRAGMENTS] = {NULL}, *data = NULL, *fragment = NULL;
    char *operands[sizeof kernel->sizes / sizeof *kernel->sizes];
    for (int k = 0; k < count; k++) {
        if (!(inputs[k] = Py_TYPE(field)->tp_descr_get(field, args[k], NULL))) goto done;
        if (!PyBytes_Check(inputs[k]) || PyBytes_GET_SIZE(inputs[k]) != lanes * kernel->sizes[k]) {
            PyErr_SetString(PyExc_ValueError, "a fragment's bytes do not match its class");
            goto done;
        }
        operands[k] = PyBytes_AS_STRING(inputs[k]);
    }
    for (Py_ssize_t k = count; k < last; k++)
        operands[k] = PyLong_AsVoidPtr(PyTuple_GET_ITEM(tables, k - count));
    if (!(data = PyBytes_FromStringAndSize(NULL, lanes * kernel->sizes[last]))) goto done;
    operands[last] = PyBytes_AS_STRING(data);
    fragment = sf_map_dense(kernel, operands, lanes, 1, NULL) ? PyErr_NoMemory() : type->tp_alloc(type, 0);
    if (fragment && Py_TYPE(field)->tp_descr_set(field, fragment, data)) Py_CLEAR(fragment);
done:
    for (int k = 0; k < count; k++) Py_XDECREF(inputs[k]);
    Py_XDECREF(data);
    return fragment;
}

static PyObject *fragment_op(PyObject *Py_UNUSED(module), PyObject *bound) {
    static PyMethodDef method = {"compute", (PyCFunction)(void (*)(void))compute, METH_FASTCALL, NULL};
    Py_ssize_t address, lanes;
    PyObject *object;
    if (!PyArg_ParseTuple(bound, "nnO!O!O!O", &address, &lanes, &PyType_Type, &object,
                          &PyMemberDescr_Type, &object, &PyTuple_Type, &object, &object))
        return NULL;
    return PyCFunction_New(&method, bound);
}

/* `bound` holds a class, a function for operands that are all of that class, one for any others,
 * and a context variable that, if set, calls for the second. */
static PyObject *choose(PyObject *bound, PyObject *const *args, Py_ssize_t count) {
    PyObject *backend = value_of(PyTuple_GET_ITEM(bound, 3));
    if (!backend) return NULL;
    int general = backend != Py_None;
    for (Py_ssize_t k = 0; k < count; k++)
        general |= (PyObject *)Py_TYPE(args[k]) != PyTuple_GET_ITEM(bound, 0);
    return PyObject_Vectorcall(PyTuple_GET_ITEM(bound, 1 + general), args, count, NULL);
}

static PyObject *fragment_method(PyObject *Py_UNUSED(module), PyObject *bound) {
    static PyMethodDef method = {"choose", (PyCFunction)(void (*)(void))choose, METH_FASTCALL, NULL};
    PyObject *object;
    if (!PyArg_ParseTuple(bound, "OOOO!", &object, &object, &object, &PyContextVar_Type, &object))
        return NULL;
    PyObject *function = PyCFunction_New(&method, bound);
    PyObject *made = function ? PyInstanceMethod_New(function) : NULL;
    Py_XDECREF(function);
    return made;
}

#endif
