/* What a CUDA compiler predefines, so that a host C++ compiler accepts a generated kernel. */
#ifndef EMULATION_SHIM_H
#define EMULATION_SHIM_H

#include <math.h>
#include <stdint.h>
#include <string.h>

extern "C" {
#include "ptx.h"
#include "runner.h"
extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char _end[] __attribute__((visibility("hidden")));
}

#define SF_PTX
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __shared__
#define __align__(n) __attribute__((aligned(n)))

#define threadIdx (warp_thread_index())
#define blockIdx (warp_block_index())
#define blockDim (warp_block_size())
#define gridDim (warp_grid_size())

/* The line tells one barrier from another. */
#define __syncwarp() warp_sync(__LINE__)
#define __shfl_sync(mask, value, lane) shuffle(mask, value, (lane) & 31, __LINE__)
#define __shfl_xor_sync(mask, value, bits) shuffle(mask, value, (threadIdx.x ^ (bits)) & 31, __LINE__)
#define __shfl_down_sync(mask, value, by) shuffle(mask, value, lane_above(by), __LINE__)

template <typename T> inline T shuffle(unsigned mask, T value, unsigned lane, int line) {
    static_assert(T(-1) > 0 && sizeof(T) == 4, "only unsigned int is shuffled");
    return warp_exchange(mask, value, lane, line);
}

inline unsigned lane_above(unsigned by) {
    const unsigned lane = threadIdx.x % 32;
    return lane + by < 32 ? lane + by : lane;
}

/* Threads switch only at barriers, so these are atomic. */
template <class T> T exchanged(T *at, T value) {
    const T old = *at;
    *at = value;
    return old;
}
template <class T, class A, class B> T atomicCAS(T *at, A expected, B value) {
    return exchanged<T>(at, *at == (T)expected ? value : *at);
}
template <class T> T atomicAdd(T *at, T a) { return exchanged<T>(at, (unsigned long long)*at + a); }
template <class T> T atomicMin(T *at, T a) { return exchanged(at, a < *at ? a : *at); }
template <class T> T atomicMax(T *at, T a) { return exchanged(at, a > *at ? a : *at); }

inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }

/* Not checked: the parameter is read from host memory. */
template <typename Words>
__attribute__((no_sanitize_address)) void enter(void (*kernel)(Words), const void *words) {
    static_assert(sizeof(Words) <= 4096, "a kernel takes at most 4 KiB of parameters");
    kernel(*static_cast<const Words *>(words));
}

#define EXPORT(name) \
    extern "C" const Entry entry_##name = { \
        #name, [](const void *words) { enter(name, words); }, __ehdr_start, _end};

#endif
