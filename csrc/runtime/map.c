/* Runs a lane-wise kernel over arrays of any shape and stride.
 *
 * A kernel only knows contiguous runs of whole vectors. Operands that are strided or broadcast,
 * and the last few elements of all of them, pass through buffers that fit the first-level cache.
 * If an input lies across the result, the walk goes by tiles, and that input's are transposed. */
#include <stdlib.h>

#include "../abi.h"
#include "../access.h"
#include "mode.h"
#include "pool.h"
#include "stack.h"
#include "tasks.h"
#include "transpose.h"

#define MAX_OPERANDS 64
#define MAX_RANK 64
#define BUFFER_BYTES 16384 /* in use, unless one step of the operands needs more */
#define LONG_ROW 64 /* shorter rows are gathered into one block, to fill vectors */
#define TILE_HEIGHT 32 /* a cache line of halves */
#define TILE_BYTES 16384 /* of all the transposed inputs */
#define MIN_TILE_SIDE 8
#define STRETCH 32 /* grains */
#define SMALL_GRAIN 1024 /* as in backends/cpu/kernels.py; only a slow kernel's is no larger */

typedef struct {
    const sf_mapping *map;
    char *const *data;
    int rank; /* axes are innermost first */
    int64_t total, grain, shape[MAX_RANK];
    int64_t tile_width; /* if not 0, `total` and `grain` count tiles of the first two axes */
    int64_t (*strides)[MAX_OPERANDS];
    sf_watch *watch;
    sf_tasks tasks;
} job;

/* Where an operand is at an index. */
static char *address(const job *j, int k, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < j->rank; axis++) offset += index[axis] * j->strides[axis][k];
    return j->data[k] + offset;
}

static void advance(const job *j, int64_t *index, int64_t n) {
    index[0] += n;
    for (int axis = 0; axis + 1 < j->rank && index[axis] >= j->shape[axis]; axis++) {
        if (index[axis] == j->shape[axis]) {
            index[axis] = 0;
            index[axis + 1]++;
        } else {
            index[axis + 1] += index[axis] / j->shape[axis];
            index[axis] %= j->shape[axis];
        }
    }
}

/* Copies n elements of operand k, from `start` on, to its buffer or back. */
static void transfer(const job *j, int k, const int64_t *start, int64_t n, char *buffer, int store) {
    const int size = j->map->sizes[k];
    int64_t index[MAX_RANK];
    memcpy(index, start, j->rank * sizeof *index);
    while (n) {
        const int64_t room = j->shape[0] - index[0], count = n < room ? n : room;
        if (store) sf_copy(address(j, k, index), j->strides[0][k], buffer, size, count, size);
        else sf_copy(buffer, size, address(j, k, index), j->strides[0][k], count, size);
        buffer += count * size;
        n -= count;
        advance(j, index, count);
    }
}

enum kind { FIXED, CONSTANT, FLAT, DENSE_ROWS, STRIDED };

static enum kind classify(const job *j, int k) {
    int64_t expected = j->map->sizes[k];
    int flat = 1, constant = 1;
    if (!expected) return FIXED;
    for (int axis = 0; axis < j->rank; expected *= j->shape[axis++]) {
        flat &= j->strides[axis][k] == expected;
        constant &= j->strides[axis][k] == 0;
    }
    if (flat) return FLAT;
    if (constant && k < j->map->operands - j->map->results) return CONSTANT;
    return j->shape[0] >= LONG_ROW && j->strides[0][k] == j->map->sizes[k] ? DENSE_ROWS : STRIDED;
}

static void run_range(const job *j, int64_t first, int64_t n) {
    const sf_mapping *map = j->map;
    const int inputs = map->operands - map->results;
    _Alignas(64) char memory[MAX_OPERANDS * SF_KERNEL_STEP * 8];
    char *buffers[MAX_OPERANDS], *pointers[MAX_OPERANDS];
    enum kind kinds[MAX_OPERANDS];
    int64_t index[MAX_RANK], bytes = 0;
    int buffered = 0, by_rows = 0;

    for (int k = 0; k < map->operands; k++) bytes += map->sizes[k];
    const int64_t steps = BUFFER_BYTES / bytes / SF_KERNEL_STEP;
    const int64_t block = (steps ? steps : 1) * SF_KERNEL_STEP;
    for (int k = 0; k < map->operands; k++) {
        buffers[k] = k ? buffers[k - 1] + block * map->sizes[k - 1] : memory;
        kinds[k] = classify(j, k);
        buffered |= kinds[k] == CONSTANT || kinds[k] == STRIDED;
        by_rows |= kinds[k] == DENSE_ROWS;
        if (kinds[k] == CONSTANT) {
            const int64_t copies = n + SF_KERNEL_STEP < block ? n + SF_KERNEL_STEP : block;
            sf_copy(buffers[k], map->sizes[k], j->data[k], 0, copies, map->sizes[k]);
        }
    }
    memset(index, 0, j->rank * sizeof *index);
    advance(j, index, first);

    while (n) {
        int64_t count = buffered && n > block ? block : n;
        if (by_rows && count > j->shape[0] - index[0]) count = j->shape[0] - index[0];
        const int tail = count < SF_KERNEL_STEP;
        if (!tail) count -= count % SF_KERNEL_STEP;
        for (int k = 0; k < map->operands; k++) {
            if (kinds[k] == FIXED) pointers[k] = j->data[k];
            else if (kinds[k] == CONSTANT) pointers[k] = buffers[k];
            else if (kinds[k] != STRIDED && !tail) pointers[k] = address(j, k, index);
            else {
                pointers[k] = buffers[k];
                if (k >= inputs) continue;
                if (tail) memset(buffers[k], 0, SF_KERNEL_STEP * map->sizes[k]);
                transfer(j, k, index, count, buffers[k], 0);
            }
        }
        ((sf_kernel *)map->kernel)(tail ? SF_KERNEL_STEP : count, pointers);
        for (int k = inputs; k < map->operands; k++)
            if (pointers[k] == buffers[k]) transfer(j, k, index, count, buffers[k], 1);
        advance(j, index, count);
        n -= count;
    }
}

