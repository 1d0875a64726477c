/* Runs a kernel on the CPU, one warp at a time. */
#include <stddef.h>

enum { WARP_SIZE = 32, WARP_SHARED_LIMIT = 48 * 1024 };

typedef struct {
    const char *name;
    void (*run)(const void *words);
    const char *image, *image_end; /* the module, which holds its constants */
} Entry;

typedef struct {
    unsigned x;
} WarpIndex;

typedef struct {
    const Entry *entry;
    const void *words;
    unsigned grid, block, shared;
    /* Whether the bytes lie in one allocation of the device. */
    int (*allocated)(size_t address, size_t size);
} Launch;

/* Returns a CUresult, and prints the cause of a failure. One call at a time. */
int warp_launch(const Launch *launch);

WarpIndex warp_thread_index(void);
WarpIndex warp_block_index(void);
WarpIndex warp_block_size(void);
WarpIndex warp_grid_size(void);

/* Waits for the whole warp, and returns the value that `lane` gave. */
unsigned warp_exchange(unsigned mask, unsigned value, unsigned lane, int line);
void warp_sync(int line);
