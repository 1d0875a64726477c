/* Runs the instances of a program over the pool. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "../abi.h"
#include "mode.h"
#include "pool.h"
#include "stack.h"
#include "tasks.h"

#define ARENA_ALIGNMENT 128
#define WORTH_SHARING_NANOSECONDS 50000
#define TASKS_PER_THREAD 32
/* The CPU time that an instance still gets when its job is over, so that a short one ends whole. */
#define GRACE_MILLISECONDS 10

/* Each thread keeps its arena from call to call: fresh pages cost more than a small program. */
typedef struct {
    int64_t size;
} arena_header;

static pthread_key_t arena_key;

__attribute__((constructor)) static void make_arena_key(void) {
    pthread_key_create(&arena_key, free);
}

static char *arena_of_size(int64_t size) {
    void *memory = pthread_getspecific(arena_key);
    if (!memory || ((arena_header *)memory)->size < size) {
        free(memory);
        if (posix_memalign(&memory, ARENA_ALIGNMENT, ARENA_ALIGNMENT + size)) memory = NULL;
        pthread_setspecific(arena_key, memory);
        if (!memory) return NULL;
        ((arena_header *)memory)->size = size;
    }
    return (char *)memory + ARENA_ALIGNMENT;
}

typedef struct {
    sf_program *program;
    const int64_t *words;
    int64_t arena_size, first, total, grain;
    atomic_int failed;
    sf_fault fault;
    sf_watch *watch;
    sf_tasks tasks;
} job;

/* One thread's part in a job. Only the caller's has a watch. */
typedef struct {
    sf_meter meter; /* first, so that its poll can find the rest */
    const job *job;
    char *arena;
    uint64_t mode;
    sf_watch *watch;
    sf_poll_timer timer;
    int64_t deadline; /* on the thread's CPU clock, once it has seen that the job is over */
} part;

static int is_over(const job *j) { return j->failed || sf_stopped(j->watch); }

/* A call that the poll makes gets another arena, since it could move this one. */
static void poll_with_arena_aside(const part *p) {
    void *memory = pthread_getspecific(arena_key);
    pthread_setspecific(arena_key, NULL);
    sf_poll(p->watch, p->mode);
    free(pthread_getspecific(arena_key));
    pthread_setspecific(arena_key, memory);
}

static void poll_in_instance(sf_meter *meter) {
    part *p = (part *)meter;
    if (p->watch && !is_over(p->job) && sf_poll_is_due_at(p->watch, sf_milliseconds(SF_CHEAP_CLOCK)))
        poll_with_arena_aside(p);
    if (is_over(p->job)) {
        const int64_t now = sf_milliseconds(CLOCK_THREAD_CPUTIME_ID);
        if (!p->deadline) p->deadline = now + GRACE_MILLISECONDS;
        if (now > p->deadline) return;
    }
    meter->credit = SF_CREDIT;
}

/* It also enters the default floating-point mode. */
static part begin_part(const job *j, char *arena, sf_watch *watch) {
    return (part){{SF_CREDIT, poll_in_instance}, j, arena, sf_enter_mode(), watch, {0}, 0};
}

static void run_range(job *j, part *p, int64_t first, int64_t stop) {
    const int64_t *grid = j->words;
    int64_t id[3] = {first % grid[0], first / grid[0] % grid[1], first / grid[0] / grid[1]};
    sf_fault fault;
    for (; first < stop && !is_over(j); first++) {
        if (sf_poll_is_due(p->watch, &p->timer)) {
            poll_with_arena_aside(p);
            if (is_over(j)) return;
        }
        if (j->program(j->words, id, p->arena, &fault, &p->meter)) {
            if (!is_over(j) && !atomic_exchange(&j->failed, 1)) j->fault = fault;
            return;
        }
        for (int axis = 0; ++id[axis] == grid[axis] && axis < 2; axis++) id[axis] = 0;
    }
}

static void work(void *argument, int thread) {
    job *j = argument;
    char *arena = arena_of_size(j->arena_size);
    if (!arena) return; /* the caller has one, and takes what is left */
    part p = begin_part(j, arena, thread ? NULL : j->watch);
    for (int64_t task; !is_over(j) && (task = sf_tasks_claim(&j->tasks, thread)) >= 0;) {
        const int64_t first = j->first + task * j->grain;
        run_range(j, &p, first, j->total - first < j->grain ? j->total : first + j->grain);
    }
    sf_leave_mode(p.mode);
}

/* Runs instances alone, in doubling batches, until the rest looks long enough to share. */
static void run_while_quick(job *j, part *p) {
    const int64_t start = sf_nanoseconds();
    for (int64_t batch = 1; j->first < j->total && !is_over(j); batch *= 2) {
        const int64_t stop = j->total - j->first < batch ? j->total : j->first + batch;
        run_range(j, p, j->first, stop);
        j->first = stop;
        const double elapsed = (double)(sf_nanoseconds() - start);
        const double to_come = elapsed / (double)stop * (double)(j->total - stop);
        if (elapsed > WORTH_SHARING_NANOSECONDS / 10 && to_come > WORTH_SHARING_NANOSECONDS) return;
    }
}

static int launch(void *program, const char *words, int64_t arena_size, int threads, int large,
                  int64_t *fault, sf_watch *watch) {
    job j;
    j.watch = watch;
    j.program = (sf_program *)program, j.words = (const int64_t *)(const void *)words;
    j.arena_size = arena_size, j.first = 0, j.total = j.words[0] * j.words[1] * j.words[2];
    atomic_init(&j.failed, 0);
    if (!j.total) return 0;
    char *arena = arena_of_size(arena_size);
    if (!arena) return -1;

    part p = begin_part(&j, arena, watch);
    if (threads < 2 || j.total < 2) run_range(&j, &p, 0, j.first = j.total);
    else if (!large) run_while_quick(&j, &p);
    sf_leave_mode(p.mode);

    const int64_t left = j.total - j.first;
    if (left && !is_over(&j)) {
        if (threads > left) threads = (int)left;
        j.grain = left / ((int64_t)threads * TASKS_PER_THREAD) + 1;
        sf_tasks_deal(&j.tasks, (left - 1) / j.grain + 1, threads);
        sf_parallel(work, &j, threads, watch);
    }
    if (j.failed) memcpy(fault, &j.fault, sizeof j.fault);
    return j.failed;
}

typedef struct {
    void *program;
    const char *words;
    int64_t arena_size;
    int threads, large;
    int64_t *fault;
    sf_watch *watch;
    int status;
} call;

static void make_call(void *argument) {
    call *c = argument;
    c->status = launch(c->program, c->words, c->arena_size, c->threads, c->large, c->fault, c->watch);
}

int sf_launch(void *program, const char *words, int64_t arena_size, int threads, int large,
              int64_t *fault, sf_watch *watch) {
    call c = {program, words, arena_size, threads, large, fault, watch, 0};
    return sf_with_room(make_call, &c) ? -1 : c.status;
}
