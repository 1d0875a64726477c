/* Memory and lane movement for generated CUDA code; part of simd_sm60.cu.
 *
 * The lanes of a program's values are dealt out to the threads of an instance, which is one warp or
 * a whole block. A scalar is the same in all of them, so they never diverge around a shuffle or a
 * barrier. */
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

/* Instances of one warp share a block, so only the low bits of this count. */
SF_INLINE int sf_thread() { return threadIdx.x; }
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

/* The pairs that one thread moves at a time. */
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

/* ---- The loads and stores of a program ---- */

template <class T> SF_INLINE T sf_read_if(bool wanted, const char *p, T value) {
    if (wanted) value = sf_read<T>(p);
    return value;
}

template <class T> SF_INLINE void sf_write_if(bool wanted, char *p, T value) {
    if (wanted) sf_write(p, value);
}

SF_INLINE bool sf_inside(sf_i64 i, sf_i64 length) { return (sf_u64)i < (sf_u64)length; }

/* The offsets that are inside an axis, counted from element `first` of a window. */
struct sf_span {
    int start, stop;

    /* The window has `count` elements from `index` on, which may be anything. */
    static SF_INLINE sf_span of(sf_i64 index, int count, sf_i64 length, int first) {
        const sf_i64 from = sf_maximum_i64(index, -count);
        return {(int)-sf_minimum_i64(from, 0) - first,
                (int)sf_maximum_i64(sf_minimum_i64(length - from, count), 0) - first};
    }
    SF_INLINE bool has(int offset) const { return (start <= offset) & (offset < stop); }
};

/* What is computed from the result cannot be moved ahead of this place. */
SF_INLINE int sf_here(int a) {
    asm volatile("" : "+r"(a));
    return a;
}

SF_INLINE sf_i64 sf_here(sf_i64 a) {
    asm volatile("" : "+l"(a));
    return a;
}

SF_INLINE sf_i64 sf_from_either_end(sf_i64 i, sf_i64 length) { return i < 0 ? i + length : i; }

/* Whether each run among `count` elements from `start` is all inside `length` or all outside. */
SF_INLINE bool sf_whole_runs(sf_i64 start, int count, sf_i64 length, int run) {
    return (((start | length) & (run - 1)) == 0) | ((start >= 0) & (start <= length - count));
}

template <int Threads> SF_INLINE void sf_barrier() {
    if constexpr (Threads == SF_WARP) __syncwarp();
    else __syncthreads();
}

template <int Threads> SF_INLINE void sf_zero(char *p, int size) {
    for (int i = sf_thread() % Threads * 16; i < size; i += Threads * 16) sf_write(p + i, sf_raw<16>{});
}

#if SF_ARCH >= 750
template <int N> struct sf_matrices {
    sf_u32 word[N];
};

#define SF_LDMATRIX(n, registers, address, ...) \
    if constexpr (N == n && Transposed) \
        asm volatile("ldmatrix.sync.aligned.m8n8.x" #n ".trans.shared.b16 " registers ", [" address "];" \
                     : __VA_ARGS__ : "r"(at) : "memory"); \
    else if constexpr (N == n) \
        asm volatile("ldmatrix.sync.aligned.m8n8.x" #n ".shared.b16 " registers ", [" address "];" \
                     : __VA_ARGS__ : "r"(at) : "memory");

/* Threads 8i to 8i + 7 name the rows of matrix i, in shared memory. */
template <int N, bool Transposed> SF_INLINE sf_matrices<N> ptx_ldmatrix(const char *row) {
    const sf_u32 at = (sf_u32)__cvta_generic_to_shared(row);
    sf_matrices<N> m;
    SF_LDMATRIX(1, "{%0}", "%1", "=r"(m.word[0]))
    SF_LDMATRIX(2, "{%0, %1}", "%2", "=r"(m.word[0]), "=r"(m.word[1]))
    SF_LDMATRIX(4, "{%0, %1, %2, %3}", "%4", "=r"(m.word[0]), "=r"(m.word[1]), "=r"(m.word[2]),
                "=r"(m.word[3]))
    return m;
}
#endif

#if SF_ARCH >= 800
/* 16 bytes from an array to shared memory, or zeros. They are there after the next wait. */
SF_INLINE void ptx_copy_async(char *to, const char *from, bool wanted) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"((sf_u32)__cvta_generic_to_shared(to)), "l"(from), "r"(wanted ? 16 : 0)
                 : "memory");
}

