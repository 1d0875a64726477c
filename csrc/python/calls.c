/* The module simdfrag._calls: the calls that are too short to afford Python or cffi.
 * It is linked into the cffi extension's file, so the two have one pool of threads. */
#include "api.h"
#include "fragments.h"
#include "scope.h"
#include "table.h"

static struct {
    PyObject *record;  /* stores the plan of a call */
    PyObject *backend; /* a context variable */
    PyObject *cpu;     /* the one class of backend whose calls are replayed, besides the default */
    PyObject *noting;  /* the class of a wrapper of that, which only has to hear of writes */
    PyObject *threads; /* a list of one int */
} python;

static long long replays;

static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *dtypes;
    if (!PyArg_ParseTuple(args, "OO!O!O!O!O!", &python.record, &PyContextVar_Type, &python.backend,
                          &PyType_Type, &python.cpu, &PyType_Type, &python.noting, &PyList_Type,
                          &python.threads, &PyTuple_Type, &dtypes))
        return NULL;
    Py_INCREF(args); /* for good */
    for (elements.count = 0; elements.count < PyTuple_GET_SIZE(dtypes); elements.count++) {
        PyArray_Descr *dtype = (PyArray_Descr *)PyTuple_GET_ITEM(dtypes, elements.count);
        if (elements.count == KEY_TYPES || !PyArray_DescrCheck(dtype))
            return PyErr_Format(PyExc_TypeError, "expected at most %d dtypes", KEY_TYPES);
        elements.type[elements.count] = dtype->typeobj;
        elements.size[elements.count] = (int)PyDataType_ELSIZE(dtype);
    }
    Py_RETURN_NONE;
}

/* Returns 0 on an error. */
static int record(const key *k, PyObject *function, PyObject *args, PyObject *keywords) {
    /* Python code may run from here on, and so let another thread empty a list of arrays. */
    for (int i = 0; i < k->arrays; i++) Py_INCREF(k->array[i]);
    PyObject *arrays = PyTuple_New(k->arrays), *numbers = PyTuple_New(k->numbers), *returned = NULL;
    if (arrays && numbers) {
        for (int i = 0; i < k->arrays; i++) PyTuple_SET_ITEM(arrays, i, (PyObject *)k->array[i]);
        for (int i = 0; i < k->numbers; i++) PyTuple_SET_ITEM(numbers, i, Py_NewRef(k->number[i]));
        returned = PyObject_CallFunction(python.record, "y#OOOOO", (const char *)k->words,
                                         (Py_ssize_t)k->length * 8, arrays, numbers, function, args,
                                         keywords);
    } else {
        for (int i = 0; i < k->arrays; i++) Py_DECREF(k->array[i]);
    }
    Py_XDECREF(arrays);
    Py_XDECREF(numbers);
    Py_XDECREF(returned);
    return returned != NULL;
}

/* Borrowed from an object that keeps it. */
static PyObject *attribute(PyObject *owner, const char *name) {
    PyObject *value = PyObject_GetAttrString(owner, name);
    Py_XDECREF(value);
    return value;
}

static PyObject *call_in_python(PyObject *function, PyObject *args, PyObject *keywords) {
    const modes saved = enter_default_mode();
    PyObject *returned = PyObject_Call(function, args, keywords);
    leave_default_mode(saved);
    return returned;
}

