/* What a test can set and see in the stand-in driver. cffi reads this file too. */

typedef struct {
    const char *name; /* without _v2 */
    int device;       /* of the current context, or -1 */
    size_t stream;
    size_t size;       /* bytes allocated, freed or copied; for a launch, of shared memory */
    const char *entry; /* this and the rest are for a launch */
    unsigned grid, block;
} Call;

typedef struct {
    int version, devices, multiprocessors, arch[2];
    size_t memory, used[2]; /* bytes on each device */
    int events;             /* created and not destroyed */
    /* The function named `failing` succeeds `spared` times, and then returns `failure` once. */
    char failing[64];
    int spared, failure;
    Call *calls;
    size_t call_count;
} Control;

extern Control control;

/* How many contexts the calling thread has pushed. */
int context_depth(void);
