/* The module simdfrag._calls: the calls that are too short to afford Python or cffi.
 * It is linked into the cffi extension's file, so the two have one pool of threads. */
#include "api.h"
#include "family.h"
#include "fragments.h"
#include "gpu_plan.h"
#include "scope.h"
#include "tensors.h"

static struct {
    PyObject *record;  /* stores the plan of a call */
    PyObject *backend; /* a context variable */
    PyObject *cpu;     /* the one class of backend whose calls are replayed, besides the default */
    PyObject *noting;  /* the class of a wrapper of that, which only has to hear of writes */
    PyObject *threads; /* a list of one int */
} python;

static table plans;

static long long replays, instances;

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
        elements.dtype[elements.count] = dtype;
        elements.type[elements.count] = dtype->typeobj;
        elements.size[elements.count] = (int)PyDataType_ELSIZE(dtype);
    }
    Py_RETURN_NONE;
}

/* One call, with all that its plans are kept under besides its arguments. */
typedef struct {
    uint64_t number;
    int any_floats, threads;
    int on_views; /* whether Python, if it has to make this call, will ask again with other views */
    PyObject *backend, *function, *args, *keywords;
} request;

/* `Family` in simdfrag/replay/general.py. */
static PyObject *describe_family(const family *f, const key *k) {
    /* Copied first, as an allocation may run Python code that evicts the family. */
    char varied[KEY_SIZES];
    memcpy(varied, f->varied, k->sizes);
    PyObject *sizes = PyTuple_New(k->sizes);
    for (int i = 0; sizes && i < k->sizes; i++) {
        PyObject *size = PyLong_FromLongLong(k->size[i]);
        if (size) PyTuple_SET_ITEM(sizes, i, size);
        else Py_CLEAR(sizes);
    }
    return Py_BuildValue("Ny#y#", sizes, varied, (Py_ssize_t)k->sizes, k->pair, (Py_ssize_t)2 * k->pairs);
}

/* With a family, it asks for a general plan too. Returns 0 on an error. */
static int record(const request *r, const key *k, const family *f) {
    /* Python code may run from here on, and so let another thread empty a list of arrays. */
    for (int i = 0; i < k->arrays; i++) Py_INCREF(k->array[i]);
    PyObject *sizes = f ? describe_family(f, k) : Py_NewRef(Py_None), *returned = NULL;
    PyObject *arrays = sizes ? PyTuple_New(k->arrays) : NULL;
    PyObject *numbers = arrays ? PyTuple_New(k->numbers) : NULL;
    if (numbers) {
        for (int i = 0; i < k->arrays; i++) PyTuple_SET_ITEM(arrays, i, k->array[i]);
        for (int i = 0; i < k->numbers; i++) PyTuple_SET_ITEM(numbers, i, Py_NewRef(k->number[i]));
        returned = PyObject_CallFunction(python.record, "y#OOOOOO", (const char *)k->words,
                                         (Py_ssize_t)k->length * 8, arrays, numbers, sizes, r->function,
                                         r->args, r->keywords);
    } else {
        for (int i = 0; i < k->arrays; i++) Py_DECREF(k->array[i]);
    }
    Py_XDECREF(sizes);
    Py_XDECREF(arrays);
    Py_XDECREF(numbers);
    Py_XDECREF(returned);
    return returned != NULL;
}

/* One use of the plan from a general one. It is kept if its signature has come before, so that it
 * learns which of its steps to share among threads. */
static plan *instance_of(const general *g, const key *k, int sightings) {
    plan *p = instantiate(g, k);
    if (!p) return NULL;
    instances++;
    if (sightings > 1) p->users++, add(&plans, &p->head);
    return p;
}

/* One use of the plan for a call, and its key. NULL if it has none, or on an error. */
static plan *plan_for(const request *r, key *k) {
    /* If no plan serves these floats among others, there may be one for them alone. */
    for (int any_floats = r->any_floats, recorded = 0;;) {
        if (!make_key(k, r->number, r->threads, r->backend, r->args, r->keywords, any_floats)) return NULL;
        plan *p = (plan *)find(&plans, k->hash, k->words, k->length);
        if (p && p->recipe.steps && numbers_fit(&p->recipe, k)) return p->users++, p;
        family *f = p || recorded ? NULL : family_of(k);
        const general *g = NULL;
        if (f) {
            const int sightings = count_sighting(k->hash ^ (uint64_t)r->on_views << 8);
            g = find_general(f, k, sightings);
            if (g && numbers_fit(&g->recipe, k)) return instance_of(g, k, sightings);
            const enum recording kind = g ? NO_RECORDING : note_miss(f, k, sightings);
            if (kind == EXACT || (kind == GENERAL && !k->on_gpu)) {
                if (!record(r, k, kind == GENERAL ? f : NULL)) return NULL;
                recorded = 1;
                continue; /* with a new key, as Python code has run */
            }
        }
        if (!k->numbers || !(p || g || (f && f->refused))) return NULL;
        any_floats = recorded = 0;
    }
}

static inline PyObject *replay_anywhere(plan *p, const key *k, int threads, listener to) {
    replays++;
    return k->on_gpu ? replay_on_gpu(p, k, to) : replay(p, k, threads, to);
}

