/* How the runtime calls generated code. */
#ifndef SIMDFRAG_ABI_H
#define SIMDFRAG_ABI_H

#include <stdint.h>

/* A kernel is given a multiple of this many elements. */
#define SF_KERNEL_STEP 64

/* A lane-wise kernel over n contiguous elements. `operands` holds the parameters, the lookup
 * tables and then the results. A result may be one of the parameters, element for element. */
typedef void sf_kernel(int64_t n, char *const *operands);

/* A gather index that was out of range, or with rows = -1 an assert that failed. `site` counts the
 * program's gathers and asserts from 1. */
typedef struct {
    int64_t site, index, rows;
} sf_fault;

/* An instance may do this much work between two polls, counted in operations on one vector. */
#define SF_CREDIT (1 << 20)

/* How the runtime gets a turn during a long instance. */
typedef struct sf_meter {
    int64_t credit;
    void (*poll)(struct sf_meter *); /* renews the credit, unless the instance is to stop */
} sf_meter;

#define SF_SELDOM(test) __builtin_expect_with_probability(test, 0, 0.9999)

/* A compiler saves a loop's registers on the way to a cold function. Clang's preserve_all is no way
 * to spare it that: a vzeroupper on return loses the upper lanes. */
static __attribute__((cold, noinline, unused)) void sf_overdrawn(sf_meter *meter) {
    meter->poll(meter);
}

/* Any loop pays for its trips with this. If it returns nonzero, the instance must do so too. */
static inline __attribute__((always_inline, unused)) int sf_spend(sf_meter *meter, int64_t work) {
    if (!SF_SELDOM((meter->credit -= work) < 0)) return 0;
    sf_overdrawn(meter);
    return SF_SELDOM(meter->credit < 0);
}

/* One instance of a program. `words` holds the grid's three sizes, then for each array its
 * address, shape and strides in bytes, for each scalar its bits, and last the lookup tables.
 * `arena` is the thread's own memory. Returns nonzero after filling in `fault`, or when `meter`
 * has told it to stop. */
typedef int sf_program(const int64_t *words, const int64_t *id, char *arena, sf_fault *fault,
                       sf_meter *meter);

#endif
