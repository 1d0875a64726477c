/* What a test can set and see in the stand-in driver. cffi reads this file too. */

/* Of one launch. An address that several threads of a warp use in one instruction counts once. */
typedef struct {
    size_t loaded, stored; /* bytes of allocations */
    size_t bank_conflicts; /* passes over shared memory beyond the fewest possible */
    size_t instructions;   /* each for a warp, or the part of one that is in step */
    size_t mmas, ldmatrices, async_copies; /* those instructions among them */
} Counters;

typedef struct {
    const char *name; /* without _v2 */
    int device;       /* of the current context, or -1 */
    size_t stream;
    size_t size;       /* bytes allocated, freed or copied; for a launch, of shared memory */
    const char *entry; /* this and the rest are for a launch */
    unsigned grid, block;
    Counters counters;
} Call;

typedef struct {
    int version, devices, multiprocessors, arch[2];
    int rounds_as;          /* unless 0, the architecture whose tensor cores both cards have */
    size_t memory, used[2]; /* bytes on each device */
    int events;             /* created and not destroyed */
    /* The function named `failing` succeeds `spared` times, and then returns `failure` once. */
    char failing[64];
    int spared, failure;
    char fault[1024]; /* why the last launch failed */
    /* Launches on this stream, unless it is 0, go to a graph. Meanwhile all that waits, copies or
     * allocates fails, and launches on other streams run. */
    size_t capturing, captured;
    Call *calls;
    size_t call_count;
} Control;

extern Control control;

/* How many contexts the calling thread has pushed. */
int context_depth(void);

/* Runs the `captured` launches, and gives the driver's code. */
int run_graph(void);
