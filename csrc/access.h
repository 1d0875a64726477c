/* Loads and stores that cross an edge or are not contiguous. They go through a dense buffer, so
 * that generated code has a single, vectorised form of each access. */
#ifndef SIMDFRAG_ACCESS_H
#define SIMDFRAG_ACCESS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifndef SF_OUTLINED
#define SF_OUTLINED static __attribute__((noinline, unused))
#define SF_HELPER static inline __attribute__((unused))
typedef uint64_t sf_piece __attribute__((vector_size(16)));
#define SF_NO_MEMCPY(i) __asm__("" : "+r"(i))
#else /* for a function that one thread of a GPU runs */
#define SF_HELPER SF_INLINE
typedef struct {
    uint64_t low, high;
} sf_piece;
#define SF_NO_MEMCPY(i)
#endif
#define SF_LIKELY(test) __builtin_expect(test, 1)

/* Asks for the cache line `ahead` bytes on. That may be outside the array: it cannot fault. */
#define SF_PREFETCH(address, ahead, level) \
    __builtin_prefetch((const void *)((uintptr_t)(address) + (ahead)), 0, 4 - (level))

/* One axis of an access: `count` elements from `start`, in an axis of `length`. */
typedef struct {
    int64_t start, count, length, stride;
} sf_span;

/* Where the lanes of an access are, and the bytes from each row of them to the next. */
typedef struct {
    char *at;
    int64_t pitch;
} sf_window;

SF_HELPER int sf_inside(int64_t start, int64_t count, int64_t length) {
    return start >= 0 && start <= length - count;
}

/* The mask of the first `count` of 64 lanes. */
SF_HELPER uint64_t sf_first_lanes(int64_t count) {
    return count <= 0 ? 0 : count >= 64 ? ~(uint64_t)0 : ((uint64_t)1 << count) - 1;
}

/* Atomics on an aligned integer of the type T. The end of a launch orders them. */
#define sf_atomic_add(T, p, a) (void)__atomic_fetch_add((sf_##T *)(p), a, __ATOMIC_RELAXED)
#define sf_atomic_minimum(T, p, a) SF_ATOMIC_EXTREME(sf_##T, <, p, a)
#define sf_atomic_maximum(T, p, a) SF_ATOMIC_EXTREME(sf_##T, >, p, a)
#define SF_ATOMIC_EXTREME(T, beats, p, a) \
    for (T *const at = (T *)(p), wanted = a, seen = __atomic_load_n(at, __ATOMIC_RELAXED); \
         wanted beats seen && \
         !__atomic_compare_exchange_n(at, &seen, wanted, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED);) {}

/* Copies n elements of `size` bytes between two strided runs. A stride of 0 repeats one. */
SF_OUTLINED void sf_copy(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                         int64_t n, int size) {
#define SF_COPY_AS(T) \
    if (from_stride == 0 && to_stride == sizeof(T)) { \
        T same[32 / sizeof(T)]; \
        for (size_t i = 0; i < 32 / sizeof(T); i++) memcpy(same + i, from, sizeof(T)); \
        for (; n * sizeof(T) >= 32; n -= 32 / sizeof(T), to += 32) memcpy(to, same, 32); \
    } \
    for (int64_t i = 0; i < n; i++) memcpy(to + i * to_stride, from + i * from_stride, sizeof(T)); \
    return
    if (n <= 0) return;
    if (to_stride == size && from_stride == size) {
        memcpy(to, from, (size_t)n * size);
        return;
    }
    switch (size) {
    case 1: SF_COPY_AS(uint8_t);
    case 2: SF_COPY_AS(uint16_t);
    case 4: SF_COPY_AS(uint32_t);
    default: SF_COPY_AS(uint64_t);
    }
#undef SF_COPY_AS
}

/* Cuts a span down to the part inside its axis. Returns how many elements precede that part. */
SF_HELPER int64_t sf_clip(sf_span *span) {
    if (span->start >= span->length || span->start <= -span->count) return span->count = 0;
    const int64_t skipped = span->start < 0 ? -span->start : 0;
    span->start += skipped;
    span->count -= skipped;
    if (span->count > span->length - span->start) span->count = span->length - span->start;
    return skipped;
}

/* A row's edge is a few bytes, for which a call of memcpy costs more than the work. These two go by
 * aligned pieces of the buffer, so that a CPU can hand each store on to the load that follows. */

/* The first n < 8 bytes are those at `from`. The rest are from `fill`, which repeats an element. */
SF_HELPER uint64_t sf_ragged(const char *from, int64_t n, uint64_t fill) {
    uint16_t two;
    uint32_t four;
    if (n & 1) fill = fill << 8 | (uint8_t)from[n - 1];
    if (n & 2) memcpy(&two, from + (n & 4), 2), fill = fill << 16 | two;
    if (n & 4) memcpy(&four, from, 4), fill = fill << 32 | four;
    return fill;
}

