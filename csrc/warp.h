/* Memory and lane movement for generated CUDA code; part of simd_sm60.cu.
 *
 * In a program, 64 lanes are spread over one warp: thread t holds lanes 2t and 2t + 1. A scalar is
 * the same in all 32 threads, so they never diverge around a shuffle or a barrier. */
#ifndef SIMDFRAG_WARP_H
#define SIMDFRAG_WARP_H

#define SF_WARP 32
#define SF_ALL_THREADS 0xffffffffu
#define SF_MAX_RANK 6

/* The arguments of an entry point. */
template <int N> struct sf_words {
    sf_i64 at[N];
};

struct sf_fault {
    sf_i64 site, index, rows;
};

SF_INLINE int sf_thread() { return threadIdx.x % SF_WARP; }
SF_INLINE sf_i64 sf_grid_thread() { return (sf_i64)blockIdx.x * blockDim.x + threadIdx.x; }
SF_INLINE sf_i64 sf_grid_threads() { return (sf_i64)gridDim.x * blockDim.x; }

/* ---- Aligned accesses, each one instruction ---- */

template <int Size> struct sf_raw;
template <> struct sf_raw<1> { sf_u8 bits; };
template <> struct sf_raw<2> { sf_u16 bits; };
template <> struct sf_raw<4> { sf_u32 bits; };
template <> struct alignas(8) sf_raw<8> { sf_u32 x, y; };
template <> struct alignas(16) sf_raw<16> { sf_u32 x, y, z, w; };

/* A type of more than 16 bytes moves 16 at a time. */
template <class T> using sf_piece = sf_raw<(sizeof(T) < 16 ? sizeof(T) : 16)>;

template <class T> SF_INLINE T sf_read(const void *p) {
    T value;
#pragma unroll
    for (unsigned i = 0; i < sizeof(T) / sizeof(sf_piece<T>); i++) {
        const sf_piece<T> piece = ((const sf_piece<T> *)p)[i];
        memcpy((char *)&value + i * sizeof piece, &piece, sizeof piece);
    }
    return value;
}

template <class T> SF_INLINE void sf_write(void *p, T value) {
#pragma unroll
    for (unsigned i = 0; i < sizeof(T) / sizeof(sf_piece<T>); i++) {
        sf_piece<T> piece;
        memcpy(&piece, (const char *)&value + i * sizeof piece, sizeof piece);
        ((sf_piece<T> *)p)[i] = piece;
    }
}

/* The pairs that one thread of a lane-wise kernel moves at a time. */
template <class Pair, int N> struct sf_pack {
    Pair pair[N];
};

/* The index of element i of an array, innermost axis first. Division in 32 bits is far cheaper. */
SF_INLINE void sf_unravel(sf_i64 i, sf_i64 rank, const sf_i64 *shape, sf_i64 *index) {
#pragma unroll
    for (int axis = 0; axis < SF_MAX_RANK; axis++) {
        sf_i64 outer = 0;
        if (axis + 1 < rank)
            outer = (i | shape[axis]) >> 32 ? i / shape[axis] : (sf_u32)i / (sf_u32)shape[axis];
        index[axis] = i - outer * shape[axis];
        i = outer;
    }
}

SF_INLINE char *sf_element(sf_i64 address, const sf_i64 *strides, const sf_i64 *index) {
#pragma unroll
    for (int axis = 0; axis < SF_MAX_RANK; axis++) address += index[axis] * strides[axis];
    return (char *)address;
}

/* ---- A warp's loads and stores ---- */

SF_INLINE bool sf_inside(sf_i64 i, sf_i64 length) { return (sf_u64)i < (sf_u64)length; }

/* Lane i is element `start + i` of a row, if it is among the first `lanes` and inside the row. */
struct sf_row {
    char *data;
    sf_i64 start, length, stride;
    int lanes;

    /* The address of this thread's lane k, or null. `data` is null if an outer index is outside. */
    SF_INLINE char *at(int k) const {
        const int lane = 2 * sf_thread() + k;
        const sf_i64 i = sf_add_i64(start, lane);
        return data && lane < lanes && sf_inside(i, length) ? data + i * stride : nullptr;
    }
};

