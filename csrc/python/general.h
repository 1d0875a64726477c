/* A plan whose sizes are open: a straight-line program that checks the sizes of a call, and
 * computes the words of its plan. simdfrag/replay/general.py writes these. */
#ifndef SIMDFRAG_GENERAL_H
#define SIMDFRAG_GENERAL_H

#include "plan.h"

/* As in simdfrag/replay/tape.py. */
enum {
    OP_EQUAL, OP_NOT_EQUAL, OP_LESS, OP_LESS_EQUAL,
    OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_FLOOR_DIVIDE, OP_REMAINDER, OP_AND, OP_OR, OP_XOR,
    OP_LEFT_SHIFT, OP_RIGHT_SHIFT, OP_ABSOLUTE, OP_BIT_LENGTH, OP_TO_FLOAT,
};

typedef struct {
    uint16_t op, result, a, b;
} instruction;

typedef struct {
    int64_t word, source;
} fill;

typedef struct {
    entry head; /* only to be evicted by */
    recipe recipe;
    const char *code, *fills;
    Py_ssize_t code_bytes, fill_bytes;
    int served; /* new signatures, as far as they are counted */
    int64_t registers[];
} general;

static void release_general(entry *e) {
    Py_DECREF(((general *)e)->recipe.record);
    PyMem_Free(e);
}

static int64_t float_of(int64_t value, int64_t format) {
    const slot to = {.precision = format & 255, .size = format >> 8 & 255, .min_exponent = -(format >> 16)};
    const double wide = (double)value;
    uint64_t bits;
    memcpy(&bits, &wide, sizeof bits);
    return value ? (int64_t)narrowed(bits, &to) : 0;
}

/* Whether the guards hold. Python's ints have no bounds, so an overflow counts as a failed guard.
 * Earlier guards rule out a divisor of 0 and a negative shift. */
static int evaluate(general *g, const key *k) {
    int64_t *r = memcpy(g->registers, k->size, 8 * k->sizes);
    const instruction *i = (const instruction *)g->code, *end = i + g->code_bytes / sizeof *i;
    for (; i < end; i++) {
        const int64_t a = r[i->a], b = r[i->b];
        int64_t *result = &r[i->result];
        switch (i->op) {
        case OP_EQUAL: if (a != b) return 0; break;
        case OP_NOT_EQUAL: if (a == b) return 0; break;
        case OP_LESS: if (a >= b) return 0; break;
        case OP_LESS_EQUAL: if (a > b) return 0; break;
        case OP_ADD: if (__builtin_add_overflow(a, b, result)) return 0; break;
        case OP_SUBTRACT: if (__builtin_sub_overflow(a, b, result)) return 0; break;
        case OP_MULTIPLY: if (__builtin_mul_overflow(a, b, result)) return 0; break;
        case OP_FLOOR_DIVIDE:
        case OP_REMAINDER: {
            if (a == INT64_MIN && b == -1) return 0;
            const int64_t rest = a % b, down = rest && (rest < 0) != (b < 0);
            *result = i->op == OP_REMAINDER ? rest + down * b : a / b - down;
            break;
        }
        case OP_AND: *result = a & b; break;
        case OP_OR: *result = a | b; break;
        case OP_XOR: *result = a ^ b; break;
        case OP_LEFT_SHIFT:
            if (b > 62 || __builtin_mul_overflow(a, (int64_t)1 << b, result)) return 0;
            break;
        case OP_RIGHT_SHIFT: *result = a >> (b < 63 ? b : 63); break;
        case OP_ABSOLUTE:
        case OP_BIT_LENGTH:
            if (a == INT64_MIN) return 0;
            *result = a < 0 ? -a : a;
            if (a && i->op == OP_BIT_LENGTH) *result = 64 - __builtin_clzll(*result);
            break;
        case OP_TO_FLOAT: *result = float_of(a, b); break;
        default: return 0;
        }
    }
    return 1;
}

/* The plan of the call that `g` has just been evaluated for. */
static plan *instantiate(const general *g, const key *k) {
    plan *p = new_plan(&g->recipe, k->hash, k->words, k->length);
    const fill *fills = (const fill *)g->fills;
    for (size_t i = 0; p && i < g->fill_bytes / sizeof *fills; i++)
        p->words[fills[i].word] = g->registers[fills[i].source];
    return p;
}

#endif