static int lies_across(const job *j, int k, int axis) {
    const int size = j->map->sizes[k];
    const int is_input = size && k < j->map->operands - j->map->results;
    return is_input && j->strides[axis][k] == size && llabs(j->strides[0][k]) > size;
}

static int64_t cdiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

static void run_tile(const job *j, int64_t number) {
    _Alignas(64) char memory[TILE_BYTES], *room = memory, *data[MAX_OPERANDS];
    int64_t strides[2][MAX_OPERANDS], index[MAX_RANK];
    const int64_t sides[2] = {j->tile_width, TILE_HEIGHT};
    job tile;
    tile.map = j->map, tile.data = data, tile.strides = strides, tile.rank = 2;
    for (int axis = 0; axis < j->rank; axis++) {
        const int64_t side = axis < 2 ? sides[axis] : 1, count = cdiv(j->shape[axis], side);
        index[axis] = number % count * side, number /= count;
        tile.shape[axis] = j->shape[axis] - index[axis] < side ? j->shape[axis] - index[axis] : side;
    }
    for (int k = 0; k < j->map->operands; k++) {
        const int size = j->map->sizes[k];
        data[k] = address(j, k, index);
        strides[0][k] = j->strides[0][k], strides[1][k] = j->strides[1][k];
        if (!lies_across(j, k, 1)) continue;
        const int64_t pitch = tile.shape[0] * size;
        transpose(room, pitch, data[k], strides[0][k], tile.shape[0], tile.shape[1], size);
        data[k] = room, strides[0][k] = size, strides[1][k] = pitch;
        room += pitch * tile.shape[1];
    }
    run_range(&tile, 0, tile.shape[0] * tile.shape[1]);
}

/* Goes by tiles if some input is contiguous along a later axis, which then becomes the second. */
static void choose_tiles(job *j) {
    for (int axis = 1; axis < j->rank && j->shape[0] >= MIN_TILE_SIDE; axis++) {
        int64_t bytes = 0, column[MAX_OPERANDS];
        for (int k = 0; k < j->map->operands; k++) bytes += lies_across(j, k, axis) * j->map->sizes[k];
        if (!bytes || bytes * TILE_HEIGHT * SF_KERNEL_STEP > TILE_BYTES) continue;
        const int64_t height = j->shape[axis];
        if (height < MIN_TILE_SIDE) continue;
        j->shape[axis] = j->shape[1], j->shape[1] = height;
        memcpy(column, j->strides[axis], sizeof column);
        memmove(j->strides[axis], j->strides[1], sizeof column);
        memcpy(j->strides[1], column, sizeof column);
        j->tile_width = TILE_BYTES / (bytes * TILE_HEIGHT * SF_KERNEL_STEP) * SF_KERNEL_STEP;
        return;
    }
}

static void run_part(const job *j, int64_t first, int64_t n) {
    if (!j->tile_width) run_range(j, first, n);
    else while (n--) run_tile(j, first++);
}

static void work(void *argument, int thread) {
    job *j = argument;
    const uint64_t mode = sf_enter_mode();
    const int64_t grain = j->grain;
    sf_poll_timer timer = {0};
    for (int64_t task; (task = sf_tasks_claim(&j->tasks, thread)) >= 0;) {
        if (!thread && sf_poll_is_due(j->watch, &timer)) sf_poll(j->watch, mode);
        if (sf_stopped(j->watch)) break;
        const int64_t left = j->total - task * grain;
        run_part(j, task * grain, left < grain ? left : grain);
    }
    sf_leave_mode(mode);
}

/* The elements that a lone thread runs at a time: some milliseconds at most. */
static int64_t stretch(const sf_mapping *map) {
    return map->grain * (map->grain > SMALL_GRAIN ? STRETCH : 1);
}

