/* Runs a kernel of an image on the CPU. */
#ifndef RUNNER_H
#define RUNNER_H

#include <stddef.h>
#include <stdint.h>

#include "control.h"
#include "image.h"

enum { WARP_SIZE = 32, MAX_BLOCK = 1024 };

#define TABLE(Row, image, extent) ((Row *)((char *)(image) + (extent).start))

typedef struct {
    Image *image; /* a module's own copy, as it holds the module's variables */
    const Entry *entry;
    void **parameters;
    unsigned grid, block, shared;
    /* The size of the allocation of the device that holds an address, or 0; and its start. */
    size_t (*allocation)(size_t address, size_t *start);
    Counters *counters;
    int rounds_as; /* the architecture whose tensor cores the card has */
} Launch;

/* Returns a CUresult. The cause of a failure is printed, and kept in `control`. One call at a time. */
int run_launch(const Launch *launch);

#endif
