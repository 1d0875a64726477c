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
#include "table.h"

#define MAX_RESULTS 64
#define STACK_BYTES 8192
#define WORKSPACE_ALIGNMENT 64

enum { LAUNCH, MAP, MAP_DENSE };

/* The first words. The steps follow, and then the layouts and the addresses of the results. */
enum { WORKSPACE_BYTES, WORK, FIRST_STEP };

/* Maps over no more elements than this keep the GIL: to hand it over could cost more than they do. */
#define BRIEF_WORK 2048

/* The head of a step's words. */
typedef struct {
    int64_t kind, length; /* in words, with this head */
    int64_t code;         /* a program, or an sf_mapping */
    int64_t size;         /* the arena, the rank or the number of elements */
    int64_t parts;        /* that threads could share */
    int64_t large;        /* nonzero if that is sure to pay */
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

/* What Python has recorded. One with no steps says that a call cannot be replayed. */
typedef struct {
    PyObject *record; /* owns all that is borrowed below */
    const char *words, *patches, *slots;
    Py_ssize_t word_bytes, patch_bytes, slot_bytes, steps;
    PyObject *allocations; /* for each, a dtype, a rank, and the word where its layout starts */
    PyObject *results;     /* for each, an array's number, or a scalar's dtype and word */
    PyObject *owners;      /* keep the code loaded */
    unsigned long long written; /* a bit for each array argument */
    int several, uninterruptible;
} recipe;

typedef struct {
    entry head;
    Py_ssize_t users; /* the table, and the calls in progress */
    recipe recipe;
    int64_t *words; /* the recipe's, for the sizes of this key */
    struct pace {
        _Atomic int64_t nanoseconds; /* on one thread, or 0 if not known */
        _Atomic unsigned untimed;    /* runs to go before the next look at the clock */
        _Atomic unsigned shared;     /* counts the chances to share a short step */
    } pace[];
} plan;

static void release_plan(entry *e) {
    plan *p = (plan *)e;
    if (--p->users) return;
    Py_DECREF(p->recipe.record);
    PyMem_Free(p);
}

/* It has one user. NULL, with no error set, if memory ran out. */
static plan *new_plan(const recipe *r, uint64_t hash, const uint64_t *key, int length) {
    const size_t paces = r->steps * sizeof(struct pace);
    const size_t bytes = sizeof(plan) + paces + r->word_bytes + 8 * length;
    plan *p = PyMem_Malloc(bytes);
    if (!p) return NULL;
    p->users = 1, p->recipe = *r, p->words = (int64_t *)(p->pace + r->steps);
    Py_INCREF(r->record);
    memset(p->pace, 0, paces);
    if (r->word_bytes) memcpy(p->words, r->words, r->word_bytes);
    key = memcpy((char *)p->words + r->word_bytes, key, 8 * length);
    p->head = (entry){NULL, hash, key, length, 0, bytes + r->word_bytes + r->patch_bytes, release_plan};
    return p;
}

static int numbers_fit(const recipe *r, const key *k) {
    const slot *slots = (const slot *)r->slots;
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
    int shared = known ? sf_worth_sharing(known, start) : s->large != 0;
    /* A shared run says little of the time alone, so a short step runs alone now and then. */
    if (shared && known && known < SHORT_NANOSECONDS)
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

static int run_steps(plan *p, int64_t *words, int brief, int threads, sf_watch *watch) {
    sf_poll_timer timer = {0};
    for (Py_ssize_t i = 0; i < p->recipe.steps && !watch->stopped; i++) {
        step *s = (step *)words;
        if (!brief && sf_poll_is_due(watch, &timer)) sf_poll(watch, sf_get_mode());
        if (watch->stopped) break;
        const int paced = threads > 1 && s->parts > 1;
        if (paced ? run_paced(s, &p->pace[i], threads, watch) : run_step(s, 1, 0, watch)) return -1;
        words += s->length;
    }
    return 0;
}

static inline Py_ssize_t field(PyObject *description, int number) {
    return PyLong_AsSsize_t(PyTuple_GET_ITEM(description, number));
}

static PyObject *allocate(PyObject *description, const int64_t *words) {
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(PyTuple_GET_ITEM(description, 0));
    const int rank = (int)field(description, 1);
    const npy_intp *shape = (const npy_intp *)(words + field(description, 2));
    return PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, shape + rank, NULL, 0, NULL);
}

static PyObject *result(PyObject *description, PyObject **objects, const int64_t *words) {
    if (PyLong_CheckExact(description)) return Py_NewRef(objects[PyLong_AsLong(description)]);
    char *data = (char *)(intptr_t)words[field(description, 1)];
    return PyArray_Scalar(data, (PyArray_Descr *)PyTuple_GET_ITEM(description, 0), NULL);
}

static PyObject *results(const recipe *r, PyObject **objects, const int64_t *words) {
    const Py_ssize_t count = PyTuple_GET_SIZE(r->results);
    if (!count) Py_RETURN_NONE;
    if (!r->several) return result(PyTuple_GET_ITEM(r->results, 0), objects, words);
    PyObject *all = PyTuple_New(count);
    for (Py_ssize_t i = 0; all && i < count; i++) {
        PyObject *one = result(PyTuple_GET_ITEM(r->results, i), objects, words);
        if (one) PyTuple_SET_ITEM(all, i, one);
        else Py_CLEAR(all);
    }
    return all;
}

/* Who is to hear of writes: `function` is called on the subject of each written array, if any. */
typedef struct {
    PyObject *function, *const *subjects;
} listener;

/* Returns nonzero on an error. */
static int note_written(const recipe *r, int count, listener to) {
    for (int i = 0; i < count; i++) {
        if (!(r->written >> i & 1) || !to.subjects[i]) continue;
        PyObject *returned = PyObject_CallOneArg(to.function, to.subjects[i]);
        if (!returned) return -1;
        Py_DECREF(returned);
    }
    return 0;
}

/* The words of one replay, from its addresses. */
static inline void fill_words(int64_t *words, const plan *p, const key *k, char *const *bases) {
    const recipe *r = &p->recipe;
    memcpy(words, p->words, r->word_bytes);
    const patch *patches = (const patch *)r->patches;
    for (size_t i = 0; i < r->patch_bytes / sizeof *patches; i++)
        words[patches[i].word] += (intptr_t)bases[patches[i].base];
    const slot *slots = (const slot *)r->slots;
    for (int i = 0; i < k->numbers; i++)
        words[slots[i].word] = narrowed(float_bits(k->number[i]), &slots[i]);
}

/* Takes over one use of the plan. Inlined, its workspace would be on the stack once for each op
 * within an op. */
__attribute__((noinline))
static PyObject *replay(plan *p, const key *k, int threads, listener to) {
    const recipe *r = &p->recipe;
    char stack[STACK_BYTES], *bases[1 + KEY_ARRAYS + MAX_RESULTS];
    PyObject *objects[1 + KEY_ARRAYS + MAX_RESULTS], *returned = NULL;
    const size_t bytes = p->words[WORKSPACE_BYTES] + WORKSPACE_ALIGNMENT;
    char *memory = bytes > sizeof stack ? PyMem_RawMalloc(bytes) : stack;
    int count = 1;
    if (!memory) {
        PyErr_NoMemory();
        goto done;
    }
    bases[0] = memory + (-(uintptr_t)memory & (WORKSPACE_ALIGNMENT - 1));

    for (int i = 0; i < k->arrays; i++, count++) {
        objects[count] = Py_NewRef(k->array[i]); /* a list may lose it to another thread */
        bases[count] = k->start[i];
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(r->allocations); i++, count++) {
        if (!(objects[count] = allocate(PyTuple_GET_ITEM(r->allocations, i), p->words))) goto done;
        bases[count] = PyArray_BYTES((PyArrayObject *)objects[count]);
    }

    int64_t *words = (int64_t *)bases[0];
    fill_words(words, p, k, bases);

    if (to.function && note_written(r, k->arrays, to)) goto done;
    if (!announce_launch()) goto done;
    sf_watch watch = {.poll = sf_run_handlers, .defers = r->uninterruptible};
    const int brief = words[WORK] <= BRIEF_WORK;
    PyThreadState *state = brief ? NULL : PyEval_SaveThread();
    const int failed = run_steps(p, words + FIRST_STEP, brief, threads, &watch);
    if (state) PyEval_RestoreThread(state);
    returned = watch.raised ? raise_kept(&watch) : failed ? PyErr_NoMemory() : results(r, objects, words);
done:
    while (--count) Py_DECREF(objects[count]);
    if (memory != stack) PyMem_RawFree(memory);
    release_plan(&p->head);
    return returned;
}

#endif