static void run(job *j, int threads, sf_watch *watch) {
    const int64_t shares = j->total / (2 * j->map->grain);
    if (threads > shares) threads = (int)shares;
    j->watch = watch, j->grain = threads > 1 ? j->map->grain : stretch(j->map);
    if (j->tile_width && j->total) {
        const int64_t planes = j->total / (j->shape[0] * j->shape[1]), elements = j->total;
        j->total = planes * cdiv(j->shape[0], j->tile_width) * cdiv(j->shape[1], TILE_HEIGHT);
        j->grain = cdiv(j->grain, elements / j->total);
    }
    if (j->total > j->grain) {
        sf_tasks_deal(&j->tasks, cdiv(j->total, j->grain), threads > 1 ? threads : 1);
        sf_parallel(work, j, threads, watch);
    } else if (j->total) {
        const uint64_t mode = sf_enter_mode();
        run_part(j, 0, j->total);
        sf_leave_mode(mode);
    }
}

/* Whole vectors are computed where they lie, and only the rest is copied. */
static void run_dense(const sf_mapping *map, char **operands, int64_t n) {
    _Alignas(64) char buffers[MAX_OPERANDS][SF_KERNEL_STEP * 8];
    char *pointers[MAX_OPERANDS];
    const int inputs = map->operands - map->results;
    const int64_t rest = n % SF_KERNEL_STEP, body = n - rest;
    const uint64_t mode = sf_enter_mode();
    if (body) ((sf_kernel *)map->kernel)(body, operands);
    if (rest) {
        for (int k = 0; k < map->operands; k++) {
            const int size = map->sizes[k];
            pointers[k] = size ? buffers[k] : operands[k];
            if (!size || k >= inputs) continue;
            memset(buffers[k], 0, SF_KERNEL_STEP * size);
            memcpy(buffers[k], operands[k] + body * size, rest * size);
        }
        ((sf_kernel *)map->kernel)(SF_KERNEL_STEP, pointers);
        for (int k = inputs; k < map->operands; k++)
            memcpy(operands[k] + body * map->sizes[k], buffers[k], rest * map->sizes[k]);
    }
    sf_leave_mode(mode);
}

/* The arguments of either entry point. A dense call has one axis, and no strides in its layout. */
typedef struct {
    const sf_mapping *map;
    char **operands;
    int rank;
    const int64_t *layout;
    int threads;
    sf_watch *watch;
} call;

static void map_strided(void *argument) {
    const call *c = argument;
    const sf_mapping *map = c->map;
    const int64_t *layout = c->layout;
    const int rank = c->rank;
    int64_t strides[rank + 1][MAX_OPERANDS];
    job j;
    j.map = map, j.data = c->operands, j.strides = strides, j.rank = 0, j.total = 1;
    j.tile_width = 0;

    /* Walk in the order that the last result has in memory. */
    const int64_t *leading = layout + map->operands * rank;
    int order[MAX_RANK];
    for (int n = 0; n < rank; n++) {
        const int axis = rank - 1 - n;
        int i = n;
        for (; i && llabs(leading[order[i - 1]]) > llabs(leading[axis]); i--) order[i] = order[i - 1];
        order[i] = axis;
    }
    /* Drop axes of length one, and join those that every operand crosses in one stride. */
    for (int n = 0; n < rank; n++) {
        const int axis = order[n];
        if (layout[axis] == 1) continue;
        j.total *= layout[axis];
        int joins = j.rank > 0;
        for (int k = 0; k < map->operands; k++) {
            strides[j.rank][k] = layout[(k + 1) * rank + axis];
            joins = joins && strides[j.rank][k] == strides[j.rank - 1][k] * j.shape[j.rank - 1];
        }
        if (joins) j.shape[j.rank - 1] *= layout[axis];
        else j.shape[j.rank++] = layout[axis];
    }
    choose_tiles(&j);
    if (j.rank) run(&j, c->threads, c->watch);
    else run_dense(map, c->operands, 1);
}

static void map_dense(void *argument) {
    const call *c = argument;
    const int64_t n = c->layout[0];
    if (c->threads < 2 && n <= stretch(c->map)) {
        run_dense(c->map, c->operands, n);
        return;
    }
    int64_t strides[1][MAX_OPERANDS];
    job j;
    j.map = c->map, j.data = c->operands, j.strides = strides, j.rank = 1, j.total = j.shape[0] = n;
    j.tile_width = 0;
    for (int k = 0; k < c->map->operands; k++) strides[0][k] = c->map->sizes[k];
    run(&j, c->threads, c->watch);
}

int sf_map(const sf_mapping *map, char **operands, int rank, const int64_t *layout, int threads,
           sf_watch *watch) {
    return sf_with_room(map_strided, &(call){map, operands, rank, layout, threads, watch});
}

int sf_map_dense(const sf_mapping *map, char **operands, int64_t n, int threads, sf_watch *watch) {
    return sf_with_room(map_dense, &(call){map, operands, 1, &n, threads, watch});
}
