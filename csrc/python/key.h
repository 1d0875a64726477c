/* The signature of a call, as words: all that the Python path may base a decision on.
 *
 * Its sizes come last: the lengths, strides, ints and distances. The words before them are the key
 * of its family. */
#ifndef SIMDFRAG_KEY_H
#define SIMDFRAG_KEY_H

#include "device_arrays.h"

#define KEY_WORDS 256
#define KEY_SIZES 384
#define KEY_ARRAYS 64
#define KEY_NUMBERS 16
#define KEY_TYPES 32
#define KEY_DEPTH 3

typedef struct {
    int length, sizes, arrays, numbers, pairs;
    uint64_t hash, family_hash;
    const void *obstacle; /* the class of a value that a key cannot hold */
    uint64_t words[KEY_WORDS + KEY_SIZES];
    int64_t size[KEY_SIZES];
    uint8_t pair[KEY_SIZES][2];       /* the numbers of arrays whose extents meet */
    PyObject *array[KEY_ARRAYS];      /* borrowed, in the order that they were met */
    char *start[KEY_ARRAYS];          /* the address of each */
    uint16_t layout[KEY_ARRAYS];      /* the first of its sizes */
    uint8_t rank[KEY_ARRAYS], element[KEY_ARRAYS];
    int on_gpu;                       /* how many are DeviceArrays */
    PyObject *place;                  /* the identity of the place of those, borrowed */
    PyObject *number[KEY_NUMBERS];    /* Python floats whose values are left out */
} key;

enum tag { NONE, BOOL, INT, UNSIGNED, FLOAT, NUMBER, STRING, SCALAR, TYPE, DTYPE, ARRAY, TUPLE, LIST, PAIR, GPU };

/* The scalar types of the supported elements, with their sizes. */
static struct {
    int count, size[KEY_TYPES];
    PyTypeObject *type[KEY_TYPES];
    PyArray_Descr *dtype[KEY_TYPES];
} elements;

static int element_number(const void *type) {
    for (int i = 0; i < elements.count; i++)
        if (elements.type[i] == type) return i;
    return -1;
}

static int dtype_number(PyArray_Descr *dtype) {
    const int number = element_number(dtype->typeobj);
    return number < 0 || !PyArray_ISNBO(dtype->byteorder) || PyDataType_METADATA(dtype) ? -1 : number;
}

/* These return 0 for what a key cannot hold. */

static inline int put(key *k, uint64_t word) {
    if (k->length == KEY_WORDS) return 0;
    k->words[k->length++] = word;
    return 1;
}

static inline int put_size(key *k, int64_t size) {
    if (k->sizes == KEY_SIZES) return 0;
    k->size[k->sizes++] = size;
    return 1;
}

static inline int put_tag(key *k, enum tag tag, uint64_t detail) { return put(k, detail << 8 | tag); }

static int put_bytes(key *k, const char *bytes, Py_ssize_t size) {
    for (; size > 0; size -= 8) {
        uint64_t word = 0;
        for (int i = 0; i < 8 && i < size; i++) word = word << 8 | (unsigned char)*bytes++;
        if (!put(k, word)) return 0;
    }
    return 1;
}

/* Its lengths and strides are to follow. */
static inline int put_head(key *k, PyObject *array, char *start, int rank, int number, uint64_t flags) {
    if (number < 0 || k->arrays == KEY_ARRAYS) return 0;
    const int i = k->arrays++;
    k->array[i] = array, k->start[i] = start, k->layout[i] = k->sizes, k->rank[i] = rank, k->element[i] = number;
    return put_tag(k, ARRAY, flags << 16 | rank << 8 | number);
}

static int put_array(key *k, PyArrayObject *array) {
    const int rank = PyArray_NDIM(array), number = dtype_number(PyArray_DESCR(array));
    /* The high flags include the one that makes a write warn. */
    const uint64_t flags = (unsigned)PyArray_FLAGS(array) & (NPY_ARRAY_WRITEABLE | 0x80000000u);
    if (!rank || flags > NPY_ARRAY_WRITEABLE) return 0;
    int fits = put_head(k, (PyObject *)array, PyArray_BYTES(array), rank, number, flags);
    for (int axis = 0; fits && axis < rank; axis++) fits = put_size(k, PyArray_DIM(array, axis));
    for (int axis = 0; fits && axis < rank; axis++) fits = put_size(k, PyArray_STRIDE(array, axis));
    return fits;
}

