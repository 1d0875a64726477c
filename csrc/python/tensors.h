/* PyTorch's CPU tensors as NumPy views and back, through DLPack's C exchange API. This serves only
 * replays, and only plain tensors: all else is left to simdfrag/interop/, which defines the rules. */
#ifndef SIMDFRAG_TENSORS_H
#define SIMDFRAG_TENSORS_H

#include "key.h"

/* The layouts of version 1 of dlpack.h. */
typedef struct {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements */
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_managed {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_managed *);
    uint64_t flags;
    dl_tensor tensor;
} dl_managed;

typedef struct {
    uint32_t major, minor;
    void *previous, *allocate, *export_managed;
    int (*import_managed)(dl_managed *, void **object);
    int (*describe)(void *object, dl_tensor *);
} dl_exchange;

#define DL_MAJOR 1
#define DL_CPU 1

/* See `Exchange` in simdfrag/interop/torch.py. */
static struct {
    const dl_exchange *api;
    PyObject *tensor, *parameter, *size, *dtype; /* classes */
    PyObject *dtypes;                            /* NumPy's, by PyTorch's */
    PyObject *is_grad_enabled, *modes, *mark_written, *requires_grad, *is_neg;
    const uint8_t *codes; /* DLPack's for each of `elements` */
} torch;

#define NO_CODE 255

static PyObject *accept_tensors(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    Py_ssize_t count;
    if (torch.api) Py_RETURN_NONE;
    if (!PyArg_ParseTuple(args, "OOOOOO!y#OO!O", &capsule, &torch.tensor, &torch.parameter, &torch.size,
                          &torch.dtype, &PyDict_Type, &torch.dtypes, &torch.codes, &count,
                          &torch.is_grad_enabled, &PyTuple_Type, &torch.modes, &torch.mark_written) ||
        !(torch.requires_grad = PyUnicode_InternFromString("requires_grad")) ||
        !(torch.is_neg = PyUnicode_InternFromString("is_neg")))
        return NULL;
    const char *name = "dlpack_exchange_api";
    const dl_exchange *api = PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
    if (api && api->major == DL_MAJOR && api->describe && api->import_managed && count == elements.count) {
        Py_INCREF(args); /* for good */
        torch.api = api;
    }
    Py_RETURN_NONE;
}

static inline int is_tensor(const void *type) { return type == torch.tensor || type == torch.parameter; }

static inline int is_pytorch(const void *type) {
    return torch.api && (is_tensor(type) || type == torch.size || type == torch.dtype);
}

/* A call's tensors. Each is the base of its view, which the converted arguments keep alive. */
typedef struct {
    int count;
    PyObject *view[KEY_ARRAYS];
} tensor_views;

static PyObject *tensor_of(const tensor_views *views, PyObject *array) {
    for (int i = 0; i < views->count; i++)
        if (views->view[i] == array) return PyArray_BASE((PyArrayObject *)array);
    return NULL;
}

static int is_false(PyObject *answer) {
    Py_XDECREF(answer);
    return answer == Py_False;
}

static int is_eager(void) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(torch.modes); i++)
        if (!is_false(PyObject_CallNoArgs(PyTuple_GET_ITEM(torch.modes, i)))) return 0;
    return 1;
}

/* These give NULL with no error set for what is left to Python. */

static PyObject *view_of(tensor_views *views, PyObject *tensor) {
    if (!is_false(PyObject_GetAttr(tensor, torch.requires_grad)) &&
        (PyErr_Occurred() || !is_false(PyObject_CallNoArgs(torch.is_grad_enabled))))
        return NULL;
    if (!is_false(PyObject_CallMethodNoArgs(tensor, torch.is_neg))) return NULL;
    dl_tensor t;
    if (torch.api->describe(tensor, &t)) { /* it is sparse, say */
        if (PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
        return NULL;
    }
    int number = 0;
    while (number < elements.count && (torch.codes[number] != t.code || 8 * elements.size[number] != t.bits))
        number++;
    if (t.device_type != DL_CPU || !t.data || !t.strides || t.lanes != 1 || t.rank > NPY_MAXDIMS ||
        number == elements.count || views->count == KEY_ARRAYS)
        return NULL;
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
    for (int axis = 0; axis < t.rank; axis++)
        shape[axis] = t.shape[axis], strides[axis] = t.strides[axis] * elements.size[number];
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(elements.dtype[number]),
                                          t.rank, shape, strides, (char *)t.data + t.byte_offset,
                                          NPY_ARRAY_WRITEABLE, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(tensor))) Py_CLEAR(view);
    if (view) views->view[views->count++] = view;
    return view;
}

