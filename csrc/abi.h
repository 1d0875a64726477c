/* How the runtime calls generated code. */
#ifndef SIMDFRAG_ABI_H
#define SIMDFRAG_ABI_H

#include <stdint.h>

/* A kernel is given a multiple of this many elements. */
#define SF_KERNEL_STEP 64

/* A lane-wise kernel over n contiguous elements. `operands` holds the parameters, the lookup
 * tables and then the results. A result may be one of the parameters, element for element. */
typedef void sf_kernel(int64_t n, char *const *operands);

/* A gather index that was out of range. `site` counts the program's gathers from 1. */
typedef struct {
    int64_t site, index, rows;
} sf_fault;

/* One instance of a program. `words` holds the grid's three sizes, then for each array its
 * address, shape and strides in bytes, for each scalar its bits, and last the lookup tables.
 * `arena` is the thread's own memory. Returns nonzero after filling in `fault`. */
typedef int sf_program(const int64_t *words, const int64_t *id, char *arena, sf_fault *fault);

#endif
