/* The threads of a warp are fibers. Each runs alone from one barrier to the next, in an order that
 * changes at every barrier, so a kernel that lacks one gets a wrong result.
 *
 * Kernels are built with the compiler's address and alignment checks, which call the hooks at the
 * end of this file before each access to memory. */
#undef _FORTIFY_SOURCE /* its longjmp refuses to change stacks */
#include "runner.h"

#include <cuda.h>
#include <fenv.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#include "ptx.h"

enum { READ, WRITE };
enum { STACK_BYTES = 1 << 20, FINISHED = -1, GARBAGE = 0xa7 };

/* swapcontext makes a system call, so it only starts a fiber and _longjmp does the switching. */
static struct {
    jmp_buf start, resume;
    int line; /* of the barrier that it waits at; 0 before it starts */
    unsigned value;
} fibers[WARP_SIZE];
static _Alignas(64) char stacks[WARP_SIZE][STACK_BYTES];
static jmp_buf scheduler;

static const Launch *launch;
static unsigned block, warp, lane, exchanged[WARP_SIZE];
static int status;

static _Alignas(16) char shared[WARP_SHARED_LIMIT];

/* Who last read and wrote each byte of shared memory. An epoch lasts from one __syncwarp to the
 * next; a shuffle does not end one, because it does not order accesses to memory. */
typedef struct {
    unsigned epoch, lanes;
} Touch;
static struct {
    Touch by[2]; /* READ, WRITE */
} touched[WARP_SHARED_LIMIT];
static unsigned epoch, first_epoch; /* from 1 in each block; the first of the running warp */

WarpIndex warp_thread_index(void) { return (WarpIndex){warp * WARP_SIZE + lane}; }
WarpIndex warp_block_index(void) { return (WarpIndex){block}; }
WarpIndex warp_block_size(void) { return (WarpIndex){launch->block}; }
WarpIndex warp_grid_size(void) { return (WarpIndex){launch->grid}; }
char *ptx_shared_memory(void) { return shared; }

static void report(int code, const char *what) {
    fprintf(stderr, "%s, block %u, thread %u: %s\n", launch->entry->name, block,
            warp_thread_index().x, what);
    status = code;
}

static _Noreturn void trap(int code, const char *what) {
    report(code, what);
    _longjmp(scheduler, 1);
}

unsigned warp_exchange(unsigned mask, unsigned value, unsigned source, int line) {
    if (mask != ~0u) trap(CUDA_ERROR_LAUNCH_FAILED, "a shuffle leaves out part of the warp");
    fibers[lane].line = line;
    fibers[lane].value = value;
    if (!_setjmp(fibers[lane].resume)) _longjmp(scheduler, 1);
    return exchanged[source];
}

void warp_sync(int line) {
    const unsigned next = epoch + 1;
    warp_exchange(~0u, 0, 0, line);
    epoch = next;
}

static void fiber_main(void) {
    if (_setjmp(fibers[lane].start)) {
        launch->entry->run(launch->words);
        fibers[lane].line = FINISHED;
    }
    _longjmp(scheduler, 1);
}

__attribute__((constructor)) static void start_fibers(void) {
    static ucontext_t context;
    for (lane = 0; lane < WARP_SIZE; lane++) {
        getcontext(&context);
        context.uc_stack = (stack_t){.ss_sp = stacks[lane], .ss_size = STACK_BYTES};
        makecontext(&context, fiber_main, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

static void run_to_barrier(void) {
    if (!_setjmp(scheduler))
        _longjmp(fibers[lane].line ? fibers[lane].resume : fibers[lane].start, 1);
}

static void run_warp(void) {
    static unsigned seed;
    first_epoch = ++epoch;
    for (int i = 0; i < WARP_SIZE; i++) fibers[i].line = 0;
    while (fibers[0].line != FINISHED) {
        seed = seed * 1664525 + 1013904223;
        const unsigned first = seed >> 27, odd_step = seed >> 22 | 1;
        for (unsigned i = 0; i < WARP_SIZE; i++) {
            lane = (first + i * odd_step) % WARP_SIZE;
            run_to_barrier();
            if (status) return;
        }
        for (lane = 0; lane < WARP_SIZE; lane++) {
            if (fibers[lane].line != fibers[0].line) {
                report(CUDA_ERROR_LAUNCH_FAILED, "the warp diverges at a barrier");
                return;
            }
            exchanged[lane] = fibers[lane].value;
        }
    }
}

int warp_launch(const Launch *what) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    launch = what;
    status = CUDA_SUCCESS;
    for (block = 0; block < launch->grid && !status; block++) {
        memset(shared, GARBAGE, launch->shared);
        memset(touched, 0, launch->shared * sizeof *touched);
        epoch = 0;
        for (warp = 0; warp < launch->block / WARP_SIZE && !status; warp++) run_warp();
    }
    fesetenv(&callers);
    return status;
}

/* ---- The compiler's hooks ---- */

static inline int within(size_t address, size_t size, const char *start, size_t length) {
    return size <= length && address - (size_t)start <= length - size;
}

static void touch(Touch *by, int kind) {
    for (int other = READ; other <= WRITE; other++) {
        /* No barrier joins two warps, so they may share nothing. */
        if (by[other].epoch && by[other].epoch < first_epoch)
            trap(CUDA_ERROR_LAUNCH_FAILED, "two warps race on shared memory");
        if ((kind | other) == WRITE && by[other].epoch == epoch && by[other].lanes != 1u << lane)
            trap(CUDA_ERROR_LAUNCH_FAILED, "two threads race on shared memory");
    }
    by[kind] = (Touch){epoch, (by[kind].epoch == epoch ? by[kind].lanes : 0) | 1u << lane};
}

static inline void check(const void *at, size_t size, int kind) {
    const size_t address = (size_t)at;
    if (within(address, size, stacks[lane], STACK_BYTES)) return;
    const Entry *entry = launch->entry;
    if (within(address, size, shared, launch->shared)) {
        for (size_t i = 0; i < size; i++) touch(touched[address - (size_t)shared + i].by, kind);
    } else if (!within(address, size, entry->image, (size_t)(entry->image_end - entry->image)) &&
               !launch->allocated(address, size)) {
        trap(CUDA_ERROR_ILLEGAL_ADDRESS, "an access is out of bounds");
    }
}

#define HOOKS(n) \
    void __asan_load##n##_noabort(void *at) { check(at, n, READ); } \
    void __asan_store##n##_noabort(void *at) { check(at, n, WRITE); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __asan_loadN_noabort(void *at, long size) { check(at, (size_t)size, READ); }
void __asan_storeN_noabort(void *at, long size) { check(at, (size_t)size, WRITE); }
void __asan_handle_no_return(void) {}

void *__wrap_memcpy(void *to, const void *from, size_t size) {
    check(to, size, WRITE);
    check(from, size, READ);
    return memcpy(to, from, size);
}

void __ubsan_handle_type_mismatch_v1(void *site, void *at) {
    (void)site, (void)at;
    trap(CUDA_ERROR_MISALIGNED_ADDRESS, "an access is misaligned");
}
