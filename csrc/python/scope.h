/* State that lasts for one block or one call. Python runs no signal handler inside these functions,
 * so Ctrl-C cannot part a change from its undoing. See simdfrag/runtime/scopes.py. */
#ifndef SIMDFRAG_SCOPE_H
#define SIMDFRAG_SCOPE_H

#include "api.h"

/* The floating-point mode of the user's code, while the library's Python runs in the default one. */
static _Thread_local uint64_t users_mode = SF_DEFAULT_MODE;

typedef struct {
    uint64_t found, users;
} modes;

static inline modes enter_default_mode(void) {
    modes saved = {sf_enter_mode(), SF_DEFAULT_MODE};
    if (saved.found != SF_DEFAULT_MODE) saved.users = users_mode, users_mode = saved.found;
    return saved;
}

static inline void leave_default_mode(modes saved) {
    if (saved.found != SF_DEFAULT_MODE) users_mode = saved.users;
    sf_leave_mode(saved.found);
}

typedef struct {
    PyObject_HEAD
    PyObject *variable, *token; /* null unless it has been entered */
    modes saved;
} scope;

/* self.settings() gives a context variable, its value, and whether to set the default mode too. */
static PyObject *scope_enter(PyObject *object, PyObject *Py_UNUSED(none)) {
    scope *self = (scope *)object;
    PyObject *settings = PyObject_CallMethod(object, "settings", NULL), *variable, *value;
    int sets_mode;
    if (settings && self->token) {
        PyErr_SetString(PyExc_RuntimeError, "this `with` block is open already; make another");
    } else if (settings &&
               PyArg_ParseTuple(settings, "O!Op", &PyContextVar_Type, &variable, &value, &sets_mode) &&
               (self->token = PyContextVar_Set(variable, value))) {
        self->variable = Py_NewRef(variable);
        self->saved = sets_mode ? enter_default_mode() : (modes){SF_DEFAULT_MODE, SF_DEFAULT_MODE};
    }
    Py_XDECREF(settings);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *scope_exit(PyObject *object, PyObject *Py_UNUSED(args)) {
    scope *self = (scope *)object;
    const int failed = self->token && PyContextVar_Reset(self->variable, self->token);
    if (self->token && !failed) leave_default_mode(self->saved);
    Py_CLEAR(self->token);
    Py_CLEAR(self->variable);
    return failed ? NULL : Py_NewRef(Py_None);
}

/* Python 3.14 may raise between __enter__ and the block. It then drops the scope, which ends it. */
static void scope_dealloc(PyObject *self) {
    if (((scope *)self)->token) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(scope_exit(self, NULL));
        PyErr_Restore(type, value, traceback);
    }
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef scope_methods[] = {
    {"__enter__", scope_enter, METH_NOARGS, NULL},
    {"__exit__", scope_exit, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyTypeObject scope_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "simdfrag._calls.Scope",
    .tp_basicsize = sizeof(scope),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = scope_dealloc,
    .tp_methods = scope_methods,
};

#endif
