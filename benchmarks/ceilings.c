/* The fastest that this machine copies and multiplies, with no code from simdfrag. */
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>
#include <time.h>

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
/* Enough to hide the latency of every FMA unit, and few enough to stay in registers. */
#if defined(__aarch64__)
#define CHAINS 24
#else
#define CHAINS 12
#endif

typedef float vector __attribute__((vector_size(BYTES)));

typedef struct job {
    void (*step)(const struct job *);
    char *to;
    const char *from;
    size_t size;
    long repeats;
    atomic_int *absent;
    double start, end;
} job;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void by_memcpy(const job *work) { memcpy(work->to, work->from, work->size); }

static void by_vectors(const job *work) {
    volatile vector *to = (vector *)work->to; /* or the compiler calls memcpy */
    const vector *from = (const vector *)work->from;
#pragma GCC unroll 8
    for (size_t i = 0, count = work->size / BYTES; i < count; i++) to[i] = from[i];
}

static void multiply(const job *work) {
    volatile vector opaque = (vector){0} + 0.5f;
    const vector factor = opaque;
    vector sums[CHAINS];
#pragma GCC unroll 24
    for (int c = 0; c < CHAINS; c++) sums[c] = opaque;
    for (size_t i = 0; i < work->size; i++) {
#pragma GCC unroll 24
        for (int c = 0; c < CHAINS; c++) sums[c] = sums[c] * factor + factor;
    }
#pragma GCC unroll 24
    for (int c = 0; c < CHAINS; c++) opaque = sums[c];
}

static void *run(void *argument) {
    job *work = argument;
    work->step(work);
    atomic_fetch_sub(work->absent, 1);
    while (atomic_load(work->absent) > 0) continue;
    work->start = now();
    for (long i = 0; i < work->repeats; i++) work->step(work);
    work->end = now();
    return NULL;
}

/* Seconds from the first thread's start to the last one's end, or -1 if one cannot be made. */
static double together(job work, int threads) {
    atomic_int absent = threads;
    job jobs[threads];
    pthread_t ids[threads];
    int made = 0;
    for (work.absent = &absent; made < threads; made++) {
        jobs[made] = work;
        if (pthread_create(&ids[made], NULL, run, &jobs[made])) break;
        if (work.to) work.to += work.size, work.from += work.size;
    }
    atomic_fetch_sub(&absent, threads - made);
    double start = 1e300, end = 0;
    for (int i = 0; i < made; i++) {
        pthread_join(ids[i], NULL);
        if (jobs[i].start < start) start = jobs[i].start;
        if (jobs[i].end > end) end = jobs[i].end;
    }
    return made < threads ? -1 : end - start;
}

/* Bytes read and written in a second. Both buffers are aligned to 64 bytes. */
double copy_rate(char *to, const char *from, size_t size, long repeats, int vectors, int threads) {
    const job work = {.step = vectors ? by_vectors : by_memcpy, .to = to, .from = from,
                      .size = size / threads / 64 * 64, .repeats = repeats};
    return 2.0 * work.size * threads * repeats / together(work, threads);
}

/* Float32 operations in a second, at two for each multiply-add. */
double fma_rate(size_t steps, int threads) {
    const job work = {.step = multiply, .size = steps, .repeats = 1};
    return 2.0 * CHAINS * (BYTES / sizeof(float)) * steps * threads / together(work, threads);
}
