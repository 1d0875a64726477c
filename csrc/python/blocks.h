/* Idle memory of a GPU, and the blocks that are in use. Taking and returning one runs no Python, so
 * it is quick and cannot swallow a Ctrl-C. simdfrag/backends/cuda/pool.py does all that needs the
 * driver. The GIL guards both types. */
#ifndef SIMDFRAG_BLOCKS_H
#define SIMDFRAG_BLOCKS_H

#include "api.h"

#define IDLE_BLOCKS 1024

typedef struct {
    unsigned long long address, size;
} extent;

typedef struct {
    PyObject_HEAD
    PyObject *spill; /* is given each block that cannot be kept as it is */
    unsigned long long limit, bytes;
    int count;
    extent idle[IDLE_BLOCKS]; /* oldest first */
} shelf;

typedef struct {
    PyObject_HEAD
    shelf *home;
    extent memory;
    char exported;
} block;

static int shelve(shelf *s, extent memory) {
    if (s->count == IDLE_BLOCKS || s->bytes + memory.size > s->limit) return 0;
    s->idle[s->count++] = memory, s->bytes += memory.size;
    return 1;
}

static extent unshelve(shelf *s, int place) {
    const extent memory = s->idle[place];
    memmove(s->idle + place, s->idle + place + 1, (--s->count - place) * sizeof memory);
    s->bytes -= memory.size;
    return memory;
}

static void block_dealloc(PyObject *self) {
    const block *b = (block *)self;
    if (b->memory.size && (b->exported || !shelve(b->home, b->memory)) && Py_IsInitialized()) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyObject *none = PyObject_CallFunction(b->home->spill, "KKO", b->memory.address, b->memory.size,
                                               b->exported ? Py_True : Py_False);
        if (!none) PyErr_WriteUnraisable(b->home->spill);
        Py_XDECREF(none);
        PyErr_Restore(type, value, traceback);
    }
    Py_DECREF(b->home);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef block_members[] = {
    {"address", T_ULONGLONG, offsetof(block, memory.address), READONLY, NULL},
    {"exported", T_BOOL, offsetof(block, exported), 0, "Whether another library has had it."},
    {NULL, 0, 0, 0, NULL},
};

static PyTypeObject block_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "simdfrag._calls.Block",
    .tp_basicsize = sizeof(block),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = block_dealloc,
    .tp_members = block_members,
};

static block *new_block(shelf *s, extent memory) {
    block *b = PyObject_New(block, &block_type);
    if (b) b->home = (shelf *)Py_NewRef(s), b->memory = memory, b->exported = 0;
    return b;
}

/* The latest idle block of this size. NULL if there is none, or on an error. */
static block *take_block(shelf *s, unsigned long long size) {
    int place = s->count;
    while (place-- && s->idle[place].size != size) {}
    block *b = place < 0 ? NULL : new_block(s, s->idle[place]);
    if (b) unshelve(s, place);
    return b;
}

static PyObject *shelf_take(PyObject *self, PyObject *size) {
    const unsigned long long bytes = PyLong_AsUnsignedLongLong(size);
    block *b = PyErr_Occurred() ? NULL : take_block((shelf *)self, bytes);
    return b || PyErr_Occurred() ? (PyObject *)b : Py_NewRef(Py_None);
}

static PyObject *shelf_adopt(PyObject *self, PyObject *args) {
    extent memory;
    if (!PyArg_ParseTuple(args, "KK", &memory.address, &memory.size)) return NULL;
    return (PyObject *)new_block((shelf *)self, memory);
}

static PyObject *shelf_keep(PyObject *self, PyObject *args) {
    extent memory;
    if (!PyArg_ParseTuple(args, "KK", &memory.address, &memory.size)) return NULL;
    return PyBool_FromLong(shelve((shelf *)self, memory));
}

static PyObject *shelf_evict(PyObject *self, PyObject *Py_UNUSED(none)) {
    shelf *s = (shelf *)self;
    return PyLong_FromUnsignedLongLong(s->count ? unshelve(s, 0).address : 0);
}

static PyObject *shelf_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *spill;
    shelf *s = PyArg_ParseTuple(args, "O", &spill) ? (shelf *)type->tp_alloc(type, 0) : NULL;
    if (s) s->spill = Py_NewRef(spill);
    return (PyObject *)s;
}

static void shelf_dealloc(PyObject *self) {
    Py_DECREF(((shelf *)self)->spill);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef shelf_methods[] = {
    {"take", shelf_take, METH_O, "An idle block of this size, or None."},
    {"adopt", shelf_adopt, METH_VARARGS, "A block for new memory, from its address and size."},
    {"keep", shelf_keep, METH_VARARGS, "Makes memory idle, and says whether there was room."},
    {"evict", shelf_evict, METH_NOARGS, "Gives up the oldest idle address, or 0."},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef shelf_members[] = {
    {"limit", T_ULONGLONG, offsetof(shelf, limit), 0, "The most bytes that may be idle."},
    {"bytes", T_ULONGLONG, offsetof(shelf, bytes), READONLY, "Those that are idle."},
    {NULL, 0, 0, 0, NULL},
};

static PyTypeObject shelf_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "simdfrag._calls.Shelf",
    .tp_basicsize = sizeof(shelf),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = shelf_new,
    .tp_dealloc = shelf_dealloc,
    .tp_methods = shelf_methods,
    .tp_members = shelf_members,
};

#endif