/* The device, the stream and the allocator, which all arrays of a call must have in common. */
static int put_place(key *k, PyObject *place) {
    PyObject *identity = place ? PyObject_GetAttr(place, device_arrays.identity) : NULL;
    if (!identity) return PyErr_Clear(), 0;
    Py_DECREF(identity); /* which the place keeps */
    if (!PyBytes_CheckExact(identity)) return 0;
    if (k->on_gpu++) return identity == k->place || PyObject_RichCompareBool(identity, k->place, Py_EQ) > 0;
    k->place = identity;
    return put_tag(k, GPU, 0) && put_bytes(k, PyBytes_AS_STRING(identity), PyBytes_GET_SIZE(identity));
}

__attribute__((noinline))
static int put_device_array(key *k, PyObject *array) {
    PyObject *shape = *device_field(array, SHAPE), *strides = *device_field(array, STRIDES);
    PyObject *dtype = *device_field(array, ELEMENT);
    int64_t address, size;
    if (!read_int(*device_field(array, ADDRESS), &address) || !dtype || !PyArray_DescrCheck(dtype) ||
        !shape || !PyTuple_CheckExact(shape) || !strides || !PyTuple_CheckExact(strides))
        return 0;
    const Py_ssize_t rank = PyTuple_GET_SIZE(shape);
    const uint64_t flags = (address & (device_arrays.alignment - 1)) << 1 | (*device_field(array, WRITABLE) == Py_True);
    int fits = rank <= NPY_MAXDIMS && rank == PyTuple_GET_SIZE(strides) && put_place(k, *device_field(array, PLACE)) &&
               put_head(k, array, (char *)(intptr_t)address, (int)rank, dtype_number((PyArray_Descr *)dtype), flags);
    for (int axis = 0; fits && axis < rank; axis++)
        fits = read_int(PyTuple_GET_ITEM(shape, axis), &size) && put_size(k, size);
    for (int axis = 0; fits && axis < rank; axis++)
        fits = read_int(PyTuple_GET_ITEM(strides, axis), &size) && put_size(k, size);
    return fits;
}

static int put_int(key *k, PyObject *value) {
    int overflow;
    const long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (!overflow) return put_tag(k, INT, 0) && put_size(k, number);
    const unsigned long long large = PyLong_AsUnsignedLongLong(value);
    if (!PyErr_Occurred()) return put_tag(k, UNSIGNED, 0) && put(k, large);
    PyErr_Clear();
    return 0;
}

static inline uint64_t float_bits(PyObject *value) {
    uint64_t bits;
    memcpy(&bits, &((PyFloatObject *)value)->ob_fval, sizeof bits);
    return bits;
}

static int put_value(key *k, PyObject *value, int depth) {
    PyTypeObject *type = Py_TYPE(value);
    int number;
    if (type == &PyArray_Type) return put_array(k, (PyArrayObject *)value);
    if (value == Py_None) return put_tag(k, NONE, 0);
    if (type == &PyBool_Type) return put_tag(k, BOOL, value == Py_True);
    if (type == &PyLong_Type) return put_int(k, value);
    if (type == &PyFloat_Type) return put_tag(k, FLOAT, 0) && put(k, float_bits(value));
    if (type == &PyUnicode_Type) {
        const Py_ssize_t length = PyUnicode_GET_LENGTH(value);
        return PyUnicode_IS_COMPACT_ASCII(value) && put_tag(k, STRING, length) &&
               put_bytes(k, PyUnicode_DATA(value), length);
    }
    if (type == &PyTuple_Type || type == &PyList_Type) {
        const Py_ssize_t length = PySequence_Fast_GET_SIZE(value);
        int fits = depth < KEY_DEPTH && put_tag(k, type == &PyList_Type ? LIST : TUPLE, length);
        for (Py_ssize_t i = 0; fits && i < length; i++)
            fits = put_value(k, PySequence_Fast_GET_ITEM(value, i), depth + 1);
        return fits;
    }
    if (type == device_arrays.type) return put_device_array(k, value);
    if ((number = element_number(type)) >= 0) /* a NumPy scalar's value follows its header */
        return put_tag(k, SCALAR, number) && put_bytes(k, (char *)(value + 1), elements.size[number]);
    if (element_number(value) >= 0 || value == (PyObject *)&PyFloat_Type ||
        value == (PyObject *)&PyLong_Type || value == (PyObject *)&PyBool_Type)
        return put_tag(k, TYPE, 0) && put(k, (uintptr_t)value);
    if (PyArray_DescrCheck(value) && (number = dtype_number((PyArray_Descr *)value)) >= 0)
        return put_tag(k, DTYPE, number);
    k->obstacle = type;
    return 0;
}