template <class T> SF_INLINE bool sf_is_pair(const char *low, const char *high) {
    return low && (intptr_t)high - (intptr_t)low == sizeof(T) && (intptr_t)low % (2 * sizeof(T)) == 0;
}

template <class T> SF_INLINE sf_pair<T> sfv_read(sf_row row, T fill) {
    const char *const low = row.at(0), *const high = row.at(1);
    if (sf_is_pair<T>(low, high)) return sf_read<sf_pair<T>>(low);
    return sf_pair<T>::of(low ? sf_read<T>(low) : fill, high ? sf_read<T>(high) : fill);
}

template <class T> SF_INLINE void sfv_write(sf_row row, sf_pair<T> value) {
    char *const low = row.at(0), *const high = row.at(1);
    if (sf_is_pair<T>(low, high)) return sf_write(low, value);
    if (low) sf_write(low, value.low());
    if (high) sf_write(high, value.high());
}

/* The same as calls, for long programs. */
template <class T> SF_OUTLINED sf_pair<T> sfv_read_outlined(sf_row row, T fill) {
    return sfv_read(row, fill);
}

template <class T> SF_OUTLINED void sfv_write_outlined(sf_row row, sf_pair<T> value) {
    sfv_write(row, value);
}

/* 64 contiguous lanes that are inside their array and aligned to a pair. */
template <class T> SF_INLINE sf_pair<T> sfv_read_direct(const char *p) {
    return sf_read<sf_pair<T>>(p + sf_thread() * sizeof(sf_pair<T>));
}

template <class T> SF_INLINE void sfv_write_direct(char *p, sf_pair<T> value) {
    sf_write(p + sf_thread() * sizeof value, value);
}

SF_INLINE void sf_zero(char *p, int words) {
    for (int i = sf_thread(); i < words; i += SF_WARP) sf_write<sf_u32>(p + 4 * i, 0);
}

/* ---- Atomics. The hardware has them for 32 and 64 bits; a smaller integer swaps its word. ---- */

#define SF_ATOMIC(op, native, Operand, combined) \
    template <class T> SF_INLINE void sf_atomic_##op(char *p, T a) { \
        if constexpr (sizeof(T) >= 4) { \
            native((Operand *)p, (Operand)a); \
        } else { \
            unsigned *const word = (unsigned *)((intptr_t)p & -4); \
            const int shift = 8 * ((intptr_t)p & 3); \
            const unsigned mask = ((1u << 8 * sizeof(T)) - 1) << shift; \
            for (unsigned seen = *word, before = ~seen; before != seen;) { \
                const T b = (T)((before = seen) >> shift); \
                seen = atomicCAS(word, seen, (seen & ~mask) | ((unsigned)(combined) << shift & mask)); \
            } \
        } \
    }
template <class T> struct sf_unsigned { typedef T type; };
template <> struct sf_unsigned<sf_i64> { typedef sf_u64 type; };
SF_ATOMIC(add, atomicAdd, typename sf_unsigned<T>::type, a + b)
SF_ATOMIC(minimum, atomicMin, T, a < b ? a : b)
SF_ATOMIC(maximum, atomicMax, T, a > b ? a : b)

/* ---- Moving lanes ---- */

/* Applies a shuffle to each register of a value. */
template <class T, class Shuffle> SF_INLINE T sf_shuffled(T value, Shuffle shuffle) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (unsigned i = 0; i < (sizeof(T) + 3) / 4; i++) words[i] = shuffle(words[i]);
    memcpy(&value, words, sizeof value);
    return value;
}

struct sf_from_thread {
    int thread;
    SF_INLINE unsigned operator()(unsigned a) const { return __shfl_sync(SF_ALL_THREADS, a, thread); }
};

struct sf_from_above {
    unsigned threads;
    SF_INLINE unsigned operator()(unsigned a) const {
        return __shfl_down_sync(SF_ALL_THREADS, a, threads);
    }
};

/* Lane i takes lane i + lanes, which is even: one step of a fold by halves. */
template <class T> SF_INLINE sf_pair<T> sfv_shift(sf_pair<T> a, unsigned lanes) {
    return sf_shuffled(a, sf_from_above{lanes / 2});
}

