/* Makes a recorded call again on a GPU. simdfrag/replay/gpu.py writes these plans.
 *
 * The words, patches and slots are those of plan.h. The addresses are numbered: none, then the
 * array arguments, then the allocations, which are all made before the first launch. */
#ifndef SIMDFRAG_GPU_PLAN_H
#define SIMDFRAG_GPU_PLAN_H

#include "blocks.h"
#include "plan.h"

/* The first words. The functions are the driver's, and each returns its error code. */
typedef struct {
    uintptr_t context, stream;
    int (*get_context)(uintptr_t *);
    int (*push_context)(uintptr_t);
    int (*launch)(uintptr_t entry, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  unsigned shared, uintptr_t stream, void **parameters, void **extra);
    int (*pop_context)(uintptr_t *);
    int64_t starts[];
} gpu_head;

enum driver_function { GET_CONTEXT, PUSH_CONTEXT, LAUNCH_KERNEL, POP_CONTEXT };

/* The head of a step's words. */
typedef struct {
    int64_t length; /* in words, with this head */
    int64_t entry, blocks, threads, shared;
    int64_t words[];
} gpu_start;

/* Of the recipe's owners: the idle memory, unless a library allocates, and what raises an error. */
enum { SHELF, RAISE };

/* Returns the driver's code, and notes the function that gave it. It needs no GIL. */
static int run_starts(gpu_head *head, Py_ssize_t count, enum driver_function *failed) {
    uintptr_t current;
    int code = head->get_context(&current);
    if (code) return *failed = GET_CONTEXT, code;
    const int pushes = current != head->context;
    if (pushes && (code = head->push_context(head->context))) return *failed = PUSH_CONTEXT, code;
    for (int64_t *words = head->starts; count-- && !code;) {
        gpu_start *s = (gpu_start *)words;
        void *parameters[] = {s->words};
        code = head->launch(s->entry, s->blocks, 1, 1, s->threads, 1, 1, s->shared, head->stream,
                            parameters, NULL);
        words += s->length;
    }
    const int unpopped = pushes ? head->pop_context(&current) : 0;
    *failed = code ? LAUNCH_KERNEL : POP_CONTEXT;
    return code ? code : unpopped;
}

/* The owner of new memory, for a description of its size, shape and type. */
static PyObject *allocate_on_gpu(PyObject *description, PyObject *idle, PyObject *place, char **address) {
    block *b = idle == Py_None ? NULL : take_block((shelf *)idle, field(description, 0));
    if (b) *address = (char *)(uintptr_t)b->memory.address;
    if (b || PyErr_Occurred()) return (PyObject *)b;
    PyObject *array = PyObject_CallMethodObjArgs(place, device_arrays.allocate, PyTuple_GET_ITEM(description, 1),
                                                 PyTuple_GET_ITEM(description, 2), NULL);
    if (!array) return NULL;
    PyObject *owner = Py_NewRef(*device_field(array, OWNER));
    *address = PyLong_AsVoidPtr(*device_field(array, ADDRESS));
    Py_DECREF(array);
    return owner;
}

/* An argument's number, or a view: an allocation's number, an offset, and the other fields. */
static PyObject *gpu_result(PyObject *description, PyObject **objects, char **bases, PyObject *place) {
    if (PyLong_CheckExact(description)) return Py_NewRef(objects[PyLong_AsLong(description)]);
    const Py_ssize_t number = field(description, 0);
    return new_device_array(bases[number] + field(description, 1), objects[number], place,
                            &PyTuple_GET_ITEM(description, 2));
}

static PyObject *gpu_results(const recipe *r, PyObject **objects, char **bases, PyObject *place) {
    const Py_ssize_t count = PyTuple_GET_SIZE(r->results);
    if (!count) Py_RETURN_NONE;
    if (!r->several) return gpu_result(PyTuple_GET_ITEM(r->results, 0), objects, bases, place);
    PyObject *all = PyTuple_New(count);
    for (Py_ssize_t i = 0; all && i < count; i++) {
        PyObject *one = gpu_result(PyTuple_GET_ITEM(r->results, i), objects, bases, place);
        if (one) PyTuple_SET_ITEM(all, i, one);
        else Py_CLEAR(all);
    }
    return all;
}

/* Takes over one use of the plan. */
__attribute__((noinline))
static PyObject *replay_on_gpu(plan *p, const key *k, listener to) {
    const recipe *r = &p->recipe;
    int64_t stack[STACK_BYTES / 8];
    char *bases[1 + KEY_ARRAYS + MAX_RESULTS];
    PyObject *objects[1 + KEY_ARRAYS + MAX_RESULTS], *returned = NULL;
    PyObject *place = Py_NewRef(*device_field(k->array[0], PLACE));
    int64_t *words = (size_t)r->word_bytes > sizeof stack ? PyMem_RawMalloc(r->word_bytes) : stack;
    int count = 1;
    for (int i = 0; i < k->arrays; i++, count++) objects[count] = Py_NewRef(k->array[i]), bases[count] = k->start[i];

    PyObject *none = words ? PyObject_CallMethodNoArgs(place, device_arrays.check_stream) : PyErr_NoMemory();
    if (!none) goto done;
    Py_DECREF(none);
    PyObject *idle = PyTuple_GET_ITEM(r->owners, SHELF);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(r->allocations); i++, count++)
        if (!(objects[count] = allocate_on_gpu(PyTuple_GET_ITEM(r->allocations, i), idle, place, &bases[count])))
            goto done;
    fill_words(words, p, k, bases);

    if (to.function && note_written(r, k->arrays, to)) goto done;
    if (!announce_launch()) goto done;
    enum driver_function failed;
    /* A launch waits if the queue is full, and what is ahead of it may be a callback into Python. */
    PyThreadState *state = PyEval_SaveThread();
    const int code = run_starts((gpu_head *)words, r->steps, &failed);
    PyEval_RestoreThread(state);
    returned = code ? PyObject_CallFunction(PyTuple_GET_ITEM(r->owners, RAISE), "ii", failed, code)
                    : gpu_results(r, objects, bases, place);
done:
    while (--count) Py_DECREF(objects[count]);
    Py_DECREF(place);
    if (words != stack) PyMem_RawFree(words);
    release_plan(&p->head);
    return returned;
}

#endif
