/* A bounded hash table, and the counts of the signatures that have come lately. The GIL guards
 * both, so nothing here may run Python code: what is evicted waits for `sweep`. */
#ifndef SIMDFRAG_TABLE_H
#define SIMDFRAG_TABLE_H

#include "api.h"

#define TABLE_ENTRIES 4096
#define TABLE_BUCKETS (2 * TABLE_ENTRIES)
#define TABLE_BYTES (8 << 20)

/* The head of what a table holds. */
typedef struct entry {
    struct entry *next; /* in its bucket, or among the evicted */
    uint64_t hash;
    const uint64_t *key;
    int length, used;
    Py_ssize_t bytes;
    void (*release)(struct entry *);
} entry;

typedef struct {
    int count, hand;
    Py_ssize_t bytes;
    entry *bucket[TABLE_BUCKETS], *ring[TABLE_ENTRIES];
} table;

static entry *evicted;

static void evict(entry *e) { e->next = evicted, evicted = e; }

/* This may run any code, and let other threads in. */
static inline void sweep(void) {
    for (entry *e; (e = evicted);) {
        evicted = e->next;
        e->release(e);
    }
}

static inline entry *find(table *t, uint64_t hash, const uint64_t *key, int length) {
    entry *e = t->bucket[hash % TABLE_BUCKETS];
    while (e && (e->hash != hash || e->length != length || memcmp(e->key, key, 8 * length))) e = e->next;
    if (e) e->used = 1;
    return e;
}

static void vacate(table *t, int place) {
    entry *e = t->ring[place], **link = &t->bucket[e->hash % TABLE_BUCKETS];
    while (*link != e) link = &(*link)->next;
    *link = e->next;
    t->ring[place] = NULL, t->count--, t->bytes -= e->bytes;
    evict(e);
}

/* Makes room by the clock algorithm: an entry goes if the hand comes round before it is used. */
static void add(table *t, entry *e) {
    for (entry *old; (old = t->ring[t->hand]) || t->bytes > TABLE_BYTES;) {
        if (old && !old->used) {
            vacate(t, t->hand);
            continue;
        }
        if (old) old->used = 0;
        t->hand = (t->hand + 1) % TABLE_ENTRIES;
    }
    entry **bucket = &t->bucket[e->hash % TABLE_BUCKETS];
    e->next = *bucket, *bucket = t->ring[t->hand] = e;
    t->hand = (t->hand + 1) % TABLE_ENTRIES;
    t->count++, t->bytes += e->bytes;
}

static void clear(table *t) {
    for (int place = 0; place < TABLE_ENTRIES; place++)
        if (t->ring[place]) vacate(t, place);
}

#define SEEN_SLOTS TABLE_ENTRIES /* half are used, so a long cycle is not recorded again and again */
#define MOST_SIGHTINGS 7u        /* which the low bits of a slot hold */

static struct {
    int count;
    uint64_t slot[SEEN_SLOTS];
} seen;

static void forget_seen(void) { memset(&seen, 0, sizeof seen); }

/* How often this hash has come lately, this time included. */
static int count_sighting(uint64_t hash) {
    if (seen.count >= SEEN_SLOTS / 2) forget_seen();
    hash |= MOST_SIGHTINGS;
    for (uint64_t i = hash >> 3;; i++) {
        uint64_t *place = &seen.slot[i % SEEN_SLOTS];
        if (!*place) *place = hash - MOST_SIGHTINGS, seen.count++;
        if ((*place | MOST_SIGHTINGS) != hash) continue;
        if (*place != hash) ++*place;
        return (int)(*place & MOST_SIGHTINGS);
    }
}

#endif
