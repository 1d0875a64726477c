/* A recorded call, and how to make it again. simdfrag/replay/plan.py writes these.
 *
 * A replay copies the plan's words to a workspace of its own, which also holds the temporaries, and
 * adds an address to each word that has a patch. The addresses are numbered: the workspace, then
 * the array arguments, then the new results. */
#ifndef SIMDFRAG_PLAN_H
#define SIMDFRAG_PLAN_H

#include <stdatomic.h>

#include "key.h"
#include "signals.h"

#define MAX_RESULTS 64
#define STACK_BYTES 8192
#define WORKSPACE_ALIGNMENT 64

enum { LAUNCH, MAP, MAP_DENSE };

/* The head of a step's words. */
typedef struct {
    int64_t kind, length; /* in words, with this head */
    int64_t code;         /* a program, or an sf_mapping */
    int64_t size;         /* the arena, the rank or the number of elements */
    int64_t divisible;    /* whether threads could share it */
    int64_t words[];      /* as the runtime takes them; a map has its operands, then its layout */
} step;

typedef struct {
    int64_t word, base;
} patch;

/* Where a float that the key left out goes, and in what type. Outside the two magnitudes, which
 * are given as bits, the call may have to warn. */
typedef struct {
    int64_t word, precision, min_exponent, size, least, greatest;
} slot;

typedef struct {
    Py_ssize_t users; /* the table, and the calls in progress */
    PyObject *record; /* owns all that is borrowed below */
    uint64_t hash;
    const char *key, *words, *patches, *slots;
    Py_ssize_t key_bytes, word_bytes, patch_bytes, slot_bytes, workspace, steps;
    PyObject *allocations; /* for each, a dtype, and the shape and strides as bytes */
    PyObject *results;     /* for each, an array's number, or a scalar's dtype, base and offset */
    unsigned long long written; /* a bit for each array argument */
    int several, brief, uninterruptible;
    struct pace {
        _Atomic int64_t nanoseconds; /* on one thread, or 0 if not known */
        _Atomic unsigned untimed;    /* runs to go before the next look at the clock */
        _Atomic unsigned shared;     /* counts the chances to share a short step */
    } pace[];
} plan;

static void release(plan *p) {
    if (--p->users) return;
    Py_DECREF(p->record);
    PyMem_Free(p);
}

static int numbers_fit(const plan *p, const key *k) {
    const slot *slots = (const slot *)p->slots;
    for (int i = 0; i < k->numbers; i++) {
        const int64_t magnitude = float_bits(k->number[i]) & INT64_MAX;
        if (magnitude < slots[i].least || magnitude > slots[i].greatest) return 0;
    }
    return 1;
}

/* Rounds to nearest even, for a value in the normal range of the slot's type. */
static uint64_t narrowed(uint64_t bits, const slot *to) {
    const int dropped = 53 - (int)to->precision;
    if (!dropped) return bits;
    const uint64_t magnitude = bits & INT64_MAX, below_half = ((uint64_t)1 << (dropped - 1)) - 1;
    const uint64_t rounded = (magnitude + below_half + (magnitude >> dropped & 1)) >> dropped;
    const uint64_t rebias = (uint64_t)(1022 + to->min_exponent) << (to->precision - 1);
    return (bits >> 63) << (8 * to->size - 1) | (rounded - rebias);
}

/* Returns nonzero if memory ran out. */
static int run_step(step *s, int threads, int large, sf_watch *watch) {
    void *code = (void *)(intptr_t)s->code;
    const sf_mapping *kernel = code;
    char **operands = (char **)s->words;
    if (s->kind == LAUNCH)
        return sf_launch(code, (char *)s->words, s->size, threads, large, NULL, watch);
    if (s->kind == MAP_DENSE) return sf_map_dense(kernel, operands, s->size, threads, watch);
    return sf_map(kernel, operands, (int)s->size, s->words + kernel->operands, threads, watch);
}

#define RELAXED memory_order_relaxed
#define BRIEF_NANOSECONDS 2000
#define UNTIMED_RUNS 15
#define SHORT_NANOSECONDS 50000
#define SHARED_RUNS 64

/* Shares a step among threads if its earlier runs were long enough for that to pay. */
static int run_paced(step *s, struct pace *pace, int threads, sf_watch *watch) {
    const unsigned untimed = atomic_load_explicit(&pace->untimed, RELAXED);
    if (untimed) {
        atomic_store_explicit(&pace->untimed, untimed - 1, RELAXED);
        return run_step(s, 1, 0, watch);
    }
    const int64_t known = atomic_load_explicit(&pace->nanoseconds, RELAXED);
    const int64_t start = sf_nanoseconds();
    int shared = known && sf_worth_sharing(known, start);
    /* A shared run says little of the time alone, so a short step runs alone now and then. */
    if (shared && known < SHORT_NANOSECONDS)
        shared = atomic_fetch_add_explicit(&pace->shared, 1, RELAXED) % SHARED_RUNS != 0;
    const int status = run_step(s, shared || !known ? threads : 1, shared, watch);
    if (watch->stopped) return status;
    int64_t taken = (sf_nanoseconds() - start + 1) * (shared ? threads : 1);
    /* One slow run may be an interruption, so the estimate rises by steps. */
    const int64_t most = shared ? known : known + known / 2 + 1;
    if (known && taken > most) taken = most;
    atomic_store_explicit(&pace->nanoseconds, taken, RELAXED);
    if (taken < BRIEF_NANOSECONDS) atomic_store_explicit(&pace->untimed, UNTIMED_RUNS, RELAXED);
    return status;
}

