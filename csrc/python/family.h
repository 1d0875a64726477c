/* The signatures that differ only in their sizes: their general plans, and when to record one. */
#ifndef SIMDFRAG_FAMILY_H
#define SIMDFRAG_FAMILY_H

#include "general.h"

#define MOST_GENERALS 32
#define PAID_BACK 8      /* the new signatures that repay a general recording */
#define FEW_RECORDINGS 8 /* of one family's exact plans are made at the second sighting */
#define WORTH_RECORDING 4 /* sightings, which cost in Python about what a recording does */

typedef struct {
    entry head;
    int misses;     /* new signatures that ran in Python, since the last general recording */
    int unpaid;     /* general recordings that have not paid back */
    int recordings; /* exact ones, as far as they are counted */
    int refused;    /* whether one of those has come to no plan */
    int count;
    general *generals[MOST_GENERALS]; /* the latest to serve is first */
    char *varied;                     /* for each size, whether it has differed from `first` */
    int64_t *first;
    uint64_t words[];
} family;

static table families;

/* The misses before a general recording. Each that is unpaid doubles them, up to the most. */
static struct {
    int least, most;
} patience = {3, 256};

static void release_family(entry *e) {
    family *f = (family *)e;
    while (f->count) evict(&f->generals[--f->count]->head);
    PyMem_Free(f);
}

/* NULL, with no error set, if memory ran out. */
static family *family_of(const key *k) {
    const int length = family_length(k->words);
    family *f = (family *)find(&families, k->family_hash, k->words, length);
    const size_t bytes = sizeof *f + 8 * k->length + k->sizes;
    if (f || !(f = PyMem_Calloc(1, bytes))) return f;
    memcpy(f->words, k->words, 8 * k->length);
    f->head = (entry){NULL, k->family_hash, f->words, length, 0, bytes, release_family};
    f->first = (int64_t *)f->words + length;
    f->varied = (char *)(f->words + k->length);
    add(&families, &f->head);
    return f;
}

static void move_to_front(family *f, int place) {
    general *g = f->generals[place];
    for (; place; place--) f->generals[place] = f->generals[place - 1];
    f->generals[0] = g;
}

static void add_general(family *f, general *g) {
    Py_ssize_t growth = g->head.bytes;
    if (f->count == MOST_GENERALS) {
        entry *oldest = &f->generals[--f->count]->head;
        growth -= oldest->bytes;
        evict(oldest);
    }
    f->generals[f->count] = g;
    move_to_front(f, f->count++);
    f->head.bytes += growth, families.bytes += growth;
}

/* The general plan that serves a call, evaluated for it. */
static general *find_general(family *f, const key *k, int sightings) {
    for (int place = 0; place < f->count; place++) {
        general *g = f->generals[place];
        if (!evaluate(g, k)) continue;
        move_to_front(f, place);
        if (sightings == 1 && g->served < PAID_BACK && ++g->served == PAID_BACK && f->unpaid) f->unpaid--;
        return g;
    }
    return NULL;
}

enum recording { NO_RECORDING, EXACT, GENERAL };

/* Notes a call that no plan serves. */
static enum recording note_miss(family *f, const key *k, int sightings) {
    int varies = 0;
    for (int i = 0; i < k->sizes; i++) varies |= f->varied[i] |= f->first[i] != k->size[i];
    if (sightings == 1) {
        const int misses = patience.least << f->unpaid;
        if (++f->misses < (misses < patience.most ? misses : patience.most) || !varies) return NO_RECORDING;
        f->misses = 0;
        f->unpaid += misses < patience.most;
        return GENERAL;
    }
    if (f->recordings == FEW_RECORDINGS) return sightings < WORTH_RECORDING ? NO_RECORDING : EXACT;
    f->recordings++;
    return EXACT;
}

#endif
