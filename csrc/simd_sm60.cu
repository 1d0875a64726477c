/* The lane primitives for CUDA, sm_60 and later: sfv_<op>_<type> on the two lanes that a thread
 * holds. Two halves share one register, and their arithmetic is one half2 instruction.
 *
 * Generated kernels include this file, and so can C++: it needs no CUDA header. The half2
 * operations are in namespace simdfrag, at the end. Results are those of simd_scalar.h, provided
 * that --use_fast_math is off. */
#ifndef SIMDFRAG_SM60_CU
#define SIMDFRAG_SM60_CU

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
typedef long long intptr_t;
#else
#include <math.h>
#include <stdint.h>
#include <string.h>
#endif

#define SF_INLINE __device__ __forceinline__
#define SF_OUTLINED static __device__ __noinline__
#ifdef __CUDA_ARCH__
#define SF_ARCH __CUDA_ARCH__
#else
#define SF_ARCH 600 /* nvcc's pass over the host code, which compiles none of this */
#endif

/* ---- Instructions. Spelling out .rn keeps the assembler from fusing a multiply and an add. ---- */

#define SF_PTX2(name, instruction) \
    SF_INLINE uint32_t ptx_##name(uint32_t a, uint32_t b) { \
        asm(instruction " %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b)); \
        return a; \
    }
#define SF_PTX3(T, name, instruction) \
    SF_INLINE T ptx_##name(uint32_t a, uint32_t b, T c) { \
        asm(instruction " %0, %1, %2, %3;" : "=r"(c) : "r"(a), "r"(b), "r"(c)); \
        return c; \
    }
SF_PTX2(add_f16x2, "add.rn.f16x2")
SF_PTX2(sub_f16x2, "sub.rn.f16x2")
SF_PTX2(mul_f16x2, "mul.rn.f16x2")
SF_PTX3(uint32_t, fma_f16x2, "fma.rn.f16x2")
#if SF_ARCH >= 610
SF_PTX3(int, dp4a_s32, "dp4a.s32.s32")
SF_PTX3(int, dp4a_u32, "dp4a.u32.u32")
#endif
#if SF_ARCH >= 800
SF_PTX2(min_f16x2, "min.NaN.f16x2")
SF_PTX2(max_f16x2, "max.NaN.f16x2")
SF_PTX3(uint32_t, fma_bf16x2, "fma.rn.bf16x2")
#endif
#if SF_ARCH >= 900
SF_PTX2(add_bf16x2, "add.rn.bf16x2")
SF_PTX2(sub_bf16x2, "sub.rn.bf16x2")
SF_PTX2(mul_bf16x2, "mul.rn.bf16x2")
#endif

SF_INLINE float ptx_f32_from_f16(uint16_t a) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(a));
    return wide;
}

SF_INLINE uint16_t ptx_f16_from_f32(float a) {
    uint16_t narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(a));
    return narrow;
}

SF_INLINE char *ptx_shared_memory() {
    extern __shared__ __align__(16) char sf_shared[];
    return sf_shared;
}

/* NVRTC turns `x < 0 ? x : 0` into min.f32, which orders -0 below +0. It cannot do so once the
 * compared operands have passed through an empty asm. */
template <class T> SF_INLINE void sf_hide(T &) {}
SF_INLINE void sf_hide(float &a) { asm("" : "+f"(a)); }
SF_INLINE void sf_hide(double &a) { asm("" : "+d"(a)); }
#define SF_HIDE(T, a, lane) sf_hide(a);

/* ---- Single lanes ---- */

#define sf_f32_from_f16 ptx_f32_from_f16
#define sf_f16_from_f32 ptx_f16_from_f32

/* sm_61 runs half at 1/64 of its float rate, so there simd_scalar.h goes through float32. */
#if SF_ARCH != 610
#define sf_add_f16(a, b) ((uint16_t)ptx_add_f16x2(a, b))
#define sf_subtract_f16(a, b) ((uint16_t)ptx_sub_f16x2(a, b))
#define sf_multiply_f16(a, b) ((uint16_t)ptx_mul_f16x2(a, b))
#define sf_mac_f16(a, b, c) ((uint16_t)ptx_fma_f16x2(a, b, c))
#endif

#include "simd_scalar.h"

/* These are never fused or approximated, whatever --fmad, --prec-div and --prec-sqrt say. */
#define sf_multiply_f32 __fmul_rn
#define sf_multiply_f64 __dmul_rn
#define sf_divide_f32 __fdiv_rn
#define sf_divide_f64 __ddiv_rn
#define sf_sqrt_f32 __fsqrt_rn

/* ---- Pairs ---- */