/* Arrays whose extents meet are keyed by their distance, which settles every question of overlap. */
static int put_overlaps(key *k) {
    uintptr_t low[KEY_ARRAYS], high[KEY_ARRAYS];
    for (int i = 0; i < k->arrays; i++) {
        const int64_t *shape = k->size + k->layout[i], *strides = shape + k->rank[i];
        low[i] = (uintptr_t)k->start[i];
        high[i] = low[i] + elements.size[k->element[i]];
        for (int axis = 0; axis < k->rank[i]; axis++) {
            const int64_t reach = (shape[axis] - 1) * strides[axis];
            if (shape[axis]) *(reach < 0 ? &low[i] : &high[i]) += reach;
        }
        for (int j = 0; j < i; j++) {
            if (low[i] >= high[j] || low[j] >= high[i]) continue;
            const int same = k->array[i] == k->array[j];
            const uintptr_t distance = (uintptr_t)k->start[i] - (uintptr_t)k->start[j];
            if (!put_tag(k, PAIR, i << 16 | j << 8 | same) || !put_size(k, (int64_t)distance)) return 0;
            k->pair[k->pairs][0] = i, k->pair[k->pairs++][1] = j;
        }
    }
    return 1;
}

static inline int is_normal_float(PyObject *value) {
    return PyFloat_CheckExact(value) && (((float_bits(value) >> 52) + 1) & 0x7fe);
}

/* Goes on from `hash`. Never 0, which marks an empty slot. */
static inline uint64_t hash_words(uint64_t hash, const uint64_t *words, Py_ssize_t length) {
    for (Py_ssize_t i = 0; i < length; i++) {
        const __uint128_t product = (__uint128_t)(hash ^ words[i] ^ 0x2545f4914f6cdd1d) * 0x9e3779b97f4a7c15;
        hash = (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    return hash | (uint64_t)1 << 63;
}

static inline int family_length(const uint64_t *words) { return (int)(words[0] & 0xffff); }

static inline uint64_t hash_key(const uint64_t *words, int length, uint64_t *family_hash) {
    const int first = family_length(words);
    *family_hash = hash_words(0, words, first);
    return hash_words(*family_hash, words + first, length - first);
}

/* With `any_floats`, the values of positional floats are left out, unless they are special. */
static int make_key(key *k, uint64_t function, int threads, PyObject *backend, PyObject *args,
                    PyObject *keywords, int any_floats) {
    const Py_ssize_t count = PyTuple_GET_SIZE(args);
    k->length = k->sizes = k->arrays = k->numbers = k->pairs = k->on_gpu = 0;
    k->obstacle = NULL;
    int fits = put(k, function << 16) && put(k, sf_get_mode() << 32 | (uint64_t)threads) &&
               put(k, (uintptr_t)backend) && put_tag(k, TUPLE, count);
    for (Py_ssize_t i = 0; fits && i < count; i++) {
        PyObject *value = PyTuple_GET_ITEM(args, i);
        if (any_floats && is_normal_float(value) && k->numbers < KEY_NUMBERS) {
            k->number[k->numbers++] = value;
            fits = put_tag(k, NUMBER, 0);
        } else {
            fits = put_value(k, value, 0);
        }
    }
    PyObject *name, *value;
    for (Py_ssize_t at = 0; fits && PyDict_Next(keywords, &at, &name, &value);)
        fits = put_value(k, name, 0) && put_value(k, value, 0);
    if (!fits || (k->on_gpu && k->on_gpu < k->arrays) || (k->arrays > 1 && !put_overlaps(k))) return 0;
    k->words[0] |= k->length;
    for (int i = 0; i < k->sizes; i++) k->words[k->length++] = k->size[i];
    k->hash = hash_key(k->words, k->length, &k->family_hash);
    return 1;
}

#endif