/* With `options`, PyTorch's element types and shapes are converted too. */
static PyObject *inward(tensor_views *views, PyObject *value, int depth, int options) {
    const void *type = Py_TYPE(value);
    if (is_tensor(type)) return view_of(views, value);
    if (options && type == torch.dtype) return Py_XNewRef(PyDict_GetItemWithError(torch.dtypes, value));
    if (type != &PyTuple_Type && type != &PyList_Type && !(options && type == torch.size))
        return Py_NewRef(value);
    if (depth == KEY_DEPTH) return NULL;
    PyObject *given = type == &PyList_Type ? PyList_AsTuple(value) : Py_NewRef(value);
    PyObject *items = given ? PyTuple_New(PyTuple_GET_SIZE(given)) : NULL;
    for (Py_ssize_t i = 0; items && i < PyTuple_GET_SIZE(given); i++) {
        PyObject *item = inward(views, PyTuple_GET_ITEM(given, i), depth + 1, options);
        if (item) PyTuple_SET_ITEM(items, i, item);
        else Py_CLEAR(items);
    }
    Py_XDECREF(given);
    if (items && type == &PyList_Type) Py_SETREF(items, PySequence_List(items));
    return items;
}

static PyObject *keywords_inward(tensor_views *views, PyObject *keywords, int options) {
    if (!PyDict_GET_SIZE(keywords)) return Py_NewRef(keywords);
    PyObject *converted = PyDict_New(), *name, *value;
    for (Py_ssize_t at = 0; converted && PyDict_Next(keywords, &at, &name, &value);) {
        PyObject *item = inward(views, value, 0, options);
        if (!item || PyDict_SetItem(converted, name, item)) Py_CLEAR(converted);
        Py_XDECREF(item);
    }
    return converted;
}

/* Any thread may drop a tensor. At exit, the array is left to the system. */
static void drop_array(dl_managed *managed) {
    if (Py_IsInitialized()) {
        const PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)managed->manager);
        PyGILState_Release(state);
    }
    free(managed);
}

/* A new array as a tensor, or as itself if PyTorch lacks its type. */
static PyObject *wrap(PyArrayObject *array) {
    const int rank = PyArray_NDIM(array), number = dtype_number(PyArray_DESCR(array));
    if (number < 0 || torch.codes[number] == NO_CODE) return Py_NewRef(array);
    dl_managed *managed = malloc(sizeof *managed + 2 * rank * sizeof(int64_t));
    if (!managed) return PyErr_NoMemory();
    int64_t *shape = (int64_t *)(managed + 1), *strides = shape + rank;
    const int size = elements.size[number];
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = PyArray_DIM(array, axis), strides[axis] = PyArray_STRIDE(array, axis) / size;
    const dl_tensor t = {PyArray_DATA(array), DL_CPU, 0, rank, torch.codes[number], 8 * size, 1, shape, strides, 0};
    *managed = (dl_managed){DL_MAJOR, 0, Py_NewRef(array), drop_array, 0, t};
    void *tensor;
    return torch.api->import_managed(managed, &tensor) ? NULL : tensor;
}

/* What a replay on views has returned, as its caller gets it. */
static PyObject *outward(const tensor_views *views, const key *k, PyObject *value) {
    if (value == Py_None) return Py_NewRef(value);
    if (PyTuple_CheckExact(value)) {
        PyObject *items = PyTuple_New(PyTuple_GET_SIZE(value));
        for (Py_ssize_t i = 0; items && i < PyTuple_GET_SIZE(value); i++) {
            PyObject *item = outward(views, k, PyTuple_GET_ITEM(value, i));
            if (item) PyTuple_SET_ITEM(items, i, item);
            else Py_CLEAR(items);
        }
        return items;
    }
    for (int i = 0; i < k->arrays; i++) {
        if (k->array[i] != value) continue;
        PyObject *tensor = tensor_of(views, value);
        return Py_NewRef(tensor ? tensor : value);
    }
    PyObject *array = PyArray_Check(value) ? Py_NewRef(value) : PyArray_FromScalar(value, NULL);
    PyObject *wrapped = array ? wrap((PyArrayObject *)array) : NULL;
    if (wrapped && wrapped == array) Py_SETREF(wrapped, Py_NewRef(value));
    Py_XDECREF(array);
    return wrapped;
}

#endif
