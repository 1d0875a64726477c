/* When the thread that made a call asks whether it should go on. It asks only between two pieces
 * of work, so a call of one short piece never reads the clock. A null watch never stops anything. */
#ifndef SIMDFRAG_WATCH_H
#define SIMDFRAG_WATCH_H

#include <stdint.h>
#include <time.h>

#include "mode.h"
#include "runtime.h"

#define SF_POLL_MILLISECONDS 50
#define SF_MOST_UNTIMED_PIECES 32

#ifdef CLOCK_MONOTONIC_COARSE
#define SF_CHEAP_CLOCK CLOCK_MONOTONIC_COARSE
#else
#define SF_CHEAP_CLOCK CLOCK_MONOTONIC
#endif

/* Spaces out the readings of the clock while the pieces are quick. It starts as zeros. */
typedef struct {
    int64_t time;
    int done, stride;
} sf_poll_timer;

static inline int sf_stopped(const sf_watch *watch) {
    return watch && __atomic_load_n(&watch->stopped, __ATOMIC_RELAXED);
}

static inline int64_t sf_milliseconds(clockid_t which) {
    struct timespec clock;
    clock_gettime(which, &clock);
    return (int64_t)clock.tv_sec * 1000 + clock.tv_nsec / 1000000;
}

/* Whether it is time to poll, if the cheap clock reads `now`. */
static inline int sf_poll_is_due_at(sf_watch *watch, int64_t now) {
    if (!watch->due) watch->due = now + SF_POLL_MILLISECONDS;
    if (now < watch->due) return 0;
    watch->due = 0; /* the poll's own time does not count, or a slow one would starve the work */
    return 1;
}

/* Comes before each piece, and says whether it is time to poll. */
static inline int sf_poll_is_due(sf_watch *watch, sf_poll_timer *timer) {
    if (!watch || timer->done++ <= timer->stride) return 0;
    const int64_t now = sf_milliseconds(SF_CHEAP_CLOCK);
    if (now != timer->time) timer->stride = 0;
    else if (timer->stride < SF_MOST_UNTIMED_PIECES / 2) timer->stride = 2 * timer->stride + 1;
    timer->time = now, timer->done = 1;
    return sf_poll_is_due_at(watch, now);
}

/* The poll runs the caller's code, and so gets the caller's floating-point mode. */
static inline void sf_poll(sf_watch *watch, uint64_t callers_mode) {
    const uint64_t mode = sf_get_mode();
    sf_set_mode(callers_mode);
    if (watch->poll(watch)) __atomic_store_n(&watch->stopped, 1, __ATOMIC_RELAXED);
    sf_set_mode(mode);
}

#endif