template <class T> struct alignas(2 * sizeof(T)) sf_pair {
    T x, y;
    static SF_INLINE sf_pair of(T low, T high) { return {low, high}; }
    SF_INLINE T low() const { return x; }
    SF_INLINE T high() const { return y; }
};

/* Spelled this way, and not with shifts, the assembler folds the moves into HFMA2's selectors. */
template <> struct sf_pair<sf_u16> {
    sf_u32 bits;
    static SF_INLINE sf_pair of(sf_u16 low, sf_u16 high) {
        sf_pair pair;
        asm("mov.b32 %0, {%1, %2};" : "=r"(pair.bits) : "h"(low), "h"(high));
        return pair;
    }
    SF_INLINE sf_u16 half(bool is_high) const {
        sf_u16 low, high;
        asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(bits));
        return is_high ? high : low;
    }
    SF_INLINE sf_u16 low() const { return half(false); }
    SF_INLINE sf_u16 high() const { return half(true); }
};

#define SFV_TYPE(T, U) typedef sf_pair<sf_##T> sfv_##T;
SF_EACH_NUMBER(SFV_TYPE)
typedef sf_pair<sf_b> sfv_b;

/* A primitive with result type R, done for each lane. */
#define SFV_1(R, name, A) \
    SF_INLINE sfv_##R sfv_##name(sfv_##A a) { \
        return sfv_##R::of(sf_##name(a.low()), sf_##name(a.high())); \
    }
#define SFV_2(R, name, A) \
    SF_INLINE sfv_##R sfv_##name(sfv_##A a, sfv_##A b) { \
        return sfv_##R::of(sf_##name(a.low(), b.low()), sf_##name(a.high(), b.high())); \
    }
#define SFV_3(R, name, A) \
    SF_INLINE sfv_##R sfv_##name(sfv_##A a, sfv_##R b, sfv_##R c) { \
        return sfv_##R::of(sf_##name(a.low(), b.low(), c.low()), \
                           sf_##name(a.high(), b.high(), c.high())); \
    }