/* Lane i takes element order[i] of a table in memory. */
template <class T> SF_INLINE sf_pair<T> sfv_take(const char *table, const sf_u32 *order) {
    order += 2 * sf_thread();
    return sf_pair<T>::of(sf_read<T>(table + order[0] * sizeof(T)),
                          sf_read<T>(table + order[1] * sizeof(T)));
}

/* sfv_load reads a constant, which is a table of bits padded to whole warps. */
#define SFV_WARP(T, U) \
    SF_INLINE sf_##T sfv_lane_##T(sfv_##T a, int i) { \
        i = sf_opaque(i); \
        return sf_shuffled(i % 2 ? a.high() : a.low(), sf_from_thread{i / 2}); \
    } \
    SF_INLINE sfv_##T sfv_load_##T(const sf_##U *table) { \
        table += 2 * sf_thread(); \
        return sfv_##T::of(sf_load_##T(table), sf_load_##T(table + 1)); \
    }
SF_EACH_NUMBER(SFV_WARP)
SFV_WARP(b, u8)

/* ---- dot of bytes. Integer sums wrap, so their order is free. ---- */

#if SF_ARCH >= 610
/* This thread's bytes of two chunks, of which `lanes` lanes count, in one register. */
template <class T> SF_INLINE sf_u32 sf_four_bytes(sf_pair<T> first, sf_pair<T> second, int lanes) {
    const int lane = 2 * sf_thread();
    return (lane < lanes ? (sf_u32)(sf_u8)first.low() : 0) |
           (lane + 1 < lanes ? (sf_u32)(sf_u8)first.high() << 8 : 0) |
           (lane + 64 < lanes ? (sf_u32)(sf_u8)second.low() << 16 : 0) |
           (lane + 65 < lanes ? (sf_u32)(sf_u8)second.high() << 24 : 0);
}

#define SFV_DOT(T, instruction) \
    SF_INLINE sf_i32 sfv_dot_##T(const sfv_##T *a, const sfv_##T *b, int lanes, sf_i32 accum) { \
        sf_i32 sum = 0; \
        for (int k = 0; 64 * k < lanes; k += 2) { \
            const int left = lanes - 64 * k, next = left > 64 ? k + 1 : k; \
            sum = instruction(sf_four_bytes(a[k], a[next], left), \
                              sf_four_bytes(b[k], b[next], left), sum); \
        } \
        for (int step = SF_WARP / 2; step; step /= 2) \
            sum = sf_add_i32(sum, (sf_i32)__shfl_xor_sync(SF_ALL_THREADS, (unsigned)sum, step)); \
        return sf_add_i32(sum, accum); \
    }
SFV_DOT(i8, ptx_dp4a_s32)
SFV_DOT(u8, ptx_dp4a_u32)
#endif

/* ---- The grid of a program: each warp takes instances in turn ---- */

/* `extra` holds the addresses of the fault and of the arenas. With no arenas, it is shared memory. */
template <bool Shared, class Instance>
SF_INLINE void sf_run_grid(const sf_i64 *words, const sf_i64 *extra, sf_i64 arena_size, Instance run) {
    const sf_i64 warp = sf_grid_thread() / SF_WARP, total = words[0] * words[1] * words[2];
    char *const arena = Shared ? ptx_shared_memory() + threadIdx.x / SF_WARP * arena_size
                               : (char *)extra[1] + warp * arena_size;
    for (sf_i64 i = warp; i < total; i += sf_grid_threads() / SF_WARP) {
        sf_i64 id[SF_MAX_RANK];
        const sf_i64 grid[SF_MAX_RANK] = {words[0], words[1], words[2]};
        sf_unravel(i, words[1] * words[2] == 1 ? 1 : 3, grid, id);
        sf_fault fault;
        if (run(words, id, arena, &fault)) {
            sf_fault *const report = (sf_fault *)extra[0];
            if (sf_thread() == 0 && !atomicCAS((unsigned long long *)&report->site, 0, fault.site))
                report->index = fault.index, report->rows = fault.rows;
            return;
        }
    }
}

#endif
