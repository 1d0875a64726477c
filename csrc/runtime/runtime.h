/* What the extension offers Python. cffi reads this file too, so it holds declarations only. */

/* A compiled lane-wise kernel and the size of each operand's elements. An operand of size 0 is a
 * scalar or a table: its pointer is passed on unchanged. */
typedef struct {
    void *kernel;
    int operands, results;
    int64_t grain; /* the fewest elements worth giving to a thread */
    int sizes[64];
} sf_plan;

/* Runs a kernel over an N-dimensional index space. `layout` holds its shape, then the strides of
 * each operand in bytes. */
void sf_map(const sf_plan *plan, char **operands, int rank, const int64_t *layout, int threads);

/* The same for n contiguous elements. */
void sf_map_dense(const sf_plan *plan, char **operands, int64_t n, int threads);

/* Runs every instance of a program. Returns 0, -1 if memory ran out, or 1 after writing the site,
 * index and table height of the first failed gather to `fault`. With `large`, threads start at
 * once; otherwise only if the first instances turn out to be slow. */
int sf_launch(void *program, const char *words, int64_t arena_size, int threads, int large,
              int64_t *fault);

/* Whether this CPU and its operating system can run a target. */
int sf_cpu_supports(const char *target);

/* Switches the thread to the default floating-point mode, and back to the mode that was returned. */
uint64_t sf_enter_default_mode(void);
void sf_leave_default_mode(uint64_t saved);

/* A function built into the extension, or NULL. `summary` is what loader.py noted of its source. */
void *sf_builtin(const char *name, const char **summary);

/* Digests of the sources that the runtime and the built-in functions were made from. */
const char *sf_runtime_stamp(void);
const char *sf_generator_stamp(void);

/* Loads a shared library for good and finds a symbol in it. On NULL, see sf_load_error. */
void *sf_load(const char *path, const char *symbol);
const char *sf_load_error(void);