SF_INLINE void ptx_wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#endif

/* ---- Atomics. The hardware has them for 32 and 64 bits; a smaller integer swaps its word. ---- */

#define SF_ATOMIC(op, native, Operand, combined) \
    template <class T> SF_INLINE void sf_atomic_##op(char *p, T a) { \
        if constexpr (sizeof(T) >= 4) { \
            native((Operand *)p, (Operand)a); \
        } else { \
            unsigned *const word = (unsigned *)((intptr_t)p & -4); \
            const int shift = 8 * ((intptr_t)p & 3); \
            const unsigned mask = ((1u << 8 * sizeof(T)) - 1) << shift; \
            for (unsigned seen = 0, before = 1; before != seen;) { \
                const T b = (T)((before = seen) >> shift); \
                seen = atomicCAS(word, seen, (seen & ~mask) | ((unsigned)(combined) << shift & mask)); \
            } \
        } \
    }
/* CUDA's take `long long`, which int64_t need not be, and only add it unsigned. */
template <class T> struct sf_native { typedef T summed, ordered; };
template <> struct sf_native<sf_i64> { typedef unsigned long long summed; typedef long long ordered; };
template <> struct sf_native<sf_u64> { typedef unsigned long long summed, ordered; };
SF_ATOMIC(add, atomicAdd, typename sf_native<T>::summed, a + b)
SF_ATOMIC(minimum, atomicMin, typename sf_native<T>::ordered, a < b ? a : b)
SF_ATOMIC(maximum, atomicMax, typename sf_native<T>::ordered, a > b ? a : b)

/* ---- Moving lanes ---- */

/* The value that another thread of the warp holds. */
template <class T> SF_INLINE T sf_shuffle(T value, int thread) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (unsigned i = 0; i < (sizeof(T) + 3) / 4; i++)
        words[i] = __shfl_sync(SF_ALL_THREADS, words[i], thread);
    memcpy(&value, words, sizeof value);
    return value;
}

/* Whether this thread's bit is set, of one for each in the warp. */
SF_INLINE bool sf_among(sf_u32 threads) { return threads >> sf_thread() % SF_WARP & 1; }

/* An operand of dp4a. */
SF_INLINE sf_u32 sf_four_bytes(sf_u8 a, sf_u8 b = 0, sf_u8 c = 0, sf_u8 d = 0) {
    return a | (sf_u32)b << 8 | (sf_u32)c << 16 | (sf_u32)d << 24;
}

/* ---- The grid of a program: an instance is a warp, or a block ---- */

/* `extra` holds the addresses of the fault and of the arenas, and the first instance.
 *
 * Arenas in device memory are few, so the instances take turns at them. With shared memory there is
 * no loop: all that the compiler moved out of it would take registers. */
template <int Threads, int Arena, bool Shared, class Instance>
SF_INLINE void sf_run_grid(const sf_i64 *words, const sf_i64 *extra, Instance run) {
    const int in_block = Threads == SF_WARP ? blockDim.x / SF_WARP : 1;
    const int own = Threads == SF_WARP ? threadIdx.x / SF_WARP : 0;
    const sf_i64 place = (sf_i64)blockIdx.x * in_block + own, total = words[0] * words[1] * words[2];
    char *const arena = Shared ? ptx_shared_memory() + own * Arena : (char *)extra[1] + place * Arena;
#pragma unroll 1
    for (sf_i64 i = extra[2] + place; i < total; i += (sf_i64)gridDim.x * in_block) {
        sf_i64 id[SF_MAX_RANK];
        const sf_i64 grid[SF_MAX_RANK] = {words[0], words[1], words[2]};
        sf_unravel(i, words[1] * words[2] == 1 ? 1 : 3, grid, id);
        sf_fault fault;
        if (run(words, id, arena, &fault)) {
            sf_fault *const report = (sf_fault *)extra[0];
            if (sf_thread() % Threads == 0 &&
                !atomicCAS((unsigned long long *)&report->site, 0, fault.site))
                report->index = fault.index, report->rows = fault.rows;
            return;
        }
        if (Shared) return;
        sf_barrier<Threads>();
    }
}

#endif
