/* Shares numbered tasks among threads. Each thread starts on a run of its own, so that repeated
 * calls find their data in the same core's cache, and helps with the other runs when it is done. */
#ifndef SIMDFRAG_TASKS_H
#define SIMDFRAG_TASKS_H

#include <stdatomic.h>
#include <stdint.h>

#define SF_MAX_RUNS 64

typedef struct {
    int count;
    struct {
        _Alignas(64) _Atomic int64_t next;
        int64_t stop;
    } run[SF_MAX_RUNS];
} sf_tasks;

static inline void sf_tasks_deal(sf_tasks *tasks, int64_t total, int threads) {
    const int count = tasks->count = threads < SF_MAX_RUNS ? threads : SF_MAX_RUNS;
    for (int k = 0; k < count; k++) {
        atomic_init(&tasks->run[k].next, k ? tasks->run[k - 1].stop : 0);
        tasks->run[k].stop = k + 1 < count ? (k + 1) * (total / count) : total;
    }
}

/* The next task for thread k, or -1. */
static inline int64_t sf_tasks_claim(sf_tasks *tasks, int k) {
    for (int i = 0; i < tasks->count; i++) {
        const int r = (k + i) % tasks->count;
        if (tasks->run[r].next >= tasks->run[r].stop) continue;
        const int64_t task = tasks->run[r].next++;
        if (task < tasks->run[r].stop) return task;
    }
    return -1;
}

#endif