static int run_steps(plan *p, int64_t *words, int threads, sf_watch *watch) {
    sf_poll_timer timer = {0};
    for (Py_ssize_t i = 0; i < p->steps && !watch->stopped; i++) {
        step *s = (step *)words;
        if (!p->brief && sf_poll_is_due(watch, &timer)) sf_poll(watch, sf_get_mode());
        if (watch->stopped) break;
        const int paced = threads > 1 && s->divisible;
        if (paced ? run_paced(s, &p->pace[i], threads, watch) : run_step(s, 1, 0, watch)) return -1;
        words += s->length;
    }
    return 0;
}

static PyObject *allocate(PyObject *description) {
    PyObject *dtype = PyTuple_GET_ITEM(description, 0), *layout = PyTuple_GET_ITEM(description, 1);
    const npy_intp *shape = (const npy_intp *)PyBytes_AS_STRING(layout);
    const int rank = (int)(PyBytes_GET_SIZE(layout) / (2 * sizeof *shape));
    return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), rank, shape,
                                shape + rank, NULL, 0, NULL);
}

static PyObject *result(PyObject *description, PyObject **objects, char **bases) {
    if (PyLong_CheckExact(description)) return Py_NewRef(objects[PyLong_AsLong(description)]);
    char *data = bases[PyLong_AsLong(PyTuple_GET_ITEM(description, 1))] +
                 PyLong_AsSsize_t(PyTuple_GET_ITEM(description, 2));
    return PyArray_Scalar(data, (PyArray_Descr *)PyTuple_GET_ITEM(description, 0), NULL);
}

static PyObject *results(const plan *p, PyObject **objects, char **bases) {
    const Py_ssize_t count = PyTuple_GET_SIZE(p->results);
    if (!count) Py_RETURN_NONE;
    if (!p->several) return result(PyTuple_GET_ITEM(p->results, 0), objects, bases);
    PyObject *all = PyTuple_New(count);
    for (Py_ssize_t i = 0; all && i < count; i++) {
        PyObject *one = result(PyTuple_GET_ITEM(p->results, i), objects, bases);
        if (one) PyTuple_SET_ITEM(all, i, one);
        else Py_CLEAR(all);
    }
    return all;
}

/* Calls `note` on each argument that a plan writes to. Returns nonzero on an error. */
static int note_written(const plan *p, PyObject **arguments, int count, PyObject *note) {
    for (int i = 0; i < count; i++) {
        if (!(p->written >> i & 1)) continue;
        PyObject *returned = PyObject_CallOneArg(note, arguments[i]);
        if (!returned) return -1;
        Py_DECREF(returned);
    }
    return 0;
}

/* Inlined, its workspace would be on the stack once for each op within an op. */
__attribute__((noinline))
static PyObject *replay(plan *p, const key *k, int threads, PyObject *note) {
    char stack[STACK_BYTES], *memory = stack, *bases[1 + KEY_ARRAYS + MAX_RESULTS];
    PyObject *objects[1 + KEY_ARRAYS + MAX_RESULTS], *returned = NULL;
    const size_t bytes = p->workspace + WORKSPACE_ALIGNMENT;
    if (bytes > sizeof stack && !(memory = PyMem_RawMalloc(bytes))) return PyErr_NoMemory();
    bases[0] = memory + (-(uintptr_t)memory & (WORKSPACE_ALIGNMENT - 1));
    p->users++;

    int count = 1;
    for (int i = 0; i < k->arrays; i++, count++) {
        objects[count] = Py_NewRef(k->array[i]); /* a list may lose it to another thread */
        bases[count] = PyArray_BYTES(k->array[i]);
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(p->allocations); i++, count++) {
        if (!(objects[count] = allocate(PyTuple_GET_ITEM(p->allocations, i)))) goto done;
        bases[count] = PyArray_BYTES((PyArrayObject *)objects[count]);
    }

    int64_t *words = memcpy(bases[0], p->words, p->word_bytes);
    const patch *patches = (const patch *)p->patches;
    for (size_t i = 0; i < p->patch_bytes / sizeof *patches; i++)
        words[patches[i].word] += (intptr_t)bases[patches[i].base];
    const slot *slots = (const slot *)p->slots;
    for (int i = 0; i < k->numbers; i++)
        words[slots[i].word] = narrowed(float_bits(k->number[i]), &slots[i]);

    if (note && note_written(p, objects + 1, k->arrays, note)) goto done;
    if (!announce_launch()) goto done;
    sf_watch watch = {.poll = sf_run_handlers, .defers = p->uninterruptible};
    PyThreadState *state = p->brief ? NULL : PyEval_SaveThread();
    const int failed = run_steps(p, words, threads, &watch);
    if (state) PyEval_RestoreThread(state);
    returned = watch.raised ? raise_kept(&watch) : failed ? PyErr_NoMemory() : results(p, objects, bases);
done:
    while (--count) Py_DECREF(objects[count]);
    if (memory != stack) PyMem_RawFree(memory);
    release(p);
    return returned;
}

#endif
