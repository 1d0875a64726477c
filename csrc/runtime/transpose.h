/* Copies a matrix into its transpose, in squares of 16 bytes a row, which every CPU has vectors for. */
#ifndef SIMDFRAG_TRANSPOSE_H
#define SIMDFRAG_TRANSPOSE_H

#include "../access.h"

typedef uint8_t sf_bytes __attribute__((vector_size(16)));

/* Byte i of the zip of two rows, from the byte `from` of each on. */
#define ZIP(size, from, i) (from + i / (2 * size) * size + i % size + i / size % 2 * 16)
#define ZIP4(size, from, i) \
    ZIP(size, from, i), ZIP(size, from, (i + 1)), ZIP(size, from, (i + 2)), ZIP(size, from, (i + 3))
#define ZIPPED(size, from, a, b) \
    SF_SHUFFLE_BYTES(a, b, ZIP4(size, from, 0), ZIP4(size, from, 4), ZIP4(size, from, 8), ZIP4(size, from, 12))
#ifdef __clang__
#define SF_SHUFFLE_BYTES(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SF_SHUFFLE_BYTES(a, b, ...) __builtin_shuffle(a, b, (sf_bytes){__VA_ARGS__})
#endif

/* Each round of zips rotates the bits of an element's index. */
#define UNROLLED _Pragma("GCC unroll 16")
#define TRANSPOSE_SQUARE(size) { \
    enum { SIDE = 16 / size }; \
    sf_bytes rows[SIDE], next[SIDE]; \
    UNROLLED for (int i = 0; i < SIDE; i++) memcpy(rows + i, from + i * from_pitch, 16); \
    UNROLLED for (int round = 1; round < SIDE; round *= 2) { \
        UNROLLED for (int i = 0; i < SIDE / 2; i++) { \
            next[2 * i] = ZIPPED(size, 0, rows[i], rows[i + SIDE / 2]); \
            next[2 * i + 1] = ZIPPED(size, 8, rows[i], rows[i + SIDE / 2]); \
        } \
        UNROLLED for (int i = 0; i < SIDE; i++) rows[i] = next[i]; \
    } \
    UNROLLED for (int i = 0; i < SIDE; i++) memcpy(to + i * to_pitch, rows + i, 16); \
} break

static inline void transpose_square(char *to, int64_t to_pitch, const char *from, int64_t from_pitch,
                                    int size) {
    switch (size) {
    case 1: TRANSPOSE_SQUARE(1);
    case 2: TRANSPOSE_SQUARE(2);
    case 4: TRANSPOSE_SQUARE(4);
    default: TRANSPOSE_SQUARE(8);
    }
}

/* `from` has that many rows and columns. The last squares overlap the ones before them. */
static void transpose(char *to, int64_t to_pitch, const char *from, int64_t from_pitch, int64_t rows,
                      int64_t columns, int size) {
    const int side = 16 / size;
    if (rows < side || columns < side) {
        for (int64_t c = 0; c < columns; c++)
            sf_copy(to + c * to_pitch, size, from + c * size, from_pitch, rows, size);
        return;
    }
    for (int64_t r = 0; r < rows; r += side) {
        const int64_t top = r < rows - side ? r : rows - side;
        for (int i = 0; i < side; i++) SF_PREFETCH(from + (top + i) * from_pitch, columns * size, 2);
        for (int64_t c = 0; c < columns; c += side) {
            const int64_t left = c < columns - side ? c : columns - side;
            transpose_square(to + left * to_pitch + top * size, to_pitch,
                             from + top * from_pitch + left * size, from_pitch, size);
        }
    }
}

#endif
