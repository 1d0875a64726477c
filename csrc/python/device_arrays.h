/* Reads and makes the DeviceArrays of simdfrag/backends/cuda/array.py, through their slots. */
#ifndef SIMDFRAG_DEVICE_ARRAYS_H
#define SIMDFRAG_DEVICE_ARRAYS_H

#include "api.h"

enum device_field { ADDRESS, OWNER, PLACE, SHAPE, STRIDES, ELEMENT, WRITABLE, DEVICE_FIELDS };

static struct {
    PyTypeObject *type;  /* null until a GPU is used */
    Py_ssize_t alignment; /* of an address, beyond which no launch depends on it */
    Py_ssize_t offset[DEVICE_FIELDS];
    PyObject *identity, *allocate, *check_stream; /* the names of a place's attributes */
} device_arrays;

/* accept_device_arrays(type, alignment) */
static PyObject *accept_device_arrays(PyObject *Py_UNUSED(module), PyObject *args) {
    static const char *const names[DEVICE_FIELDS] = {"_address", "_owner", "_place",   "shape",
                                                     "strides",  "dtype",  "_writable"};
    PyObject *type;
    if (!PyArg_ParseTuple(args, "O!n", &PyType_Type, &type, &device_arrays.alignment) ||
        !(device_arrays.identity = PyUnicode_InternFromString("identity")) ||
        !(device_arrays.allocate = PyUnicode_InternFromString("allocate")) ||
        !(device_arrays.check_stream = PyUnicode_InternFromString("check_stream")))
        return NULL;
    for (int i = 0; i < DEVICE_FIELDS; i++) {
        PyObject *member = PyObject_GetAttrString(type, names[i]);
        const int is_slot = member && Py_IS_TYPE(member, &PyMemberDescr_Type);
        if (is_slot) device_arrays.offset[i] = ((PyMemberDescrObject *)member)->d_member->offset;
        Py_XDECREF(member);
        if (!is_slot) return PyErr_Format(PyExc_TypeError, "expected a class with the slot %s", names[i]);
    }
    device_arrays.type = (PyTypeObject *)Py_NewRef(type);
    Py_RETURN_NONE;
}

/* It holds null if the attribute has been deleted. */
static inline PyObject **device_field(PyObject *array, enum device_field field) {
    return (PyObject **)((char *)array + device_arrays.offset[field]);
}

/* Returns 0 unless this is an int that fits. */
static inline int read_int(PyObject *value, int64_t *to) {
    int overflow = 1;
    if (value && PyLong_CheckExact(value)) *to = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
}

/* `rest` is the fields from SHAPE on. */
static PyObject *new_device_array(char *address, PyObject *owner, PyObject *place, PyObject *const *rest) {
    PyObject *array = device_arrays.type->tp_alloc(device_arrays.type, 0);
    if (!array) return NULL;
    *device_field(array, OWNER) = Py_NewRef(owner);
    *device_field(array, PLACE) = Py_NewRef(place);
    for (int i = SHAPE; i < DEVICE_FIELDS; i++) *device_field(array, i) = Py_NewRef(rest[i - SHAPE]);
    if (!(*device_field(array, ADDRESS) = PyLong_FromVoidPtr(address))) Py_CLEAR(array);
    return array;
}

#endif
