/* The plans of all functions, and the signatures that have come once. Each table is emptied when
 * it is half full, which bounds it at no cost to a hit. The GIL guards both. */
#ifndef SIMDFRAG_TABLE_H
#define SIMDFRAG_TABLE_H

#include "plan.h"

#define PLAN_SLOTS 8192
#define PLAN_BYTES (8 << 20)
#define SEEN_SLOTS 4096 /* fewer than plans, so that a long cycle is not recorded again and again */

static struct {
    Py_ssize_t count, bytes;
    plan *slot[PLAN_SLOTS];
} plans;

static struct {
    int count;
    uint64_t slot[SEEN_SLOTS];
} seen;

/* Where the plan for a key is, or would go. */
static plan **find_plan(uint64_t hash, const void *words, Py_ssize_t bytes) {
    for (uint64_t i = hash;; i++) {
        plan **place = &plans.slot[i % PLAN_SLOTS], *p = *place;
        if (!p || (p->hash == hash && p->key_bytes == bytes && !memcmp(p->key, words, bytes)))
            return place;
    }
}

static void forget_plans(void) {
    for (int i = 0; i < PLAN_SLOTS; i++) {
        plan *p = plans.slot[i];
        plans.slot[i] = NULL;
        if (p) release(p);
    }
    plans.count = plans.bytes = 0;
}

static void keep_plan(plan *p) {
    if (plans.count >= PLAN_SLOTS / 2 || plans.bytes > PLAN_BYTES) forget_plans();
    plan **place = find_plan(p->hash, p->key, p->key_bytes);
    if (*place) { /* another thread was first */
        release(p);
        return;
    }
    *place = p;
    plans.count++;
    plans.bytes += p->key_bytes + p->word_bytes + p->patch_bytes;
}

static void forget_seen(void) { memset(&seen, 0, sizeof seen); }

/* Whether this hash has come lately. From now on it has. */
static int seen_before(uint64_t hash) {
    if (seen.count >= SEEN_SLOTS / 2) forget_seen();
    for (uint64_t i = hash;; i++) {
        uint64_t *place = &seen.slot[i % SEEN_SLOTS];
        if (*place == hash) return 1;
        if (*place) continue;
        *place = hash;
        seen.count++;
        return 0;
    }
}

#endif