#define SFV_MOVES(T) \
    SF_INLINE sfv_##T sfv_splat_##T(sf_##T a) { return sfv_##T::of(a, a); } \
    SFV_3(T, where_##T, b)
#define SFV_LOGIC(T) \
    SFV_1(T, invert_##T, T) SFV_2(T, bitwise_and_##T, T) SFV_2(T, bitwise_or_##T, T) \
    SFV_2(T, bitwise_xor_##T, T)
SFV_MOVES(b)
SFV_LOGIC(b)

#define SFV_CONVERT(T, S) SFV_1(T, T##_from_##S, S)
#define SFV_NUMBER(T, U) \
    SFV_MOVES(T) SFV_1(U, bits_##T, T) SFV_1(T, view_##T, U) SF_EACH_SOURCE(SFV_CONVERT, T) \
    SFV_2(T, add_##T, T) SFV_2(T, subtract_##T, T) SFV_2(T, multiply_##T, T) \
    SFV_2(T, minimum_##T, T) SFV_2(T, maximum_##T, T) \
    SFV_2(b, equal_##T, T) SFV_2(b, less_##T, T) SFV_2(b, less_equal_##T, T)
SF_EACH_NUMBER(SFV_NUMBER)

#define SFV_INTEGER(T, U) \
    SFV_LOGIC(T) SFV_2(T, left_shift_##T, T) SFV_2(T, right_shift_##T, T) \
    SFV_2(T, floor_divide_##T, T) SFV_2(T, remainder_##T, T) SFV_2(T, pow_##T, T)
SF_EACH_INTEGER(SFV_INTEGER)

#define SFV_FLOAT(T, U) \
    SFV_2(T, divide_##T, T) SFV_3(T, mac_##T, T) SFV_1(T, sqrt_##T, T) \
    SFV_1(T, ceil_##T, T) SFV_1(T, floor_##T, T) SFV_1(T, trunc_##T, T) SFV_1(T, rint_##T, T) \
    SFV_2(T, at_least_##T, T) SFV_2(T, at_most_##T, T)
SF_EACH_FLOAT(SFV_FLOAT)

#define SFV_LIBM(op) SFV_1(f64, op##_f64, f64)
SF_EACH_LIBM(SFV_LIBM)
SFV_2(f64, pow_f64, f64)

#define SFV_LOOKUP(T) \
    SF_INLINE sfv_##T sfv_lookup_##T(const sf_##T *table, sfv_##T a) { \
        return sfv_##T::of(table[a.low()], table[a.high()]); \
    }
SFV_LOOKUP(u8)
SFV_LOOKUP(u16)

/* A stored bool may be any byte. */
SF_INLINE sf_b sf_truth(sf_u8 a) { return a != 0; }
SFV_1(b, truth, u8)

/* ---- Half and bfloat16 ---- */

SFV_1(f32, f32_from_f16, u16)
SFV_1(u16, f16_from_f32, f32)

#define SFV_PACKED(name, value) \
    SF_INLINE sfv_u16 sfv_##name(sfv_u16 x, sfv_u16 y) { \
        const sf_u32 a = x.bits, b = y.bits; \
        return {value}; \
    }
#define SF_PACKED(name, value) \
    SFV_PACKED(name, value) \
    SF_INLINE sf_u16 sf_##name(sf_u16 a, sf_u16 b) { return (sf_u16)(value); }

#if SF_ARCH == 610
SFV_2(u16, add_f16, u16)
SFV_2(u16, subtract_f16, u16)
SFV_2(u16, multiply_f16, u16)
SFV_3(u16, mac_f16, u16)
#else
SFV_PACKED(add_f16, ptx_add_f16x2(a, b))
SFV_PACKED(subtract_f16, ptx_sub_f16x2(a, b))
SFV_PACKED(multiply_f16, ptx_mul_f16x2(a, b))
SF_INLINE sfv_u16 sfv_mac_f16(sfv_u16 a, sfv_u16 b, sfv_u16 c) {
    return {ptx_fma_f16x2(a.bits, b.bits, c.bits)};
}
#endif

#if SF_ARCH >= 800
SF_PACKED(minimum_f16, ptx_min_f16x2(a, b))
SF_PACKED(maximum_f16, ptx_max_f16x2(a, b))
SF_INLINE sf_u16 sf_mac_bf16(sf_u16 a, sf_u16 b, sf_u16 c) {
    return (sf_u16)ptx_fma_bf16x2(a, b, c);
}
SF_INLINE sfv_u16 sfv_mac_bf16(sfv_u16 a, sfv_u16 b, sfv_u16 c) {
    return {ptx_fma_bf16x2(a.bits, b.bits, c.bits)};
}
#endif
#if SF_ARCH >= 900
SF_PACKED(add_bf16, ptx_add_bf16x2(a, b))
SF_PACKED(subtract_bf16, ptx_sub_bf16x2(a, b))
SF_PACKED(multiply_bf16, ptx_mul_bf16x2(a, b))
#elif SF_ARCH >= 800 /* only the fma: with 1, -1 and -0 it gives the other three */
SF_PACKED(add_bf16, ptx_fma_bf16x2(b, 0x3f803f80u, a))
SF_PACKED(subtract_bf16, ptx_fma_bf16x2(b, 0xbf80bf80u, a))
SF_PACKED(multiply_bf16, ptx_fma_bf16x2(a, b, 0x80008000u))
#endif

/* ---- For C++: the six operations on fragments of N halves, which are given as their bits ---- */

namespace simdfrag {

/* Packed pairs. With an odd N the last pair has one lane to spare. */
template <int N> struct HalfArray {
    sfv_u16 pairs[(N + 1) / 2];
    SF_INLINE sf_u16 operator[](int i) const {
        return i % 2 ? pairs[i / 2].high() : pairs[i / 2].low();
    }
};

#define SF_OPERATOR(symbol, op) \
    template <int N> SF_INLINE HalfArray<N> operator symbol(HalfArray<N> a, HalfArray<N> b) { \
        for (int i = 0; i < (N + 1) / 2; i++) a.pairs[i] = sfv_##op##_f16(a.pairs[i], b.pairs[i]); \
        return a; \
    }
SF_OPERATOR(*, multiply)
SF_OPERATOR(+, add)
SF_OPERATOR(-, subtract)

/* a*b + c, rounded once. */
template <int N> SF_INLINE HalfArray<N> mac(HalfArray<N> a, HalfArray<N> b, HalfArray<N> c) {
    for (int i = 0; i < (N + 1) / 2; i++) c.pairs[i] = sfv_mac_f16(a.pairs[i], b.pairs[i], c.pairs[i]);
    return c;
}

/* accum = mac(a[i], b[i], accum) for i ascending, with a half accumulator. */
template <int N> SF_INLINE sf_u16 dot(HalfArray<N> a, HalfArray<N> b, sf_u16 accum) {
    for (int i = 0; i < N; i++) accum = sf_mac_f16(a[i], b[i], accum);
    return accum;
}

/* The same with a float accumulator. */
template <int N> SF_INLINE float dot(HalfArray<N> a, HalfArray<N> b, float accum) {
    for (int i = 0; i < N; i++) accum = fmaf(sf_f32_from_f16(a[i]), sf_f32_from_f16(b[i]), accum);
    return accum;
}

} /* namespace simdfrag */

#include "warp.h"

#endif
