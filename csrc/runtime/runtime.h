/* What the extension offers Python. cffi reads this file too, so it holds declarations only. */

/* Lets a long call be stopped. The calling thread runs `poll` now and then, while other threads
 * work on, and the call ends early if that returns nonzero. A poll may make calls of its own. If it
 * forks, it must return nonzero in the child. */
typedef struct sf_watch {
    int (*poll)(struct sf_watch *);
    int defers;   /* for sf_run_handlers: whether to work on through one KeyboardInterrupt */
    void *raised; /* from sf_run_handlers: the exception that the call is to end with */
    int stopped;
    int64_t due;
} sf_watch;

/* The poll that runs Python's signal handlers. It is in csrc/python/signals.h. */
int sf_run_handlers(sf_watch *watch);

/* A compiled lane-wise kernel and the size of each operand's elements. An operand of size 0 is a
 * scalar or a table: its pointer is passed on unchanged. */
typedef struct {
    void *kernel;
    int operands, results;
    int64_t grain; /* the fewest elements worth giving to a thread */
    int sizes[64];
} sf_mapping;

/* Runs a kernel over an N-dimensional index space. `layout` holds its shape, then the strides of
 * each operand in bytes. Returns 0, or -1 if memory ran out. */
int sf_map(const sf_mapping *map, char **operands, int rank, const int64_t *layout, int threads,
           sf_watch *watch);

/* The same for n contiguous elements. */
int sf_map_dense(const sf_mapping *map, char **operands, int64_t n, int threads, sf_watch *watch);

/* Runs every instance of a program. Returns 0, -1 if memory ran out, or 1 after writing the site,
 * index and table height of the first failed gather to `fault`. With `large`, threads start at
 * once; otherwise only if the first instances turn out to be slow. */
int sf_launch(void *program, const char *words, int64_t arena_size, int threads, int large,
              int64_t *fault, sf_watch *watch);

/* Calls nvrtcCompileProgram, which overflows a small stack. Returns its result, or -1 if memory ran
 * out. */
int sf_compile_with_room(void *compile, uintptr_t program, int count, const char *const *options);

/* Whether this CPU and its operating system can run a target. */
int sf_cpu_supports(const char *target);

/* Whether this CPU has a vdpbf16ps that is fast, and means what sf.mac_pairs does. */
int sf_multiplies_pairs(void);

/* Describes the CPU's model and instruction sets in up to 16 words. Returns how many. */
int sf_cpu_features(uint64_t *words);

/* Switches the thread to the default floating-point mode, and back to the mode that was returned. */
uint64_t sf_enter_default_mode(void);
void sf_leave_default_mode(uint64_t saved);

/* A function built into the extension, or NULL. `summary` is what loader.py noted of its source. */
void *sf_builtin(const char *name, const char **summary);

/* The names of the targets that the extension was built for, with spaces between them. */
const char *sf_built_targets(void);
const char *sf_abridged_targets(void);

/* Digests of the sources that the runtime and the built-in functions were made from. */
const char *sf_runtime_stamp(void);
const char *sf_generator_stamp(void);

/* Loads a shared library and finds a symbol in it. On NULL, see sf_load_error. */
void *sf_load(const char *path, const char *symbol, void **library);
void sf_unload(void *library);
const char *sf_load_error(void);