/* Takes n bytes, and pads them to `total`, which is whole pieces. */
SF_HELPER void sf_pad(char *to, const char *from, int64_t n, int64_t total, uint64_t fill) {
    int64_t i = 0;
    for (; i + 16 <= n; i += 16) {
        SF_NO_MEMCPY(i);
        memcpy(to + i, from + i, 16);
    }
    if (i < n) {
        uint64_t low, high = fill;
        if (n & 8) memcpy(&low, from + i, 8), high = sf_ragged(from + i + 8, n & 7, fill);
        else low = sf_ragged(from + i, n & 7, fill);
        const sf_piece piece = {low, high};
        memcpy(to + i, &piece, 16);
        i += 16;
    }
    for (; i < total; i += 16) {
        SF_NO_MEMCPY(i);
        const sf_piece piece = {fill, fill};
        memcpy(to + i, &piece, 16);
    }
}

SF_HELPER void sf_trim(char *to, const char *from, int64_t n) {
    int64_t i = 0;
    for (; i + 16 <= n; i += 16) {
        SF_NO_MEMCPY(i);
        memcpy(to + i, from + i, 16);
    }
    if (n & 8) memcpy(to + i, from + i, 8), i += 8;
    if (n & 4) memcpy(to + i, from + i, 4), i += 4;
    if (n & 2) memcpy(to + i, from + i, 2), i += 2;
    if (n & 1) to[i] = from[i];
}

/* Moves the part of a tile that is inside `plane` to a dense buffer, or from it if `store`.
 * `plane` is NULL if an outer index is out of range. The spans are those of the rows and the columns;
 * passed by value, they would be copied in wider pieces than they were stored in, which stalls. */
SF_OUTLINED void sf_transfer(char *buffer, char *plane, const sf_span spans[2], int size, int store) {
    sf_span rows = spans[0], columns = spans[1];
    const int64_t pitch = columns.count * size;
    buffer += sf_clip(&rows) * pitch + sf_clip(&columns) * size;
    if (!plane || !rows.count || !columns.count) return;
    plane += rows.start * rows.stride + columns.start * columns.stride;
    for (int64_t r = 0; r < rows.count; r++) {
        char *dense = buffer + r * pitch, *row = plane + r * rows.stride;
        if (!store) sf_copy(dense, size, row, columns.stride, columns.count, size);
        else if (columns.stride == size) sf_trim(row, dense, columns.count * size);
        else sf_copy(row, columns.stride, dense, size, columns.count, size);
    }
}

/* Loads a tile into a dense buffer. Lanes outside the array get the low bytes of `fill`. */
SF_OUTLINED void sf_stage(char *buffer, char *plane, const sf_span spans[2], int size, uint64_t fill) {
    const sf_span rows = spans[0], columns = spans[1];
    const int64_t pitch = columns.count * size;
    const int starts_inside =
        plane && sf_inside(rows.start, 1, rows.length) && sf_inside(columns.start, 1, columns.length);
    if (starts_inside && columns.stride == size && pitch % 16 == 0) {
        const int64_t left = (columns.length - columns.start) * size, n = left < pitch ? left : pitch;
        fill &= ~(uint64_t)0 >> (64 - 8 * size);
        for (int bits = 8 * size; bits < 64; bits *= 2) fill |= fill << bits;
        plane += rows.start * rows.stride + columns.start * size;
        for (int64_t r = 0; r < rows.count; r++) {
            const int inside = r < rows.length - rows.start;
            sf_pad(buffer + r * pitch, plane + r * inside * rows.stride, n * inside, pitch, fill);
        }
        return;
    }
    if (!plane || !sf_inside(rows.start, rows.count, rows.length) ||
        !sf_inside(columns.start, columns.count, columns.length))
        sf_copy(buffer, size, (const char *)&fill, 0, rows.count * columns.count, size);
    sf_transfer(buffer, plane, spans, size, 0);
}

/* Loads the listed rows into a dense buffer; a negative index counts from the end.
 * Returns the first index that is out of range, or NULL. */
SF_OUTLINED const int64_t *sf_gather(char *buffer, char *table, const int64_t *indices,
                                     const sf_span spans[2], int size) {
    const sf_span rows = spans[0], columns = spans[1];
    for (int64_t r = 0; r < rows.count; r++) {
        const int64_t index = indices[r];
        if (index < -rows.length || index >= rows.length) return indices + r;
        const sf_span row = {index < 0 ? index + rows.length : index, 1, rows.length, rows.stride};
        const sf_span one[2] = {row, columns};
        sf_stage(buffer + r * columns.count * size, table, one, size, 0);
    }
    return NULL;
}

#endif