/* Replays a call on views of its tensors. NULL with no error set if it is left to Python. */
__attribute__((noinline))
static PyObject *replay_on_tensors(request r, key *k) {
    if (!is_eager()) return NULL;
    tensor_views views;
    views.count = 0, r.on_views = 1;
    /* What takes any floats may be a kernel, whose keywords are to reach it as they were given. */
    r.args = inward(&views, r.args, -1, 1);
    r.keywords = r.args ? keywords_inward(&views, r.keywords, !r.any_floats) : NULL;
    plan *p = r.keywords ? plan_for(&r, k) : NULL;
    PyObject *tensors[KEY_ARRAYS], *returned = NULL;
    if (p) {
        for (int i = 0; i < k->arrays; i++) tensors[i] = tensor_of(&views, k->array[i]);
        returned = replay_anywhere(p, k, r.threads, (listener){torch.mark_written, tensors});
        if (returned && views.count) Py_SETREF(returned, outward(&views, k, returned));
    }
    Py_XDECREF(r.args);
    Py_XDECREF(r.keywords);
    return returned;
}

/* The same for any call. Inlined, its key would be on the stack once for each op within an op. */
__attribute__((noinline))
static PyObject *try_replay(const request *r, PyObject *note) {
    key k;
    plan *p = plan_for(r, &k);
    if (p) return replay_anywhere(p, &k, r->threads, (listener){note, k.array});
    return !note && is_pytorch(k.obstacle) ? replay_on_tensors(*r, &k) : NULL;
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
    PyObject *returned = NULL;
    if (backend == Py_None || (PyObject *)Py_TYPE(backend) == python.cpu) {
        const int threads = (int)PyLong_AsLong(PyList_GET_ITEM(python.threads, 0));
        const request r = {PyLong_AsUnsignedLongLongMask(given[0]), given[1] == Py_True, threads, 0,
                           backend, function, args, keywords};
        returned = try_replay(&r, note);
        sweep();
    }
    return returned || PyErr_Occurred() ? returned : call_in_python(function, args, keywords);
}

/* store(key, *plan, *general), where a key alone says that its calls cannot be replayed. */
static PyObject *store(PyObject *Py_UNUSED(module), PyObject *args) {
    general made = {.head.release = release_general, .recipe.record = args};
    recipe *r = &made.recipe;
    const uint64_t *key;
    const char *registers = NULL;
    Py_ssize_t key_bytes, register_bytes = 0;
    if (!PyArg_ParseTuple(args, "y#|ny#y#y#O!O!KppO!y#y#y#", &key, &key_bytes, &r->steps, &r->words,
                          &r->word_bytes, &r->patches, &r->patch_bytes, &r->slots, &r->slot_bytes,
                          &PyTuple_Type, &r->allocations, &PyTuple_Type, &r->results, &r->written,
                          &r->several, &r->uninterruptible, &PyTuple_Type, &r->owners, &registers,
                          &register_bytes, &made.code, &made.code_bytes, &made.fills, &made.fill_bytes))
        return NULL;
    if (r->allocations && PyTuple_GET_SIZE(r->allocations) > MAX_RESULTS)
        return PyErr_Format(PyExc_ValueError, "a plan has at most %d results", MAX_RESULTS);
    const int length = (int)(key_bytes / 8);
    uint64_t family_hash;
    const uint64_t hash = hash_key(key, length, &family_hash);
    family *f = (family *)find(&families, family_hash, key, family_length(key));
    if (f && !r->steps) f->refused = 1;
    if (registers && f) {
        general *g = PyMem_Malloc(sizeof made + register_bytes);
        if (!g) return PyErr_NoMemory();
        made.head.bytes = 2 * register_bytes + r->word_bytes + made.code_bytes + made.fill_bytes;
        *g = made;
        memcpy(g->registers, registers, register_bytes);
        Py_INCREF(args);
        add_general(f, g);
    } else if (!registers && !find(&plans, hash, key, length)) { /* or another thread was first */
        plan *p = new_plan(r, hash, key, length);
        if (!p) return PyErr_NoMemory();
        add(&plans, &p->head);
    }
    Py_RETURN_NONE;
}

static PyObject *forget_signatures(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    clear(&plans);
    forget_seen();
    sweep();
    Py_RETURN_NONE;
}

static PyObject *forget(PyObject *module, PyObject *none) {
    clear(&families);
    return forget_signatures(module, none);
}

/* set_patience(least, most) gives those before. */
static PyObject *set_patience(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned short least, most;
    if (!PyArg_ParseTuple(args, "HH", &least, &most)) return NULL;
    PyObject *before = Py_BuildValue("ii", patience.least, patience.most);
    patience.least = least, patience.most = most;
    return before;
}

static PyObject *counts(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return Py_BuildValue("iLL", plans.count, replays, instances);
}

static PyObject *address(PyObject *Py_UNUSED(module), PyObject *array) {
    if (!PyArray_Check(array)) return PyErr_Format(PyExc_TypeError, "expected a NumPy array");
    return PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)array));
}

static PyMethodDef methods[] = {
    {"configure", configure, METH_VARARGS, "Names the Python state that a call depends on."},
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, "Makes, records or replays a call."},
    {"accept_tensors", accept_tensors, METH_VARARGS, "Lets replays read PyTorch's tensors in C."},
    {"accept_device_arrays", accept_device_arrays, METH_VARARGS, "Lets calls on a GPU be replayed."},
    {"set_patience", set_patience, METH_VARARGS, "Sets the misses before a general recording."},
    {"store", store, METH_VARARGS, "Keeps the plan for a key."},
    {"forget", forget, METH_NOARGS, "Drops every plan."},
    {"forget_signatures", forget_signatures, METH_NOARGS, "Drops all but the general plans."},
    {"counts", counts, METH_NOARGS, "The plans held, the replays, and the plans made from general ones."},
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
    PyTypeObject *types[] = {&scope_type, &shelf_type, &block_type};
    for (size_t i = 0; made && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(made, types[i])) Py_CLEAR(made);
    return made;
}
