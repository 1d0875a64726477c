/* A small pool of threads that survives fork. */
#ifndef SIMDFRAG_POOL_H
#define SIMDFRAG_POOL_H

#include <stdint.h>

#include "watch.h"

/* Calls work(job, k) on up to `threads` threads, the caller's among them, and waits for them all.
 * k is below `threads`, different in each call, and 0 for the caller. Fewer threads may take
 * part, down to the caller alone, so `work` must claim tasks from the job until none is left.
 * The caller polls `watch` while it waits. */
void sf_parallel(void (*work)(void *job, int k), void *job, int threads, sf_watch *watch);

/* Whether threads would pay for a job that takes this long on one, and starts at the time `now`. */
int sf_worth_sharing(int64_t nanoseconds, int64_t now);

/* A monotonic clock. */
int64_t sf_nanoseconds(void);

#endif