/* call(number, any_floats, function, args, keywords[, note]). See simdfrag/replay/cache.py. */
static PyObject *call(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
    if (count < 5 || !python.record || !(given[0] == Py_None || PyLong_CheckExact(given[0])) ||
        !PyTuple_Check(given[3]) || !PyDict_Check(given[4]))
        return PyErr_Format(PyExc_TypeError, "call(number, any_floats, function, args, keywords)");
    PyObject *function = given[2], *args = given[3], *keywords = given[4];
    if (given[0] == Py_None) return call_in_python(function, args, keywords);
    PyObject *backend = value_of(python.backend), *note = count > 5 ? given[5] : NULL;
    if (backend && !note && (PyObject *)Py_TYPE(backend) == python.noting)
        backend = (note = attribute(backend, "note")) ? attribute(backend, "inner") : NULL;
    if (!backend) return NULL;
    const int replayable = backend == Py_None || (PyObject *)Py_TYPE(backend) == python.cpu;
    const uint64_t number = PyLong_AsUnsignedLongLongMask(given[0]);
    const int threads = (int)PyLong_AsLong(PyList_GET_ITEM(python.threads, 0));

    key k;
    /* If no plan serves these floats among others, there may be one for them alone. */
    for (int any_floats = given[1] == Py_True, recorded = 0; replayable;) {
        if (!make_key(&k, number, threads, backend, args, keywords, any_floats)) break;
        const uint64_t hash = hash_words(k.words, k.length);
        plan *p = *find_plan(hash, k.words, (Py_ssize_t)k.length * 8);
        if (!p && !recorded && seen_before(hash)) {
            if (!record(&k, function, args, keywords)) return NULL;
            recorded = 1;
            continue; /* with a new key, as Python code has run */
        }
        if (p && p->steps && numbers_fit(p, &k)) {
            replays++;
            return replay(p, &k, threads, note);
        }
        if (!p || !k.numbers) break;
        any_floats = recorded = 0;
    }
    return call_in_python(function, args, keywords);
}

/* store(key, *plan), where a key alone says that its calls cannot be replayed. */
static PyObject *store(PyObject *Py_UNUSED(module), PyObject *args) {
    plan head = {.users = 1, .record = args};
    PyObject *owners;
    if (!PyArg_ParseTuple(args, "y#|ny#y#y#nO!O!KpppO", &head.key, &head.key_bytes, &head.steps,
                          &head.words, &head.word_bytes, &head.patches, &head.patch_bytes,
                          &head.slots, &head.slot_bytes, &head.workspace, &PyTuple_Type,
                          &head.allocations, &PyTuple_Type, &head.results, &head.written,
                          &head.several, &head.brief, &head.uninterruptible, &owners))
        return NULL;
    if (head.allocations && PyTuple_GET_SIZE(head.allocations) > MAX_RESULTS)
        return PyErr_Format(PyExc_ValueError, "a plan has at most %d results", MAX_RESULTS);
    head.hash = hash_words((const uint64_t *)head.key, head.key_bytes / 8);
    plan *p = PyMem_Calloc(1, sizeof head + head.steps * sizeof *p->pace);
    if (!p) return PyErr_NoMemory();
    memcpy(p, &head, sizeof head);
    Py_INCREF(args);
    keep_plan(p);
    Py_RETURN_NONE;
}

static PyObject *forget(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    forget_plans();
    forget_seen();
    Py_RETURN_NONE;
}

static PyObject *counts(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return Py_BuildValue("nL", plans.count, replays);
}

static PyObject *address(PyObject *Py_UNUSED(module), PyObject *array) {
    if (!PyArray_Check(array)) return PyErr_Format(PyExc_TypeError, "expected a NumPy array");
    return PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)array));
}

static PyMethodDef methods[] = {
    {"configure", configure, METH_VARARGS, "Names the Python state that a call depends on."},
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, "Makes, records or replays a call."},
    {"store", store, METH_VARARGS, "Keeps the plan for a key."},
    {"forget", forget, METH_NOARGS, "Drops every plan."},
    {"counts", counts, METH_NOARGS, "The plans and refusals held, and the calls replayed so far."},
    {"address", address, METH_O, "The address of an array's first element."},
    {"reraise", reraise, METH_O, "Raises the exception in the sf_watch at an address."},
    {"deferring", deferring, METH_VARARGS, "Calls a function under another handler of SIGINT."},
    {"fragment_op", fragment_op, METH_VARARGS, "A function of fragments that runs one kernel."},
    {"fragment_method", fragment_method, METH_VARARGS, "A method that is such a function if it can."},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__calls(void) {
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "simdfrag._calls", .m_size = -1,
                                 .m_methods = methods};
    if (PyArray_ImportNumPyAPI() < 0 || !import_interrupts()) return NULL;
    PyObject *made = PyModule_Create(&module);
    if (made && PyModule_AddType(made, &scope_type)) Py_CLEAR(made);
    return made;
}
